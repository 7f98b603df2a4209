import { setTimeout } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { evict, status, verify } from "../../../src/index.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { OLD_FASHIONED } from "../../engines/thrift-front.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";
import { openCold } from "../../support/cold.ts";
import { EVERY_TYPE_ROWS, everyType } from "../../support/every-type.ts";

// What an administrator, or Databricks itself, may have set on a warehouse or a table.

test("the loop is exact under the legacy time parser, with ANSI mode off", async () => {
  vi.stubEnv("DATABRICKS_WAREHOUSE_ID", OLD_FASHIONED);
  const cold = await openCold({
    ...everyType({ parsed: false }),
    lake: "real",
    tables: { metrics: { retentionSeconds: 86_400 } },
  });
  expect(await cold.lakehouse.query(sql`SELECT CAST('x' AS INT) AS n`)).toEqual([{ n: null }]);
  await cold.reheat();
  await cold.expectRows(EVERY_TYPE_ROWS);
  for (const command of [verify, status]) expect((await command(cold.project)).tables[0].problem).toBeUndefined();
  await evict(cold.project, { all: true });
  await cold.expectRows(0, "false");
  await cold.run("DELETE FROM lakets_cdf._shadow_metrics WHERE flag");
  await cold.feed.flush();
  expect((await cold.reheat()).warnings).toContainEqual(expect.stringContaining("--allow-removals"));
  await cold.expectRows(EVERY_TYPE_ROWS);
});

test("deletion vectors are turned off again before a refresh writes", async () => {
  const { lakehouse, history, output, project, refresh, expectRows } = await openArchive({
    events: inserts(reading(1)),
  });
  const tables = [output("archive"), output("ledger"), output("refresh_log")];
  for (const table of tables) {
    await lakehouse.query(
      sql`ALTER TABLE ${qualified(table)} SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')`,
    );
  }
  await history.append(inserts(reading(2)));
  expect((await refresh()).outcome).toBe("done");
  for (const table of tables) expect((await lakehouse.properties(table))["delta.enableDeletionVectors"]).toBe("false");
  expect(project.warnings()).toHaveLength(3);
  await expectRows([reading(1), reading(2)]);
});

test("the time to drain counts from the old version's commit, and the remedy brings its events back", async () => {
  const archive = await openArchive({ events: inserts(reading(1)) });
  const { lakehouse, history } = archive;
  const retain = (span) =>
    lakehouse.query(
      sql`ALTER TABLE ${qualified(history.table)} SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = ${span})`,
    );
  await history.append(inserts(reading(2)));
  const [{ committedAt }] = await lakehouse.versions(history.table, 1);
  await setTimeout(2000);
  await history.overwrite(inserts(reading(3)));
  const deadline = new Date(committedAt.getTime() + 7 * 86_400_000).toISOString();
  expect((await archive.refresh()).problem?.hint).toContain(`until ${deadline}`);

  await retain(sql`'interval 1 second'`);
  const { problem } = await archive.deploy();
  expect(problem?.code).toBe("DRAIN_TOO_LATE");
  const [remedy] = /^ALTER TABLE .*(?=;$)/m.exec(String(problem?.hint)) ?? [];
  await lakehouse.query({ render: () => remedy });
  expect((await archive.deploy()).outcome).toBe("migrated");
  await archive.expectRows([reading(1), reading(2), reading(3)]);
});
