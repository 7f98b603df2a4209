import { expect, test } from "vitest";
import { readState } from "../../../src/archive/state.ts";
import { HOURLY } from "../../../src/config/schedule.ts";
import { watchStatement } from "../../../src/jobs/maintenance.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { openArchive, padLog } from "../../support/archive.ts";
import { runSqlFile } from "../../support/job.ts";

test("the refresh job's watch fails once no pass of maintain has ended for too long", async () => {
  const { lake, lakehouse, project, output } = await openArchive();
  const { definition } = await readState(project, "metrics");
  const watch = () => runSqlFile(lakehouse, watchStatement({ ...project.config, maintain: HOURLY }, [definition]));
  await padLog(lake, 1, "maintained");
  expect(await watch()).toEqual([{ failure: null }]);

  await lakehouse.query(sql`UPDATE ${qualified(output("refresh_log"))} SET logged_at = logged_at - INTERVAL 1 DAY`);
  await expect(watch()).rejects.toThrow(/USER_RAISED_EXCEPTION.*NOT_MAINTAINED/s);
});
