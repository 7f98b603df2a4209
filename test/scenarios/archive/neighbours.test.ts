import { expect, test } from "vitest";
import { deployViews, refresh, status } from "../../../src/index.ts";
import { perEngine, qualified, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading } from "../../support/archive.ts";

test("someone else's etl_refresh_log is not taken for a table of ours", async () => {
  const { lake, lakehouse, project } = await openArchive({ events: inserts(reading(1)) });
  const foreign = qualified({ ...lake.config.outputSchema, name: "etl_refresh_log" });
  await lakehouse.query(
    sql`CREATE TABLE ${foreign} ${perEngine({ databricks: sql`USING DELTA`, duckdb: sql`` })} AS SELECT 1 AS batch`,
  );
  for (const command of [refresh, status, deployViews]) {
    expect((await command(project)).tables.map(({ table, problem }) => [table, problem])).toEqual([
      ["metrics", undefined],
    ]);
  }
  expect([project.warnings(), await lakehouse.query(sql`SELECT * FROM ${foreign}`)]).toEqual([[], [{ batch: "1" }]]);
});

test("the last date that Postgres has fails no refresh, under a retention too", async () => {
  const [last, usual] = [
    ["5874897-12-31", "1"],
    ["2999-01-01", "2"],
  ];
  const archive = await openArchive({
    columns: { time: "DATE", n: "INT" },
    events: inserts(last, last, usual),
    settings: { retentionSeconds: 86_400 },
  });
  await archive.history.append(deletes(last, usual));
  expect(await archive.refresh()).toMatchObject({ outcome: "done", rowsRemoved: 2 });
  await archive.expectRows([last]);
});
