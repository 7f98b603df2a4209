import { expect, test } from "vitest";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { days, openTended } from "../../support/tended.ts";
import { text } from "../../support/time-travel.ts";

test("a broken seal names the version that last matched, and its advice puts the only copies back", async () => {
  const world = await openTended({ lake: "real" });
  await world.seal();
  await world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'new', 100)");
  await world.refresh();
  const [{ version }] = await world.lakehouse.versions(
    { ...world.lake.config.outputSchema, name: "metrics_archive" },
    1,
  );
  await world.inLake(sql`DELETE FROM ${world.archive} WHERE value = 0.1`);
  await world.inLake(sql`UPDATE ${world.archive} SET value = -1 WHERE value = 0.2`);

  const { problem } = await world.verify();
  expect(problem?.message).toContain(
    `2024-03-01 to 2024-03-02 has 47 rows, and was sealed with 48. It last matched in version ${version} of the archive.`,
  );
  await world.take(problem?.hint);
  expect(await world.values()).toEqual([...days(0, 4), 100]);
});

test("a history of very many small files is a warning, until its advice is taken", async () => {
  const world = await openTended({
    lake: "real",
    fill: "INSERT INTO metrics SELECT timestamptz '2024-03-01Z' + n * interval '1 minute', 'd', n FROM generate_series(1, 1000) AS n",
  });
  const history = qualified({ ...world.lake.config.historySchema, name: "lb__shadow_metrics_history" });
  await world.inLake(
    sql`INSERT OVERWRITE ${history} SELECT /*+ REPARTITION_BY_RANGE(1000, _sort_by) */ * FROM ${history}`,
  );
  const found = (await world.pass()).warnings.find(({ code }) => code === "SMALL_FILES");
  expect(found?.message).toContain("has 1,000 files");
  await world.lakehouse.query(text(String(/^OPTIMIZE .*(?=;)/m.exec(found?.fix ?? ""))));
  expect((await world.pass()).warnings.map(({ code }) => code)).not.toContain("SMALL_FILES");
});

test.for(["date", "timestamp"])("a %s time column is sealed and pruned too", async (type) => {
  const world = await openTended({
    lake: "real",
    table: { columns: `time ${type} NOT NULL, device text, value float8` },
  });
  await world.deploy();
  const job = await world.job();
  await world.seal();
  await world.run("DELETE FROM metrics WHERE value = 48.1");
  await job();
  expect(await world.values()).toEqual(days(0, 4).filter((value) => value !== 48.1));
});
