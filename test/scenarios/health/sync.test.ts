import { expect, test } from "vitest";
import { backfill, disableSync, enableSync, type Notice, reheat } from "../../../src/index.ts";
import { projectOn } from "../../support/lake.ts";
import { DAILY_ROLLUP, type Filled, openArchived, openFilled, RETENTION, unmirrored } from "../../support/synced.ts";
import { READINGS } from "../../support/world.ts";

const metrics = { table: "metrics" };
const UNSYNCED = { table: { sync: false } };
const isSynced = async (world: Filled) => (await world.count("lakets._chronotable_registry WHERE sync_enabled")) === 1;
const retain = async (world: Filled, force = false) =>
  (await world.query("SELECT lakets.execute_retention('metrics', 'public', $1) AS n", [force]))[0].n;

test("enable mirrors the existing rows once, oldest first and in batches, twins and NULLs too", async () => {
  const twins = "INSERT INTO metrics SELECT '2024-03-01Z', NULL, 'NaN' FROM generate_series(1, 3)";
  const world = await openFilled({ ...UNSYNCED, fill: `${READINGS} ORDER BY hour DESC; ${twins}` });
  const plan = await enableSync(world.project, { ...metrics, dryRun: true });
  expect(plan).toMatchObject({
    rows: 195,
    wasSynced: false,
    cost: expect.stringMatching(/an index finds/),
  });
  expect(plan.next[0]).toContain("lakets_cdf to lake.cdf");
  expect(await isSynced(world)).toBe(false);

  const result = await enableSync(world.project, { table: "Public.METRICS", batchSize: 20 });
  expect(result.chunks.map((chunk) => chunk.rows)).toEqual([51, 48, 48, 48]);
  await world.expectMirrored(195);
  const batches = await world.query<{ first: string; last: string; rows: number }>(`
    SELECT min(time) AS first, max(time) AS last, count(*)::int AS rows FROM lakets_cdf._shadow_metrics
    GROUP BY xmin::text::int8 ORDER BY xmin::text::int8`);
  const edges = batches.flatMap((batch) => [batch.first, batch.last]);
  expect([edges, Math.max(...batches.map((batch) => batch.rows))]).toEqual([edges.toSorted(), 20]);

  expect(await enableSync(world.project, metrics)).toMatchObject({ wasSynced: true, rows: 0 });
  await world.expectMirrored(195);
});

test("retention, even forced, drops no chunk before an interrupted backfill has reached it", async () => {
  const world = await openFilled({ ...UNSYNCED, fill: `${RETENTION}; ${READINGS}` });
  const interruption = new AbortController();
  const project = projectOn(world.lake, { lakebase: world.lakebase, signal: interruption.signal });
  const notify = (notice: Notice) => notice.kind === "progress" && interruption.abort();
  await expect(enableSync({ ...project, notify }, metrics)).rejects.toThrow(/abort/);

  expect(await retain(world)).toBe(0);
  // A late write stamps its chunk, and opens the gate on it.
  await world.run("INSERT INTO metrics VALUES ('2024-03-03Z', 'late', 0)");
  await world.feed.flush();
  expect([await retain(world), await retain(world, true), await world.dropChunks("2024-03-05")]).toEqual([1, 0, 0]);
  expect(await world.count("metrics")).toBe(145);

  expect((await backfill(world.project, metrics)).rows).toBe(144);
  expect(await retain(world)).toBe(0);
  await world.deploy();
  expect([await retain(world), await world.archived()]).toEqual([3, 193]);
});

test("backfill adds what the shadow lacks, and no re-heated row", async () => {
  const world = await openArchived();
  await world.dropChunks("2024-03-02");
  await reheat(world.project, { ...metrics, from: "2024-03-01", to: "2024-03-02" });
  await world.run(`
    DELETE FROM lakets_cdf._shadow_metrics;
    INSERT INTO lakets_cdf._shadow_metrics SELECT * FROM metrics WHERE time >= '2024-03-02Z' AND device = 'd1';
    ${unmirrored("INSERT INTO metrics SELECT * FROM metrics WHERE value = 24.1")}`);
  expect((await backfill(world.project, { ...metrics, dryRun: true })).chunks.map((chunk) => chunk.rows)).toEqual([
    25, 24, 24,
  ]);
  expect([(await backfill(world.project, metrics)).rows, (await backfill(world.project, metrics)).rows]).toEqual([
    73, 0,
  ]);
  await world.expectMirrored(145, "time >= '2024-03-02Z'");
  expect(await world.count("lakets_cdf._shadow_metrics")).toBe(145);
});

test("it handles a RollUp, a default partition, and awkward names outside public", async () => {
  const world = await openFilled({ ...UNSYNCED, fill: `${READINGS}; ${DAILY_ROLLUP}` });
  await world.run(
    "CREATE TABLE rest PARTITION OF metrics DEFAULT; INSERT INTO metrics VALUES ('2020-01-01Z', 'old', 1)",
  );
  expect((await enableSync(world.project, { table: "rollup_daily" })).rows).toBe(8);
  await enableSync(world.project, metrics);
  await world.expectMirrored(193);

  await world.createTable({
    schema: "My 'App'",
    name: 'Pump "A"',
    time: "place",
    columns: 'place date, "side, --" text, version int',
    sync: false,
  });
  await world.run(`INSERT INTO "My 'App'"."Pump ""A""" VALUES ('2024-03-02', $$'$$, 1)`);
  await enableSync(world.project, { table: 'pump "a"' });
  expect(await world.rows('lakets_cdf."_shadow_Pump ""A"""')).toEqual(["(2024-03-02,',1)"]);
});

test("enable refuses a shared name and a type that would break deletes, and backfill a table that is not synced", async () => {
  const world = await openFilled({ tables: { logs: { mirror: false } } });
  await world.createTable({ schema: "other", sync: false });
  await expect(enableSync(world.project, { table: "other.metrics" })).rejects.toMatchObject({ code: "SHARED_SHADOW" });
  await world.createTable({ name: "logs", columns: "time timestamptz, body json", sync: false });
  await world.run(`INSERT INTO logs VALUES ('2024-03-01Z', '{}')`);
  await expect(backfill(world.project, { table: "logs" })).rejects.toMatchObject({ code: "NOT_SYNCED" });
  await expect(enableSync(world.project, { table: "logs" })).rejects.toMatchObject({ code: "UNMIRRORABLE_TYPE" });
  const { hint } = await enableSync(world.project, { table: "logs", force: true }).catch((error) => error);
  await world.lakebase.withConnection((connection) => connection.script(hint.slice(hint.indexOf("BEGIN;"))));
  expect((await enableSync(world.project, { table: "logs" })).rows).toBe(1);
  await world.run(`INSERT INTO logs VALUES ('2024-03-01Z', '[]')`);
  expect(await world.count("lakets_cdf._shadow_logs")).toBe(2);
});

test("an enable that fails leaves sync off, and retention as it was", async () => {
  const world = await openFilled({ ...UNSYNCED, fill: `${RETENTION}; ${READINGS}` });
  await world.run("CREATE TABLE lakets_cdf._shadow_metrics (left_behind int)");
  const chunks = await world.rows("lakets._chunk_metadata");
  await expect(enableSync(world.project, metrics)).rejects.toMatchObject({ code: "SHADOW_OUT_OF_STEP" });
  expect(await world.rows("lakets._chunk_metadata")).toEqual(chunks);
  expect([await isSynced(world), await retain(world, true)]).toEqual([false, 4]);
});

test("disable applies what has arrived, and warns that retention is ungated", async () => {
  const world = await openArchived();
  await world.run("DELETE FROM metrics WHERE value < 1");
  await world.feed.flush();
  expect(await disableSync(world.project, { ...metrics, dryRun: true })).toMatchObject({ pending: 2 });
  expect([await isSynced(world), await world.archived()]).toEqual([true, 192]);

  expect(await disableSync(world.project, metrics)).toMatchObject({ wasSynced: true, pending: 0 });
  expect([await isSynced(world), await world.archived()]).toEqual([false, 190]);
  expect(world.project.warnings().at(-1)).toContain("retention is ungated");
  expect((await disableSync(world.project, metrics)).wasSynced).toBe(false);
});

test("disable leaves sync on while the archive lacks anything", async () => {
  const world = await openFilled();
  const refuses = (code: string) =>
    expect(disableSync(world.project, { ...metrics, wait: "1s" })).rejects.toMatchObject({ code, kind: "check" });
  await refuses("NOT_DEPLOYED");
  await world.deploy();
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'undelivered', 0)");
  await world.dropChunks("2024-03-02");
  await refuses("TIERS_DIFFER");
  await world.feed.flush();
  await world.run(unmirrored("INSERT INTO metrics VALUES ('2024-03-02Z', 'unmirrored', 0)"));
  await refuses("TIERS_DIFFER");
  expect(await isSynced(world)).toBe(true);
  await disableSync(world.project, { ...metrics, force: true });
  expect(await isSynced(world)).toBe(false);
});

test("enable gives a table whose shadow is gone a new one", async () => {
  const world = await openFilled();
  await world.run("DROP TABLE lakets_cdf._shadow_metrics");
  expect(await enableSync(world.project, metrics)).toMatchObject({ wasSynced: false, rows: 192 });
  await world.expectMirrored(192);
});
