import { expect, test } from "vitest";
import { backfill, disableSync, doctor, enableSync, evict, type Finding, refresh, reheat } from "../../../src/index.ts";
import { ENGINES } from "../../support/lake.ts";
import { DAILY_ROLLUP, type Filled, openArchived, openFilled, RETENTION, unmirrored } from "../../support/synced.ts";
import { READINGS } from "../../support/world.ts";

const metrics = { table: "metrics" };
const codes = async (world: Filled) => (await world.findings()).map((finding) => finding.code);

/** Expects one finding, with this code. */
async function only(world: Filled, code: string) {
  const findings = await world.findings();
  expect(findings.map((finding) => finding.code)).toEqual([code]);
  return findings[0];
}

/** Runs the SQL of a fix as it is printed. */
const runFix = (world: Filled, { fix }: Finding) => world.run(fix.replace(/^(#|coldtier ).*/gm, ""));

/** Makes the feed's last delivery an hour old. */
const anHourPasses = (world: Filled) =>
  world.admin.withConnection((connection) =>
    connection.script("UPDATE wal2delta.tables SET last_write_time = now() - interval '1h'"),
  );

test("it is silent on a healthy set-up: with retention, a lease, a RollUp, an idle feed and writes under way", async () => {
  const world = await openArchived({
    fill: `${RETENTION}; ${DAILY_ROLLUP}; SELECT lakets.enable_sync('daily'); ${READINGS}; SELECT lakets.refresh_rollup('daily')`,
  });
  await world.run("SELECT lakets.execute_retention('metrics')");
  await reheat(world.project, { ...metrics, from: "2024-03-01", to: "2024-03-02" });
  await anHourPasses(world);
  expect(await codes(world)).toEqual([]);
  await world.run("INSERT INTO metrics VALUES (now(), 'a', 1), (now(), 'b', 2)");
  await world.feed.flush();
  await world.run("DELETE FROM metrics WHERE device = 'a'");
  expect(await codes(world)).toEqual([]);
});

test("rows that the shadow lacks, and when retention will drop them", async () => {
  const world = await openArchived({
    fill: `SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '36500 days'); ${READINGS}`,
  });
  // The table and the shadow have as many rows as each other.
  await world.run(unmirrored("UPDATE metrics SET device = 'x' WHERE value IN (24.1, 48.1, 49.1)"));
  expect(await only(world, "UNMIRRORED_ROWS")).toMatchObject({
    message: expect.stringMatching(/3 rows .* 2 chunks .*2024-03-02 to 2024-03-03/),
    consequence: expect.stringContaining("from 2124-02-08"),
    fix: "coldtier sync backfill metrics",
  });
  await backfill(world.project, metrics);
  expect(await codes(world)).toEqual([]);
});

test("a shadow without REPLICA IDENTITY FULL, and one that stays SKIPPED", async () => {
  const world = await openArchived();
  await world.run("ALTER TABLE lakets_cdf._shadow_metrics REPLICA IDENTITY DEFAULT");
  await world.feed.flush();
  await runFix(world, await only(world, "NO_REPLICA_IDENTITY"));
  await runFix(world, await only(world, "FEED_SKIPPED"));
  await world.deploy();
  expect(await codes(world)).toEqual([]);
});

test.for([
  ["an insert", "INSERT INTO metrics VALUES ('2024-03-01Z', 'x', 1)"],
  ["an update", "UPDATE metrics SET value = 0 WHERE value = 0.1"],
])("a feed that is STREAMING and has not delivered %s", async ([, write]) => {
  const world = await openArchived();
  await anHourPasses(world);
  await world.run("SELECT lakets.add_tiering_policy('metrics', '7 days')");
  expect(await codes(world)).toEqual([]);
  await world.run(write);
  expect((await only(world, "FEED_STUCK")).message).toContain("for 60m");
  await world.feed.flush();
  expect(await codes(world)).toEqual([]);
});

test.for([
  ["added", "ADD site text DEFAULT 'a'"],
  ["dropped", "DROP device"],
  ["renamed", "RENAME device TO sensor"],
  ["retyped", "ALTER value TYPE numeric"],
  ["moved", "DROP device, ADD device text; UPDATE metrics SET device = 'd' || round(value::numeric % 1 * 10)"],
])("a column %s in the table alone, with SQL that mends the shadow", async ([, change]) => {
  const world = await openArchived();
  await world.run(unmirrored(`ALTER TABLE metrics ${change}`));
  await runFix(world, await only(world, "SHADOW_OUT_OF_STEP"));
  await world.run("DELETE FROM metrics WHERE value < 1");
  await world.expectMirrored(190);
  await world.deploy();
  expect(await codes(world)).toEqual([]);
});

test.for([
  ["UNMIRRORABLE_TYPE", "body json"],
  ["UNMIRRORABLE_TYPE", "spots point[]"],
  ["DOUBTFUL_TYPE", "words tsvector"],
  ["RESERVED_COLUMN", "_sort_by int"],
])("%s for a column %s", async ([code, column]) => {
  const world = await openArchived();
  await world.run(
    `ALTER TABLE metrics ADD ${column}, ADD fine varchar[]; ALTER TABLE lakets_cdf._shadow_metrics ADD ${column}, ADD fine varchar[]`,
  );
  await runFix(world, await only(world, code));
  await world.run("DELETE FROM metrics WHERE value < 1");
  await world.deploy();
  expect(await codes(world)).toEqual([]);
});

test("from no feed, through an empty table and a history without an archive, to silence", async () => {
  const world = await openFilled({ fill: "SELECT" });
  const [notStarted] = await world.findings();
  expect(notStarted).toMatchObject({ code: "FEED_NOT_STARTED", fix: expect.stringContaining("lakets_cdf") });
  await world.feed.flush();
  expect((await only(world, "NO_HISTORY_YET")).severity).toBe("warning");
  await world.run(READINGS);
  await only(world, "NO_HISTORY");
  await world.feed.flush();
  expect((await only(world, "NOT_DEPLOYED")).fix).toBe("coldtier deploy-views metrics");
  await world.deploy();
  expect(await codes(world)).toEqual([]);
});

test("a history that was overwritten, one that was superseded, and one that stays pinned", async () => {
  const world = await openArchived();
  await world.run("ALTER TABLE metrics ADD site text; ALTER TABLE lakets_cdf._shadow_metrics ADD site text");
  await world.feed.flush();
  expect((await only(world, "HISTORY_CHANGED")).fix).toMatch(/^coldtier deploy-views metrics$/m);
  await world.deploy();
  await disableSync(world.project, metrics);
  await only(world, "SYNC_OFF");
  await enableSync(world.project, metrics);
  await world.feed.flush();
  expect((await only(world, "HISTORY_CHANGED")).message).toContain("_history_1");
  const tables = new Map([["metrics", { history: "lb__shadow_metrics_history" }]]);
  expect(await world.findings({ ...world.project, config: { ...world.project.config, tables } })).toMatchObject([
    { code: "HISTORY_SUPERSEDED", severity: "error" },
  ]);
  await world.deploy();
  expect(await codes(world)).toEqual([]);
});

test("an old history that carried on after a restart of sync", async () => {
  const world = await openArchived({ lake: ENGINES });
  await world.dropChunks("2024-03-03");
  await disableSync(world.project, { ...metrics, force: true });
  await enableSync(world.project, metrics);
  await world.feed.flush({ reuseHistory: true });
  const { findings, problems } = await doctor(world.project);
  expect(findings.map((finding) => finding.code)).toEqual(["HISTORY_CARRIED_ON"]);
  // The test's project has a warehouse at most, and no workspace.
  expect(problems.filter((problem) => !("side" in problem && problem.side === "workspace"))).toEqual([]);
});

test("the fix for a history that carried on leaves each row archived once", async () => {
  const world = await openArchived();
  await world.dropChunks("2024-03-03");
  await disableSync(world.project, metrics);
  await enableSync(world.project, metrics);
  await world.feed.flush({ reuseHistory: true });
  await world.refresh();
  expect(await world.archived()).toBe(288);
  await runFix(world, await only(world, "HISTORY_CARRIED_ON"));
  await world.deploy();
  await world.verify({ repair: true });
  expect([await world.archived(), await codes(world)]).toEqual([192, []]);
});

test("one name in two schemas", async () => {
  const world = await openArchived();
  await world.createTable({ schema: "other" });
  const finding = await only(world, "SHARED_SHADOW");
  expect(finding.message).toContain("other.metrics and public.metrics");
  await runFix(world, finding);
  for (const [, table] of finding.fix.matchAll(/^coldtier sync enable (.*)/gm))
    await enableSync(world.project, { table });
  expect(await world.count("pg_tables WHERE schemaname = 'lakets_cdf'")).toBe(2);
  expect(await codes(world)).not.toContain("SHARED_SHADOW");
});

test("a configured table that LakeTS does not have", async () => {
  const world = await openArchived({ tables: { metrcs: {} } });
  expect((await only(world, "NO_SOURCE")).message).toContain("Did you mean metrics?");
});

test("a mirror trigger that is switched off", async () => {
  const world = await openArchived();
  await world.run("ALTER TABLE metrics DISABLE TRIGGER trg_lakets_sync");
  await runFix(world, await only(world, "NOT_MIRRORING"));
  expect(await codes(world)).toEqual([]);
});

test("a refresh that the guard has stopped", async () => {
  const world = await openArchived({ tables: { metrics: { maxRemoved: 1 } } });
  await world.run("DELETE FROM metrics WHERE value < 1");
  await world.feed.flush();
  await refresh(world.project);
  expect((await only(world, "REFRESH_STOPPED")).fix).toContain("--allow-removals");
  await refresh(world.project, { removals: "allow" });
  expect(await codes(world)).toEqual([]);
});

test("retention whose gate can never open", async () => {
  const world = await openArchived({ fill: `SELECT lakets.add_retention_policy('metrics', '30 days'); ${READINGS}` });
  expect(await world.query("SELECT lakets.execute_retention('metrics') AS n")).toEqual([{ n: 0 }]);
  const finding = await only(world, "RETENTION_STALLED");
  expect(finding.message).toMatch(/4 chunks.*tiering policy/);
  await runFix(world, finding);
  expect([await world.count("metrics"), await codes(world)]).toEqual([0, []]);
});

test("retention that nobody runs", async () => {
  const world = await openArchived({ fill: `${RETENTION}; ${READINGS}` });
  expect(await codes(world)).toEqual([]);
  await world.run("UPDATE lakets._policy_registry SET created_at = now() - interval '3 days'");
  await runFix(world, await only(world, "RETENTION_STALLED"));
  expect(await codes(world)).toEqual([]);
});

test("an overdue lease", async () => {
  const world = await openArchived();
  await world.dropChunks("2024-03-02");
  await reheat(world.project, { ...metrics, from: "2024-03-01", to: "2024-03-02" });
  await world.run("UPDATE coldtier.lease SET expires_at = now() - interval '3 days'");
  expect(await only(world, "LEASE_OVERDUE")).toMatchObject({ severity: "error", fix: "coldtier evict metrics" });
  await evict(world.project, metrics);
  expect(await codes(world)).toEqual([]);
});

test("a shadow much larger than its table, which a restart of sync shrinks", async () => {
  const world = await openArchived({ fill: `${READINGS}, generate_series(1, 10)` });
  await world.dropChunks("2024-03-03");
  expect(await codes(world)).toEqual([]);
  await world.dropChunks("2024-03-04");
  expect((await only(world, "LARGE_SHADOW")).message).toMatch(/1,920 rows .* 480/);
  await disableSync(world.project, metrics);
  await enableSync(world.project, metrics);
  await world.deploy();
  expect([await codes(world), await world.count("lakets_cdf._shadow_metrics"), await world.archived()]).toEqual([
    [],
    480,
    1920,
  ]);
});

test("a LakeTS from before its release", async () => {
  const world = await openArchived();
  await world.run("ALTER TABLE lakets._chronotable_registry ADD compression_enabled boolean");
  await only(world, "LAKETS_UNSUPPORTED");
});
