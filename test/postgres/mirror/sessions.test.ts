import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { backfill } from "../../../src/index.ts";
import { openDatabase, queryOn } from "../../support/database.ts";
import { setting } from "../../support/lake.ts";
import { openMirrored } from "../../support/mirrored.ts";
import { createRole, openSession, until } from "../../support/sessions.ts";
import { unmirrored } from "../../support/synced.ts";
import { SHADOW } from "../../support/tended.ts";
import { READINGS } from "../../support/world.ts";

const INSERT = "INSERT INTO metrics (time, device, value) VALUES ('2024-03-04Z', $1, $2)";

/** It fails rather than wait for a lock. */
async function openWriter(url: string | undefined) {
  const session = await openSession(url);
  await session.query("SET ROLE application; SET lock_timeout = '5s'");
  return session;
}

test.for(["READ COMMITTED", "REPEATABLE READ"])(
  "two sessions each delete one of two equal rows (%s)",
  async (level) => {
    const world = await openMirrored({ fill: `${READINGS}, generate_series(1, 2)` });
    // Through the partition, as LakeTS' stamp makes the table's writers take turns.
    await world.run("GRANT SELECT, DELETE ON metrics_20240301_000000 TO application");
    const [first, second] = [await openWriter(world.url), await openWriter(world.url)];
    const remove = (value: number, end: string) =>
      `DELETE FROM metrics_20240301_000000 WHERE ctid = (SELECT ${end}(ctid) FROM metrics_20240301_000000 WHERE value = ${value})`;
    for (const session of [first, second]) await session.query(`BEGIN ISOLATION LEVEL ${level}; SELECT 1`);
    await first.query(`${remove(0.1, "min")}; ${remove(0.2, "min")}`);
    await second.query(remove(0.1, "max"));
    await first.query("COMMIT");
    await second.query(`${remove(0.2, "max")}; COMMIT`);
    await world.expectMirrored(380);
  },
);

test("a session with prepared statements, and one with an older snapshot, write across a migration", async () => {
  const world = await openMirrored();
  const [prepared, older] = [await openWriter(world.url), await openWriter(world.url)];
  const write = async (device: string) => {
    for (let value = 0; value < 7; value++)
      await prepared.query({ name: "add", text: INSERT, values: [device, value] });
  };
  await prepared.query("SET DateStyle = 'German'; SET extra_float_digits = -10; SET TimeZone = 'Asia/Kolkata'");
  await write("before");
  await older.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  await world.run(
    "ALTER TABLE metrics ADD first int; ALTER TABLE metrics RENAME value TO reading; SELECT coldtier.align('metrics')",
  );
  await older.query("INSERT INTO metrics VALUES ('2024-03-03Z', 'older', 1, 2)");
  await older.query("COMMIT");
  await world.run("ALTER TABLE metrics RENAME reading TO value");
  await write("between");
  await prepared.query(INSERT, ["exact", 0.1 + 0.2]);
  await world.settle();
  await write("after");
  await world.expectMirrored(192 + 23);
  expect(await world.queued()).toBe(0);
});

test("a writer does not wait while the shadow is rewritten", async () => {
  const world = await openMirrored();
  await world.run("ALTER TABLE metrics ALTER value TYPE numeric");
  const [aligning, writer] = [await openSession(world.url), await openWriter(world.url)];
  await aligning.query(`BEGIN; SELECT coldtier.reshape('metrics', '${SHADOW}')`);
  await writer.query("UPDATE metrics SET value = 1000 WHERE value = 1.1; DELETE FROM metrics WHERE value = 2.1");
  await aligning.query("COMMIT");
  await world.settle();
  await world.expectMirrored(191);
});

test("a backfill that a migration overtakes copies no queued row", async () => {
  const world = await openMirrored();
  await world.run(unmirrored("INSERT INTO metrics VALUES ('2024-03-04Z', 'missed', 1000)"));
  const holder = await openSession(world.url);
  await holder.query("BEGIN; SELECT FROM metrics_20240304_000000 WHERE device = 'missed' FOR UPDATE");
  const filling = backfill(world.project, { table: "metrics" }).catch((error) => error);
  await until(() => world.count("pg_stat_activity WHERE datname = current_database() AND query = 'ROLLBACK'"));
  await holder.query(
    "ALTER TABLE metrics ADD site text; INSERT INTO metrics VALUES ('2024-03-04Z', 'queued', 1001); COMMIT",
  );
  expect(await filling).toMatchObject({ code: "SHADOW_OUT_OF_STEP" });
  await world.settle();
  await world.expectMirrored(194);
});

test("no role reads or changes through the shadow, the queue or the mirror what it cannot in the table", async () => {
  const world = await openMirrored();
  const [tenant, monitor] = [await createRole(world), await createRole(world)];
  await world.run(`
    GRANT USAGE ON SCHEMA lakets, lakets_cdf TO ${tenant.name}, ${monitor.name};
    GRANT SELECT, UPDATE ON ALL TABLES IN SCHEMA lakets TO ${tenant.name};
    GRANT SELECT, INSERT, UPDATE, DELETE ON metrics TO ${tenant.name}; GRANT SELECT, INSERT, DELETE ON ${SHADOW} TO ${tenant.name};
    GRANT SELECT ON metrics, ${SHADOW} TO ${monitor.name}; GRANT SELECT (device) ON ${SHADOW} TO PUBLIC`);
  const [asTenant, asMonitor] = [await openSession(tenant.url), await openSession(monitor.url)];
  await world.pass();
  expect((await asMonitor.query(`TABLE ${SHADOW}`)).rowCount).toBe(192);

  await world.run(`ALTER TABLE metrics ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON metrics USING (device = 'd1')`);
  await world.pass();
  await expect(asMonitor.query(`TABLE ${SHADOW}`)).rejects.toThrow("permission denied");
  expect((await asTenant.query("DELETE FROM metrics WHERE value < 2")).rowCount).toBe(2);
  await world.expectMirrored(190);

  await world.run("ALTER TABLE metrics ADD site text");
  await asTenant.query("DELETE FROM metrics WHERE value < 3");
  const [{ mirror, shadow }] = await world.query(
    `SELECT oid::regproc::text AS mirror, '${SHADOW}'::regclass::oid AS shadow FROM coldtier.mirror_of('metrics'::regclass)`,
  );
  expect((await asTenant.query("TABLE coldtier.queue")).rowCount).toBe(0);
  expect((await asTenant.query("DELETE FROM coldtier.queue")).rowCount).toBe(0);
  for (const statement of [
    `SELECT device FROM ${SHADOW}`,
    `DELETE FROM ${SHADOW}`,
    "TABLE coldtier.queued_row",
    `INSERT INTO coldtier.queue VALUES (${shadow}, false, '{}')`,
    `CREATE TEMP TABLE own (LIKE metrics); CREATE TRIGGER own AFTER INSERT ON own FOR EACH ROW EXECUTE FUNCTION ${mirror}()`,
    "SELECT coldtier.align('metrics')",
  ])
    await expect(asTenant.query(statement), statement).rejects.toThrow(/permission denied|check option|must be owner/);
  expect(await world.queued()).toBe(1);
});

test("a database that is restored from a dump goes on mirroring, though its columns have other numbers", async () => {
  const world = await openMirrored();
  await world.run("ALTER TABLE metrics ADD site text, DROP device; SELECT coldtier.align('metrics')");
  const copy = await openDatabase();
  onTestFinished(copy.close);
  const tool = (name: string) => join(setting("COLDTIER_TEST_POSTGRES_BIN"), name);
  const input = execFileSync(tool("pg_dump"), ["--exclude-schema=wal2delta", String(world.url)], { maxBuffer: 1e8 });
  execFileSync(tool("psql"), ["--quiet", "--set=ON_ERROR_STOP=1", String(copy.url)], { input });

  const writer = await openWriter(copy.url);
  await writer.query("UPDATE metrics SET site = 'here' WHERE value < 1; DELETE FROM metrics WHERE value = 1.1");
  await queryOn(copy.lakebase, "ALTER TABLE metrics RENAME value TO reading");
  await writer.query("INSERT INTO metrics VALUES ('2024-03-04Z', 1000, 'there')");
  await queryOn(copy.lakebase, "SELECT coldtier.align('metrics')");
  const rowsOf = (relation: string) => queryOn(copy.lakebase, `TABLE ${relation} ORDER BY reading`);
  expect(await rowsOf(SHADOW)).toEqual(await rowsOf("metrics"));
  expect(await rowsOf(SHADOW)).toHaveLength(192);
});
