import { expect, test, vi } from "vitest";
import { enableSync } from "../../../src/index.ts";
import { problemLike } from "../../support/problem.ts";
import { openSession } from "../../support/sessions.ts";
import { openFilled } from "../../support/synced.ts";

test("a command that a transaction keeps out of the table says so, and goes through once that has ended", async () => {
  const world = await openFilled({ table: { sync: false } });
  const application = await openSession(world.url);
  await application.query("BEGIN; UPDATE metrics SET value = value WHERE value = 0.1");

  // Minutes of patience pass within the first attempts.
  const [now, start] = [performance.now.bind(performance), performance.now()];
  const hurried = vi.spyOn(performance, "now").mockImplementation(() => start + (now() - start) * 1000);
  await expect(enableSync(world.project, { table: "metrics" })).rejects.toThrow(
    problemLike("TABLE_BUSY", "has kept the table or some of its rows locked for", "pg_stat_activity"),
  );
  hurried.mockRestore();
  await application.query("COMMIT");
  await enableSync(world.project, { table: "metrics" });
  await world.expectMirrored(192);
  await world.deploy();

  await application.query(`ALTER DATABASE ${application.database} SET lock_timeout = '50ms'`);
  // Only a new session takes the setting.
  await world.lakebase.close();
  await application.query("BEGIN; LOCK metrics");
  expect((await world.verify()).problem).toEqual(problemLike("LOCK_BUSY", "lock timeout", "Run it again"));
  await application.query("COMMIT");
  expect(await world.verify()).toMatchObject({ outcome: "ok", problem: undefined });
});
