import { describe, expect, test } from "vitest";
import { evict, install } from "../../../src/index.ts";
import { type Sql, sql } from "../../../src/sql/fragment.ts";
import { actions, type Cold, openCold } from "../../support/cold.ts";
import { openWorld, READINGS, refreshRollup } from "../../support/world.ts";

const evicted = async (cold: Cold, options = {}) => (await evict(cold.project, options)).tables.flatMap(actions);

test("re-heated rows are read-only, and say why", async () => {
  const cold = await openCold({ coldUntil: "2024-03-04" });
  await cold.reheat();
  for (const write of [
    "INSERT INTO metrics VALUES ('2024-03-01Z', 'd3', 1)",
    "UPDATE metrics SET value = 0 WHERE value = 0.1",
    "UPDATE metrics SET time = '2024-03-01Z' WHERE value = 95.1",
    "DELETE FROM metrics WHERE value = 0.1",
    "TRUNCATE metrics",
  ]) {
    await expect(cold.run(write), write).rejects.toThrow(
      /coldtier re-heated them from the archive, and they are read-only/,
    );
  }
  await cold.expectRows(192);
  await cold.run("DELETE FROM metrics WHERE value = 95.1");
  await cold.expectRows(191, "value <> 95.1");
});

test("LakeTS' partition creation, retention and RollUp refresh give the same results during and after a lease", async () => {
  const cold = await openCold({
    fill: `${READINGS};
      SELECT lakets.add_retention_policy('metrics', '30 days');
      SELECT lakets.create_rollup('hourly', $$
        SELECT date_trunc('hour', time, 'UTC') AS bucket, count(*) FROM metrics GROUP BY 1 $$, '1 hour', 'metrics');
      SELECT lakets.enable_rollup_invalidation('hourly');
      INSERT INTO metrics VALUES (now(), 'd1', 1);
      ${refreshRollup("hourly")}`,
  });
  const maintain = async () => ({
    dropped: await cold.query("SELECT lakets.execute_retention('metrics', 'public', true)"),
    created: await cold.query("SELECT lakets._ensure_partitions(1)"),
    refreshed: await cold.run(refreshRollup("hourly")),
    chunks: await cold.rows("lakets.show_chunks('metrics')"),
    rollup: await cold.rows("_rollup_hourly"),
  });
  const before = await maintain();
  await cold.reheat({ from: "2024-03-01T12:00" });
  expect(await maintain()).toEqual(before);
  // With short retention, the routine call reaches back into a dropped chunk.
  await cold.run("SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-01Z', '2024-03-04Z')");
  await cold.expectRows(169, "time >= '2024-03-01 12:00Z'");
  await evict(cold.project, { all: true });
  expect(await maintain()).toEqual(before);
});

test("a chunk gets the table's indexes and keys before it is attached", async () => {
  const cold = await openCold();
  await cold.run(`
    ALTER TABLE metrics ADD PRIMARY KEY (time, device), ADD CHECK (value >= 0);
    CREATE INDEX "odd USING name" ON metrics USING brin (lower(device)) WHERE value > 1`);
  await cold.reheat({ to: "2024-03-02" });
  // An index that ATTACH had to build would be named after the partition, which by then has the chunk's name.
  const indexes = await cold.query<{ indexname: string }>(
    "SELECT indexname FROM pg_indexes WHERE tablename = 'metrics_20240301_000000'",
  );
  expect(indexes.map(({ indexname }) => indexname.slice(0, 9))).toEqual(Array(3).fill("coldtier_"));
  await cold.expectRows(48, "time < '2024-03-02Z'");
});

describe("evict", () => {
  test("takes ended leases, those within a range, or all", async () => {
    const cold = await openCold();
    expect(await evicted(cold)).toEqual([]);
    await cold.reheat();
    await cold.endLeases("lower(bounds) = '2024-03-01Z'");
    expect(await evicted(cold, { dryRun: true })).toEqual(["evict 48", "keep 48", "keep 48", "keep 48"]);
    await cold.expectRows(192);
    expect(await evicted(cold)).toEqual(["evict 48", "keep 48", "keep 48", "keep 48"]);
    expect(await evicted(cold, { from: "2024-03-02", to: "2024-03-03T12:00" })).toEqual(["evict 48", "keep 48"]);
    await cold.expectRows(96, "time >= '2024-03-03Z'");
    await expect(evicted(cold, { table: "metrix", all: true })).rejects.toThrow(/Did you mean metrics/);
    expect(await evicted(cold, { table: "METRICS", all: true })).toEqual(["evict 48", "evict 48"]);
    expect([await cold.count("metrics"), await cold.count("coldtier.lease"), await cold.strays()]).toEqual([0, 0, 0]);
  });

  test("never drops a table that coldtier did not attach", async () => {
    const cold = await openCold();
    await cold.reheat({ to: "2024-03-03" });
    await cold.run(`
      DROP TABLE metrics_20240301_000000;
      SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-01Z', '2024-03-01Z');
      INSERT INTO metrics SELECT * FROM original WHERE time < '2024-03-02Z';
      UPDATE coldtier.lease SET relation = 'metrics_20240301_000000' WHERE lower(bounds) = '2024-03-01Z';
      INSERT INTO coldtier.staging VALUES ('0', 'metrics', 'metrics', 'original')`);
    expect(await evicted(cold, { all: true, force: true })).toEqual(["evict 48"]);
    await cold.expectRows(48, "time < '2024-03-02Z'");
    expect(await cold.count("coldtier.lease")).toBe(0);
  });

  test("keeps a lease whose rows the archive no longer holds, unless forced", async () => {
    const cold = await openCold();
    await cold.reheat();
    const change = (statement: Sql) => cold.lakehouse.query(statement);
    await change(sql`DELETE FROM lake.cold.metrics_archive WHERE value = 0.1`);
    await change(sql`UPDATE lake.cold.metrics_archive SET value = 0 WHERE value = 30.1`);
    await change(sql`INSERT INTO lake.cold.metrics_archive SELECT * FROM lake.cold.metrics_archive WHERE value = 50.1`);
    const result = await evict(cold.project, { all: true });
    expect(result.tables.flatMap(actions)).toEqual([
      "ARCHIVE_LACKS_ROWS",
      "ARCHIVE_LACKS_ROWS",
      "evict 48",
      "evict 48",
    ]);
    expect(result.tables[0]?.chunks[1]?.problem).toMatchObject({
      kind: "check",
      message: expect.stringContaining("no longer holds 1 of the 48"),
      hint: expect.stringContaining("--force"),
    });
    await cold.expectRows(96, "time < '2024-03-03Z'");
    expect(await cold.strays()).toBe(0);

    await change(sql`DROP SCHEMA lake.cold CASCADE`);
    expect((await evict(cold.project, { all: true })).tables[0]?.problem?.code).toBe("ARCHIVE_LACKS_ROWS");
    expect(await evicted(cold, { all: true, force: true })).toEqual(["evict 48", "evict 48"]);
  });

  test("is not held up by a migration that lost nothing", async () => {
    const cold = await openCold();
    await cold.reheat();
    await cold.run(`
      ALTER TABLE metrics ADD site text DEFAULT 'a', ALTER value TYPE numeric;
      ALTER TABLE lakets_cdf._shadow_metrics ADD site text DEFAULT 'a', ALTER value TYPE numeric`);
    await cold.archive();
    expect(await evicted(cold, { all: true })).toEqual(Array(4).fill("evict 48"));
  });
});

test("install prints its script, creates the schema, upgrades it, and refuses a newer one", async () => {
  const world = await openWorld({ lake: "embedded" });
  const setVersion = (version: number) =>
    world.run(`CREATE OR REPLACE FUNCTION coldtier.version() RETURNS int LANGUAGE sql AS 'SELECT ${version}'`);
  await world.run("DROP SCHEMA lakets CASCADE");
  const { script } = await install(world.project, { dryRun: true });
  expect(await world.count("pg_namespace WHERE nspname = 'coldtier'")).toBe(0);
  await world.run(String(script));
  expect(await install(world.project)).toMatchObject({ outcome: "unchanged", version: 2 });

  await world.run("INSERT INTO coldtier.staging VALUES ('kept', 't', 0, 0); DROP FUNCTION coldtier.leases");
  await setVersion(0);
  expect(await install(world.project)).toMatchObject({ outcome: "upgraded", previousVersion: 0 });
  expect([await world.count("coldtier.staging"), await world.count("coldtier.leases()")]).toEqual([1, 1]);

  await setVersion(3);
  await expect(install(world.project)).rejects.toMatchObject({ code: "NEWER_FORMAT" });
  await expect(evict(world.project)).rejects.toMatchObject({ code: "NEWER_FORMAT" });
  await world.run("DROP SCHEMA coldtier CASCADE");
  expect(await install(world.project)).toMatchObject({ outcome: "installed" });
});
