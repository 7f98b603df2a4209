import { expect, test } from "vitest";
import { sql } from "../../../src/sql/fragment.ts";
import { takeAdvice } from "../../support/advice.ts";
import { actions, type Cold, openCold } from "../../support/cold.ts";
import { createRole, openSession, until } from "../../support/sessions.ts";
import { DAILY_ROLLUP } from "../../support/synced.ts";

const [MORNING, ONE_DAY] = [{ to: "2024-03-01T06:00" }, { to: "2024-03-02" }];
const PARTITION = "metrics_20240301_000000";

const correct = (cold: Cold) =>
  cold.lakehouse.query(sql`UPDATE lake.cold.metrics_archive SET value = -1 WHERE value = 0.1`);

/** Stops each write to the lease's own partition, until `open` is called. */
async function stopWrites(cold: Cold) {
  const keeper = await openSession(cold.url);
  await keeper.query(`
    CREATE FUNCTION pass_gate() RETURNS boolean LANGUAGE sql SET lock_timeout = 0 AS $$
      SELECT current_setting('application_name') <> 'coldtier' OR pg_advisory_xact_lock_shared(7) IS NOT NULL $$;
    ALTER TABLE ${PARTITION} ADD CHECK (pass_gate());
    SELECT pg_advisory_lock(7)`);
  return {
    reached: () =>
      until(() => cold.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'")),
    open: () => keeper.query("SELECT pg_advisory_unlock(7)"),
  };
}

test("a snapshot from before a reload keeps the old rows, and nothing else shows a trace of it", async () => {
  const cold = await openCold();
  await cold.run(`${DAILY_ROLLUP}; SELECT lakets.enable_lvc('metrics', '{device}', '{value}')`);
  await cold.reheat(MORNING);
  const beside = () =>
    Promise.all(["lakets_cdf._shadow_metrics", "_lvc_metrics", "lakets._rollup_invalidation_log"].map(cold.rows));
  const before = await beside();
  const reader = await openSession(cold.url);
  await reader.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");

  await correct(cold);
  expect(actions(await cold.reheat({ ...ONE_DAY, force: true }))).toEqual(["reload 48"]);
  expect((await reader.query("SELECT count(*)::int, min(value) FROM metrics")).rows).toEqual([{ count: 12, min: 0.1 }]);
  await cold.run("UPDATE original SET value = -1 WHERE value = 0.1");
  await cold.expectRows(48, "time < '2024-03-02Z'");
  expect(await beside()).toEqual(before);

  const writer = await createRole(cold);
  await cold.run(`GRANT ALL ON metrics TO ${writer.name}`);
  const asReload = `SELECT set_config('coldtier.reloading', '${PARTITION}'::regclass::oid::text, true); DELETE FROM metrics`;
  await expect((await openSession(writer.url)).query(asReload)).rejects.toThrow(/read-only/);
  await expect(cold.run("DELETE FROM metrics")).rejects.toThrow(/read-only/);
});

test("on a table that is never free, every read has the old rows or the new", async () => {
  const cold = await openCold();
  await cold.reheat(MORNING);
  const seen = new Set<number>();
  let isBusy = true;
  const readers = [0, 0.1, 0.2, 0.3].map(async (delay) => {
    const session = await openSession(cold.url);
    await session.query(`SELECT pg_sleep(${delay})`);
    while (isBusy) seen.add((await session.query("SELECT count(*)::int, pg_sleep(0.4) FROM metrics")).rows[0].count);
  });
  await until(() => seen.has(12));
  expect(actions(await cold.reheat(ONE_DAY))).toEqual(["reload 48"]);
  await until(() => seen.has(48));
  isBusy = false;
  await Promise.all(readers);
  expect([...seen]).toEqual([12, 48]);
});

test("a statement that locks every partition goes on while a reload writes", async () => {
  const cold = await openCold();
  await cold.reheat(MORNING);
  const { reached, open } = await stopWrites(cold);
  const run = cold.reheat(ONE_DAY);
  await Promise.race([reached(), run]);
  const writer = await openSession(cold.url);
  await writer.query("SET lock_timeout = '10s'; UPDATE metrics SET value = 1 WHERE device = 'live'");
  expect(await cold.count("metrics")).toBe(12);
  await open();
  expect(actions(await run)).toEqual(["reload 48"]);
});

test("a reload that nothing cancels, as in the job, gives way between two batches", async () => {
  const fill = `INSERT INTO metrics SELECT timestamptz '2024-03-01Z' + n * interval '10 s', 'd1', n FROM generate_series(0, 5999) AS n`;
  const cold = await openCold({ fill });
  await cold.reheat({ to: "2024-03-01T00:01" });
  const { reached, open } = await stopWrites(cold);
  const unwatched = await openSession(cold.url);
  await unwatched.query("SET application_name = coldtier; SET TimeZone = 'UTC'");
  const diverted = (connection) => ({
    ...connection,
    query: async (text, values) =>
      text.includes('"advance"') ? (await unwatched.query(text, values)).rows : connection.query(text, values),
  });
  const withConnection = (work) => cold.lakebase.withConnection((connection) => work(diverted(connection)));
  const job = cold.reheat(ONE_DAY, { ...cold.project, lakebase: async () => ({ ...cold.lakebase, withConnection }) });
  await Promise.race([reached(), job]);
  const migration = await openSession(cold.url);
  const locked = migration.query("BEGIN; LOCK metrics");
  await until(() => Promise.race([locked, cold.count(`pg_locks WHERE pid = ${migration.processID} AND NOT granted`)]));
  await open();
  await locked;
  expect((await migration.query("SELECT count(*)::int FROM metrics")).rows).toEqual([{ count: 6 }]);
  await migration.query("COMMIT");
  await job;
  await cold.expectRows(6000);
});

test("a reload deletes no row that a key points at, even from a table that the role cannot read", async () => {
  const cold = await openCold();
  await cold.run(`
    ALTER TABLE metrics ADD UNIQUE (time, device);
    CREATE TABLE notes (at timestamptz, device text, FOREIGN KEY (at, device) REFERENCES metrics (time, device) ON DELETE CASCADE)`);
  await cold.reheat(MORNING);
  await cold.run("INSERT INTO notes VALUES ('2024-03-01Z', 'd1')");
  await correct(cold);
  const forced = async () => actions(await cold.reheat({ ...ONE_DAY, force: true }));
  expect(await forced()).toEqual(["ROWS_REFERENCED"]);
  await cold.run("REVOKE SELECT ON notes FROM owner");
  expect(await forced()).toEqual(["ROWS_REFERENCED"]);
  await cold.run("GRANT SELECT ON notes TO owner");
  expect([await cold.count("notes"), await cold.count("metrics")]).toEqual([1, 12]);
});

test("rows that break a NOT VALID constraint come back by a new lease", async () => {
  const cold = await openCold();
  await cold.run("ALTER TABLE metrics ADD CHECK (value < 10) NOT VALID");
  await cold.reheat(MORNING);
  const [{ problem }] = (await cold.reheat(ONE_DAY, cold.targeted)).chunks;
  expect([problem?.code, await cold.count("metrics")]).toEqual(["VALUE_REFUSED", 12]);
  await takeAdvice(cold.targeted, problem?.hint, "metrics");
  expect(actions(await cold.reheat(ONE_DAY))).toEqual(["load 48"]);
});

test("a lease that was reloaded past a dropped column still knows its columns", async () => {
  const cold = await openCold({
    table: { columns: "time timestamptz NOT NULL, spare int, device text, value float8" },
    fill: "INSERT INTO metrics SELECT timestamptz '2024-03-01Z' + n * interval '12 hours', NULL, 'd1', n FROM generate_series(0, 1) AS n",
  });
  await cold.reheat(MORNING);
  await cold.alter("DROP spare");
  await cold.archive();
  expect(actions(await cold.reheat(ONE_DAY))).toEqual(["reload 2"]);
  await cold.run("ALTER TABLE metrics RENAME value TO reading");
  const names = () => cold.rows("(SELECT was, name FROM coldtier.lease, coldtier.lease_columns(lease)) AS names");
  const expected = ["(device,device)", "(time,time)", "(value,reading)"];
  expect(await names()).toEqual(expected);
  // A dump and restore leaves a table without the gap.
  await cold.run("CREATE TABLE restored (LIKE metrics); UPDATE coldtier.lease SET relation = 'restored'");
  expect(await names()).toEqual(expected);
});
