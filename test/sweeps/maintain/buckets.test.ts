// RollUps go cold with their chunks. Each of the four days has 48 readings.
import { expect, test } from "vitest";
import { doctor, erase, maintain, refresh, reheatInto, restore, verify } from "../../../src/index.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { intercepted, Killed } from "../../support/faults.ts";
import { ENGINES } from "../../support/lake.ts";
import { openTended } from "../../support/tended.ts";
import { refreshRollup } from "../../support/world.ts";

const ROLLUP = "rollup_totals";

/** A synced RollUp of each device's readings, with every chunk cleared. */
async function openRolledUp(width: string, options: Parameters<typeof openTended>[0] = {}) {
  const world = await openTended(options);
  const { project, feed } = world;
  await world.run(`
    SELECT lakets.create_rollup('totals', $$
      SELECT date_bin('${width}', time, '2024-03-01Z') AS bucket, device, count(*) AS n FROM metrics GROUP BY 1, 2$$, '${width}', 'metrics');
    SELECT lakets.enable_rollup_invalidation('totals');
    SELECT lakets.enable_sync('totals');
    INSERT INTO lakets_cdf._shadow_rollup_totals TABLE _rollup_totals`);

  async function pass() {
    await feed.flush();
    const { tables } = await maintain(project);
    expect(tables.flatMap(({ problems }) => problems)).toEqual([]);
    return tables.find(({ table }) => table === ROLLUP);
  }
  const recompute = () => world.run(refreshRollup("totals")).then(() => feed.flush());
  await pass();
  await recompute();
  return {
    ...world,
    pass,
    recompute,
    follow: async () => expect((await refresh(project, { tables: [ROLLUP] })).tables[0].problem).toBeUndefined(),
    /** The readings that each bucket counts, oldest first. */
    async counts(object = "archive") {
      const name = qualified({ ...world.lake.config.outputSchema, name: `${ROLLUP}_${object}` });
      const rows = await world.inLake(sql`SELECT sum(n) AS n FROM ${name} GROUP BY bucket ORDER BY bucket`);
      return rows.map(({ n }) => Number(n));
    },
  };
}

const TOUCH_SECOND_DAY = "UPDATE metrics SET value = -value WHERE time = '2024-03-02 10:00Z'";

test("a bucket that has lost a chunk is as it was at the drop, until a restore makes it whole", async () => {
  const world = await openRolledUp("2 days", { lake: ENGINES });
  const { project } = world;
  await world.run("DELETE FROM metrics WHERE value = 30.1");
  await world.recompute();
  expect(await world.retain(2)).toBe(1);
  await world.run(TOUCH_SECOND_DAY);
  await world.recompute();
  await world.follow();
  expect(await world.counts()).toEqual([47, 96]);

  expect(await world.pass()).toMatchObject({ sealed: 1 });
  await world.run("DELETE FROM metrics WHERE value IN (31.1, 80.1)");
  await world.recompute();
  expect(await world.counts("all")).toEqual([95, 95]);
  await world.follow();
  await refresh(project, { tables: [ROLLUP], full: true });
  expect(await world.counts()).toEqual([95, 95]);
  await reheatInto(project, { table: ROLLUP, into: "earlier", asOf: new Date().toISOString() });
  expect(await world.query("SELECT sum(n)::int AS n FROM earlier")).toEqual([{ n: 190 }]);
  const [{ outcome, chunks }] = (await verify(project, { tables: [ROLLUP], strict: true })).tables;
  expect([outcome, chunks.map(({ seal }) => seal)]).toEqual(["ok", ["whole", undefined]]);

  await restore(project, { table: "metrics", from: "2024-03-01", to: "2024-03-02" });
  await world.pass();
  expect(await world.counts()).toEqual([94, 95]);
  await world.run("DELETE FROM metrics WHERE value = 1.1");
  await world.recompute();
  await world.follow();
  expect(await world.counts()).toEqual([93, 95]);

  await world.pass();
  await world.recompute();
  expect(await world.retain(2)).toBe(1);
  await world.run(TOUCH_SECOND_DAY);
  await world.recompute();
  await world.pass();
  expect(await world.counts()).toEqual([93, 95]);
});

test("an idle table's last buckets outlast their chunks", async () => {
  const world = await openRolledUp("1 day");
  expect(await world.retain(5)).toBe(4);
  for (const _ of [1, 2]) await world.recompute().then(world.follow);
  expect([await world.count("_rollup_totals"), await world.counts()]).toEqual([0, []]);
  await world.pass();
  expect(await world.counts()).toEqual([48, 48, 48, 48]);
  expect(await world.pass()).toMatchObject({ sealed: 0, outcome: "ok" });
});

test("a write that dirties the buckets between its rows holds their cleared chunks", async () => {
  const world = await openRolledUp("1 day");
  await world.run("INSERT INTO metrics VALUES ('2024-03-01 00:30Z', 'd1', -1), ('2024-03-04 00:30Z', 'd1', -2)");
  expect(await world.retain(4)).toBe(0);
  await world.recompute();
  expect(await world.retain(4)).toBe(2);
  await world.pass();
  expect(await world.counts()).toEqual([49, 48, 48, 49]);
});

test("a chunk is not cleared until its bucket has ended and been refreshed", async () => {
  const world = await openTended();
  await world.run(`
    SELECT lakets.create_rollup('totals', $$
      SELECT date_bin('3 days', time, '2024-03-01Z') AS bucket, count(*) AS n FROM metrics GROUP BY 1$$, '3 days', 'metrics');
    UPDATE lakets._rollup_registry SET last_refreshed_at = '2024-03-05 12:00Z'`);
  await world.makeDue(9);
  await world.feed.flush();
  expect(await world.tryPass()).toMatchObject({ cleared: 3, problems: [{ code: "GATE_SHUT" }] });
  const { fix = "" } = (await doctor(world.project)).findings.find(({ code }) => code === "GATE_SHUT") ?? {};
  await world.run(fix.split("\n")[0]);
  expect(await world.pass()).toMatchObject({ cleared: 1 });
});

test("a bucket that has yet to end holds its chunks, and calls for nobody", async () => {
  const world = await openTended();
  await world.run(`
    SELECT lakets.create_rollup('totals', $$
      SELECT date_bin('36500 days', time, '2024-03-01Z') AS bucket, count(*) AS n FROM metrics GROUP BY 1$$, '36500 days', 'metrics')`);
  await world.makeDue(9);
  await world.pass();
  await world.run("UPDATE coldtier.clearance SET since = since - interval '1 year'");
  expect(await world.pass()).toMatchObject({ cleared: 0, outcome: "waiting" });
});

test("late rows do not take a cold bucket's place", async () => {
  const world = await openRolledUp("1 day");
  await world.retain(2);
  await world.late("('2024-03-01 00:30Z', 'd1', -1)");
  await world.pass();
  await world.run("INSERT INTO metrics VALUES ('2024-03-01 00:40Z', 'd3', -2)");
  await world.recompute();
  await world.pass();
  expect(await world.counts()).toEqual([48, 48, 48, 48]);
});

test("a new snapshot between the drop and the seal adds nothing to the bucket", async () => {
  const world = await openRolledUp("2 days");
  await world.retain(2);
  await world.run(`SELECT lakets.disable_sync('totals'); ${TOUCH_SECOND_DAY}; ${refreshRollup("totals")}`);
  await world.run(
    "SELECT lakets.enable_sync('totals'); INSERT INTO lakets_cdf._shadow_rollup_totals TABLE _rollup_totals",
  );
  await world.feed.flush();
  await world.coldtier(`deploy-views ${ROLLUP} --keep-both --target prod`);
  await world.pass();
  expect(await world.counts()).toEqual([96, 96]);
});

test("a new history that takes a cold bucket over does not shrink it", async () => {
  const world = await openRolledUp("2 days", { lake: ENGINES });
  await world.retain(2);
  await world.run(`
    SELECT lakets.disable_sync('totals'); SELECT lakets.enable_sync('totals');
    INSERT INTO lakets_cdf._shadow_rollup_totals TABLE _rollup_totals`);
  await world.feed.flush();
  await world.run(TOUCH_SECOND_DAY);
  await world.recompute();
  for (const _ of [1, 2]) await world.pass();
  expect(await world.counts()).toEqual([96, 96]);
});

test("a RollUp that is synced after the drop is sealed with its backfill", async () => {
  const world = await openRolledUp("1 day");
  await world.run(`
    SELECT lakets.create_rollup('later', $$SELECT date_trunc('day', time, 'UTC') AS bucket, count(*) AS n FROM metrics GROUP BY 1$$, '1 day', 'metrics')`);
  await world.retain(2);
  await world.run(`SELECT lakets.enable_sync('later'); ${refreshRollup("later")}`);
  for (const _ of [1, 2]) await world.pass();
  const archive = qualified({ ...world.lake.config.outputSchema, name: "rollup_later_archive" });
  expect(await world.inLake(sql`SELECT sum(n) AS n FROM ${archive}`)).toEqual([{ n: "192" }]);
  expect((await verify(world.project, { tables: ["rollup_later"] })).tables[0].chunks[0].seal).toBe("whole");
});

test.for(["before", "after"])("rows that are erased %s the seal stay out of a cold bucket", async (when) => {
  const world = await openRolledUp("1 day");
  await world.retain(2);
  if (when === "after") await world.pass();
  await erase(world.project, { match: { device: ["d2"] } });
  await world.feed.flush();
  await maintain(world.project, { tables: [ROLLUP] });
  expect(await world.counts()).toEqual([24, 24, 24, 24]);
});

test("a pass that is killed before its rows or its counts is finished by the next", async () => {
  const world = await openRolledUp("2 days");
  await world.retain(2);
  await world.run(TOUCH_SECOND_DAY);
  await world.recompute();
  await world.follow();
  let kills = 0;
  for (const last of [/^MERGE/, /'as they stood'/]) {
    let isDead = false;
    const { lakehouse } = intercepted(world.lake, async ({ text, run }) => {
      isDead ||= last.test(text);
      if (isDead) throw new Killed();
      return run();
    });
    await maintain({ ...world.project, lakehouse: async () => lakehouse }, { tables: [ROLLUP] });
    kills += Number(isDead);
  }
  await world.pass();
  expect([kills, await world.counts()]).toEqual([2, [96, 96]]);
});

test("a late partition that is handed back to retention leaves its bucket whole, in Postgres too", async () => {
  const world = await openRolledUp("1 day");
  await world.retain(2);
  await world.pass();
  await world.late("('2024-03-01 05:30Z', 'd1', 100), ('2024-03-01 05:30Z', 'd2', 101)");
  for (let pass = 0; pass < 2; pass++) await world.pass();
  expect(await world.query("SELECT status FROM lakets._chunk_metadata WHERE range_start = '2024-03-01Z'")).not.toEqual([
    { status: "dropped" },
  ]);
  await world.run("UPDATE metrics SET value = -value WHERE value = 100; DELETE FROM metrics WHERE value = 30.1");
  await world.recompute();
  const counts = await world.query("SELECT sum(n)::int AS n FROM _rollup_totals GROUP BY bucket ORDER BY bucket");
  expect(counts.map(({ n }) => n)).toEqual([48, 47, 48, 48]);
});

test("a chunk goes only once its buckets have counted a write that LakeTS took no note of", async () => {
  const world = await openRolledUp("1 day");
  await world.run("UPDATE metrics SET time = '2024-03-01 00:30Z' WHERE value = 90.1");
  await world.recompute();
  await world.pass();
  expect(await world.retain(2)).toBe(0);
  await world.recompute();
  expect(await world.retain(2)).toBe(1);
  await world.pass();
  expect(await world.counts()).toEqual([49, 48, 48, 47]);
});
