import { expect, test } from "vitest";
import { enableSync } from "../../../src/index.ts";
import { takeAdvice } from "../../support/advice.ts";
import { DAILY_ROLLUP, type Filled, openArchived, openFilled } from "../../support/synced.ts";
import { READINGS } from "../../support/world.ts";

const metrics = { table: "metrics" };
const insert = (table: string, value: number) => `INSERT INTO ${table} VALUES ('2024-03-02Z', 'x', ${value})`;

/** Expects a refusal that leaves sync off, and runs the SQL that it gives. */
async function takeRefusal(world: Filled, table: string, code: string) {
  const shadows = await world.count("pg_tables WHERE schemaname = 'lakets_cdf'");
  const error = await enableSync(world.project, { table }).catch((thrown) => thrown);
  expect(error).toMatchObject({ code, kind: "check" });
  expect(await world.count("pg_tables WHERE schemaname = 'lakets_cdf'")).toBe(shadows);
  await world.run(error.hint.slice(error.hint.indexOf("BEGIN;")));
  return error.message as string;
}

test.for([
  "DROP TRIGGER trg_lakets_sync ON metrics",
  "ALTER TABLE metrics DISABLE TRIGGER trg_lakets_sync",
  "ALTER TABLE metrics_20240302_000000 DISABLE TRIGGER trg_lakets_sync",
])("with the flag on, enable mends the mirror after %s", async (fault) => {
  const world = await openFilled();
  const shadow = () => world.query("SELECT 'lakets_cdf._shadow_metrics'::regclass::oid::text");
  const before = await shadow();
  await world.run(`${fault}; SELECT lakets.enable_sync('metrics'); ${insert("metrics", 1000)}`);
  const plan = await enableSync(world.project, { ...metrics, dryRun: true });
  expect([plan.mended.length > 0, await world.count("lakets_cdf._shadow_metrics")]).toEqual([true, 192]);

  expect(await enableSync(world.project, metrics)).toMatchObject({ wasSynced: true, rows: 1, mended: plan.mended });
  await world.run(insert("metrics", 1001));
  await world.expectMirrored(194);
  expect(await shadow()).toEqual(before);
  expect((await enableSync(world.project, metrics)).mended).toEqual([]);
});

test("an update that the missing trigger let pass is not doubled, and the advice mends it", async () => {
  const world = await openArchived();
  await world.run("DROP TRIGGER trg_lakets_sync ON metrics; UPDATE metrics SET value = 1000 WHERE value = 50.1");
  await expect(enableSync(world.project, metrics)).rejects.toMatchObject({ code: "WOULD_DOUBLE" });
  await takeAdvice(world.project, world.project.warnings()[0], "metrics");
  await world.expectMirrored(192);
});

test("a renamed table keeps the shadow that has its old name", async () => {
  const world = await openFilled();
  await world.run(`
    ALTER TABLE metrics RENAME TO readings; UPDATE lakets._chronotable_registry SET table_name = 'readings';
    DROP TRIGGER trg_lakets_sync ON readings`);
  await enableSync(world.project, metrics);
  await world.run(`${insert("readings", 1000)}; DELETE FROM readings WHERE value < 1`);
  expect(await world.rows("lakets_cdf._shadow_metrics")).toEqual(await world.rows("readings"));
  expect(await world.count("pg_tables WHERE schemaname = 'lakets_cdf'")).toBe(1);
});

test("enable refuses to leave a partition that LakeTS' own trigger passes over, and our mirror takes it", async () => {
  const world = await openFilled();
  await world.run("CREATE SCHEMA away; ALTER TABLE metrics_20240302_000000 SET SCHEMA away");
  await world.run(insert("metrics", 1000));
  world.project.config.defaults = { mirror: false };
  await expect(enableSync(world.project, metrics)).rejects.toMatchObject({ code: "NOT_MIRRORING" });
  world.project.config.defaults = {};
  expect((await enableSync(world.project, metrics)).rows).toBe(1);
  await world.run(insert("metrics", 1001));
  await world.expectMirrored(194);
});

test("enable refuses columns that the feed or the archive cannot carry, and its new names fit", async () => {
  const long = `a;${"é".repeat(30)}z`;
  const columns = `_timestamp timestamptz, tag int, "Tag" int, tag_2 int, "_PG_LSN" int, _coldtier_run int, "${long}" int, "${long.replace(";", "_")}" int`;
  const table = { columns, time: "_timestamp", sync: false };
  const world = await openFilled({ table, fill: "INSERT INTO metrics VALUES ('2024-03-01Z', 1, 2, 3, 4, 5, 6, 7)" });
  expect(await takeRefusal(world, "metrics", "UNCARRIABLE_NAME")).toMatch(
    /"Tag" differs from tag only in case.*semicolon/,
  );
  await enableSync(world.project, metrics);
  await world.deploy();
  const archived = await world.lakehouse.columns({ ...world.lake.config.outputSchema, name: "metrics_current" });
  expect(archived.map(({ name }) => name)).toEqual([
    ...["source_timestamp", "tag", "Tag_3", "tag_2", "source_PG_LSN", "source_coldtier_run"],
    ...[`a_${"é".repeat(29)}_2`, `a_${"é".repeat(30)}z`],
  ]);
  expect(await world.findings()).toEqual([]);
});

test("a table's suggested name leaves room for its chunks' names, and is free", async () => {
  const world = await openFilled();
  const schema = "s".repeat(60);
  await world.createTable({ name: "s".repeat(47), sync: false });
  await world.createTable({ schema, sync: false });
  await takeRefusal(world, `${schema}.metrics`, "SHARED_SHADOW");
  expect((await enableSync(world.project, { table: `${"s".repeat(45)}_2` })).wasSynced).toBe(false);

  await world.createTable({ name: "a;b", sync: false });
  await takeRefusal(world, "a;b", "UNCARRIABLE_NAME");
  expect((await enableSync(world.project, { table: "public_a_b" })).wasSynced).toBe(false);
});

test("a RollUp that shares its table's name is the one to rename", async () => {
  const fill = `${READINGS}; ${DAILY_ROLLUP.replaceAll("'daily'", "'metrics'")}`;
  const world = await openFilled({ table: { sync: false }, fill });
  await expect(world.run("SELECT lakets.enable_sync('metrics')")).rejects.toThrow("both");
  await takeRefusal(world, "metrics", "UNCARRIABLE_NAME");
  expect((await enableSync(world.project, metrics)).rows).toBe(192);
  expect((await enableSync(world.project, { table: "rollup_public_metrics" })).rows).toBe(8);
});

test("the application's writes fail after LakeTS' own enable_sync, and work after ours", async () => {
  const world = await openFilled({ table: { sync: false } });
  await world.query("SELECT lakets.enable_sync('metrics')");
  await expect(world.run(insert("metrics", 1000))).rejects.toThrow("permission denied");
  await enableSync(world.project, metrics);
  await world.run(insert("metrics", 1000));
  await world.expectMirrored(193);
});
