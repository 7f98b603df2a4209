import { expect, test } from "vitest";
import {
  backfill,
  disableSync,
  type EraseOptions,
  enableSync,
  erase,
  evict,
  refresh,
  reheat,
  reheatInto,
  restore,
} from "../../../src/index.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { takeAdvice } from "../../support/advice.ts";
import { padLog } from "../../support/archive.ts";
import { killedAfter } from "../../support/faults.ts";
import { DAILY_ROLLUP, unmirrored } from "../../support/synced.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";
import { text } from "../../support/time-travel.ts";
import { refreshRollup, withLiveFeed } from "../../support/world.ts";

const ACME = "ac'me \\ ${x}; --";
const FILL = `
  INSERT INTO metrics
  SELECT timestamptz '2024-03-01Z' + hour * interval '1 hour', CASE device WHEN 1 THEN 'd1' ELSE $v$${ACME}$v$ END, hour + device / 10.0
  FROM generate_series(0, 95) AS hour, generate_series(1, 2) AS device`;
const D2 = { match: { device: ["d2"] } };
const others = (from = 0, to = 4) => days(from, to).filter((_, index) => index % 2 === 0);

const erased = async ({ project }: Tended, asked: EraseOptions = D2) => (await erase(project, asked)).tables;
const placesOf = ({ remaining }: { remaining: { place: string }[] }) => remaining.map(({ place }) => place);

test.for([{}, { key: ["time", "device"] }])(
  "the rows leave every tier, and nothing brings one back (key: $key)",
  async ({ key }) => {
    const world = await openTended({
      fill: FILL,
      settings: { key, prune: false, maxRemoved: 1, retentionSeconds: 60 },
    });
    await world.run(`SELECT lakets.enable_lvc('metrics', '{device}', '{value}');
    INSERT INTO _lvc_metrics SELECT DISTINCT ON (device) device, value, now() FROM metrics ORDER BY 1, 2`);
    await world.deploy();
    const job = await world.job();
    await world.seal();
    await reheat(world.project, { table: "metrics", from: "2024-03-01", to: "2024-03-02" });
    const line = `erase --match 'DEVICE=${ACME.replace("'", `'\\''`)}'`;
    const counts = /metrics +24 +48 +96 +1 +96\n/;
    expect(await world.coldtier(`${line} --dry-run`)).toEqual({ code: 0, output: expect.stringMatching(counts) });
    expect(await world.coldtier(line)).toEqual({ code: 2, output: expect.stringMatching(counts) });
    expect(await world.archived()).toBe(192);

    const { code, output } = await world.coldtier(`${line} --yes`);
    expect([code, output]).toEqual([3, expect.stringContaining("lb__shadow_metrics_history: 96 events")]);
    const expectGone = async () => expect([await world.values(), await world.viewed()]).toEqual([others(), others()]);
    await refresh(world.project, { full: true });
    await expectGone();
    expect([
      await world.valuesIn("metrics"),
      await world.valuesIn(SHADOW),
      await world.valuesIn("_lvc_metrics"),
    ]).toEqual([[...others(0, 1), ...others(2, 4)], others(), [0.1]]);
    await job();
    await expectGone();
    expect(await world.pass()).toMatchObject({
      outcome: "ok",
      audited: 2,
      warnings: expect.not.arrayContaining([expect.objectContaining({ code: "UNSEALED_PRUNE" })]),
    });
    expect((await world.verify({ strict: true })).problem).toBeUndefined();
    for (const book of [world.log, world.ledger])
      expect(JSON.stringify(await world.inLake(sql`SELECT * FROM ${book}`))).not.toMatch(/me \\\\/);
    expect(
      await world.inLake(sql`SELECT 1 FROM ${world.log} WHERE detail LIKE 'An erasure %' AND outcome = 'done'`),
    ).toHaveLength(1);

    await world.take(output.replace(/^ +/gm, ""));
    expect(await world.inLake(sql`SELECT DISTINCT device FROM ${world.history}`)).toEqual([{ device: "d1" }]);
    await expectGone();
    expect((await evict(world.project, { all: true })).tables[0].chunks).toMatchObject([{ action: "evict", rows: 24 }]);
  },
);

test("a row that was on its way goes too, and one that is written afterwards is archived, even if it was erased or its delete was on its way", async () => {
  const world = await openTended({ settings: { maxRemoved: 1 } });
  await world.deploy();
  await world.run("INSERT INTO metrics VALUES ('2024-03-04 23:30Z', 'd2', 100); DELETE FROM metrics WHERE value = 1.2");
  expect(placesOf((await erased(world))[0])).toEqual(["history", "feed"]);
  await world.run(unmirrored("INSERT INTO metrics VALUES ('2024-03-04 23:40Z', 'd1', 101)"));
  expect((await backfill(world.project, { table: "metrics" })).rows).toBe(1);
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'd2', 0.2), ('2024-03-01 01:00Z', 'd2', 1.2)");
  const wanted = [0.1, 0.2, 1.1, 1.2, ...others().slice(2), 101];
  expect(await world.viewed()).toEqual(wanted);
  await world.refresh();
  expect(await world.values()).toEqual(wanted);
  await refresh(world.project, { full: true });
  expect(await world.values()).toEqual(wanted);
});

test("kept, inherited and imported rows go, and each remaining copy is named with what removes it", async () => {
  const world = await openTended({ settings: { gate: false, prune: false } });
  await world.run(DAILY_ROLLUP);
  await world.deploy();
  await world.dropChunks("2024-03-02");
  await disableSync(world.project, { table: "metrics" });
  await enableSync(world.project, { table: "metrics" });
  await world.deploy();
  await world.dropChunks("2024-03-03");
  await world.run(`DELETE FROM ${SHADOW} WHERE time < '2024-03-03Z'`);
  await world.feed.flush();
  await refresh(world.project, { removals: "keep" });
  await world.inLake(sql`INSERT INTO ${world.archive} (time, device, value) VALUES ('2020-01-01 00:00:00Z', 'd2', -1)`);
  await reheatInto(world.project, { table: "metrics", into: "copy" });

  const [own] = await erased(world, { ...D2, tables: ["metrics"] });
  expect(own.rows).toEqual({ leases: 0, table: 48, shadow: 48, cache: 0, archive: 97 });
  expect(own.remaining.map(({ place, rows }) => [place, rows])).toEqual([
    ["abandoned history", 96],
    ["history", 96],
    ["feed", null],
    ["copy", 97],
    // Its two hot buckets have been recomputed.
    ["rollup", 2],
  ]);
  await world.feed.flush();
  await refresh(world.project, { full: true });
  expect(await world.values()).toEqual(others());

  const steps = String(own.problem?.hint).split("\n").slice(1);
  for (const [index, step] of steps.entries()) {
    if (steps[index - 1] === "-- In Postgres") await world.run(step);
    else if (steps[index - 1] === "-- In Databricks") await world.lakehouse.query(text(step));
    else if (step.startsWith("coldtier")) expect((await world.coldtier(step.slice(9))).code, step).toBe(0);
  }
  expect([await world.valuesIn("copy"), await world.count("_rollup_daily"), await world.values()]).toEqual([
    others(),
    4,
    others(),
  ]);
});

test("a match in a dropped column takes the rows from Postgres by their other values, but for someone else's twin", async () => {
  const world = await openTended({
    table: { columns: "time timestamptz NOT NULL, device text, value float8, customer text" },
    settings: { prune: false },
  });
  await world.run(`
    SELECT lakets.enable_lvc('metrics', '{device}', '{value}');
    UPDATE metrics SET customer = 'acme' WHERE device = 'd2';
    INSERT INTO metrics VALUES ('2024-03-04 23:00Z', 'd2', 95.2, 'other'), ('2024-03-04 23:30Z', 'd3', 100, 'acme')`);
  await world.feed.flush();
  await world.seal();
  await world.alter("DROP customer");
  await world.pass();
  await reheat(world.project, { table: "metrics", from: "2024-03-01", to: "2024-03-02" });

  const asked = { match: { customer: ["acme"] } };
  const [own] = await erased(world, asked);
  expect([own.rows.archive, placesOf(own)]).toEqual([97, ["history", "feed"]]);
  await world.refresh();
  expect(await world.values()).toEqual([...others(), 95.2]);
  await erased(world, asked);
  await refresh(world.project, { full: true });
  expect([await world.values(), await world.valuesIn(SHADOW)]).toEqual(Array(2).fill([...others(), 95.2]));
  expect([await world.valuesIn("metrics"), await world.count("_lvc_metrics WHERE device = 'd3'")]).toEqual([
    [...others(2, 4), 95.2],
    0,
  ]);
  expect(await world.inLake(sql`SELECT DISTINCT customer FROM ${world.archive} WHERE customer IS NOT NULL`)).toEqual([
    { customer: "other" },
  ]);
});

test("an erasure by a dropped column that is killed at any write, and run again, spares someone else's twin", async () => {
  const world = await openTended({
    table: { columns: "time timestamptz NOT NULL, device text, value float8, customer text" },
    fill: `INSERT INTO metrics SELECT '2024-03-04Z', 'd1', n, customer FROM generate_series(1, 20) AS n, unnest(ARRAY['c' || n, 'other']) AS customer`,
  });
  await world.pass();
  await world.alter("DROP customer");
  await world.pass();
  let erasures = 0;
  for (let died = true; died; ) {
    const asked = { match: { customer: [`c${++erasures}`] } };
    const dying = killedAfter(world.lake, erasures);
    await erase({ ...world.project, lakehouse: async () => dying.lakehouse }, asked).catch(() => {});
    died = dying.died();
    if (erasures % 2 === 0) await world.refresh();
    await erased(world, asked);
  }
  await world.pass();
  const left = Array.from({ length: 20 }, (_, index) => Array(index < erasures ? 1 : 2).fill(index + 1)).flat();
  expect([await world.values(), await world.valuesIn("metrics")]).toEqual([left, left]);
  expect(await world.inLake(sql`SELECT 1 FROM ${world.archive} WHERE customer = 'other'`)).toHaveLength(20);
});

test("with no table it takes each that has the column, and leaves a RollUp's cold buckets as they are", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.createTable({ name: "events", columns: "time timestamptz NOT NULL, kind text" });
  await world.run(`${DAILY_ROLLUP};
    SELECT lakets.create_rollup('all', $$SELECT date_bin('8 days', time, '2000-01-01Z') AS bucket, count(*) AS n FROM metrics GROUP BY 1$$, '8 days', 'metrics');
    UPDATE lakets._rollup_registry SET watermark = now();
    INSERT INTO events VALUES ('2024-03-01Z', 'd2')`);
  await enableSync(world.project, { table: "rollup_daily" });
  await world.deploy();
  await world.dropChunks("2024-03-03");
  const before = await world.rows("_rollup_all");

  const tables = await erased(world);
  expect(tables.map((each) => [each.table, each.rows.archive, placesOf(each)])).toEqual([
    ["metrics", 96, ["history", "feed", "rollup"]],
    ["rollup_daily", 4, ["history", "feed"]],
  ]);
  await world.run(`${refreshRollup("all")}; ${refreshRollup("daily")}`);
  expect([
    await world.rows("_rollup_all"),
    await world.count("events"),
    await world.count("_rollup_daily WHERE n = 24"),
  ]).toEqual([before, 1, 4]);
  expect(await world.pass()).toMatchObject({ sealed: 2 });
  const daily = qualified({ ...world.lake.config.outputSchema, name: "rollup_daily_all" });
  expect(await world.inLake(sql`SELECT DISTINCT device FROM ${daily}`)).toEqual([{ device: "d1" }]);
});

test("a chunk that was cleared and dropped is not recovered from the history, and a broken seal is not renewed", async () => {
  const world = await openTended();
  await world.pass();
  await world.retain(3);
  await reheat(world.project, {
    table: "metrics",
    from: "2024-03-02",
    to: "2024-03-03",
    match: { value: ["0.2", "24.1"] },
  });
  await erased(world, { match: { value: ["0.2"] } });
  expect(await world.pass()).toMatchObject({ recovered: 0, audited: 2 });
  // The lease had the value in its record.
  expect([await world.archived(), await world.count("coldtier.lease")]).toEqual([191, 0]);

  await world.inLake(sql`UPDATE ${world.archive} SET value = -1 WHERE value = 0.1`);
  expect((await erased(world))[0].problem?.code).toBe("SEAL_BROKEN");
  expect([await world.archived(), await world.count("metrics")]).toEqual([191, 96]);
});

test("after a kill at any write, the job goes on, a pass calls for nothing but the erasure, and running it again finishes it", async () => {
  const world = await openTended({ settings: { maxRemoved: 0 } });
  await world.deploy();
  const job = await world.job();
  await world.seal();
  await world.pass();
  let left = days(0, 4);
  const objections: string[] = [];
  for (let allowed = 1, died = true; died; allowed++) {
    // A sealed row and a hot one.
    const values = [left[0], left.at(-1)];
    const asked = { match: { value: values.map(String) } };
    const dying = killedAfter(world.lake, allowed);
    await erase({ ...world.project, lakehouse: async () => dying.lakehouse }, asked).catch(() => {});
    died = dying.died();
    await job();
    if (allowed % 2 === 0) objections.push(...(await world.objections()));
    await erased(world, asked);
    left = left.slice(1, -1);
    expect(await world.values()).toEqual(left);
  }
  expect(left.length).toBeLessThan(180);
  expect([...new Set(objections)]).toEqual(["COPIES_REMAIN"]);
  await world.pass();
  expect(await world.verify({ strict: true })).toMatchObject({ outcome: "ok", problem: undefined });
});

test("the record of an erasure outlasts a trim of the log, and once the ledger has lost it no earlier time is shown", async () => {
  const world = await openTended();
  await world.deploy();
  await erased(world);
  await world.refresh();
  await padLog(world.lake, 2300);
  await world.refresh();
  const runs = await world.inLake(
    sql`SELECT detail, rows_removed FROM ${world.log} WHERE outcome IN ('done', 'failed')`,
  );
  expect(runs.length).toBeLessThan(2010);
  expect(runs).toContainEqual({ detail: expect.stringMatching(/^An erasure .*device/), rows_removed: "96" });

  await world.inLake(sql`DELETE FROM ${world.ledger} WHERE erased_at IS NOT NULL`);
  expect((await refresh(world.project)).tables[0].problem?.code).toBe("LOG_DAMAGED");
  await world.deploy();
  expect(await world.values()).toEqual(others());
  await expect(reheatInto(world.project, { table: "metrics", into: "copy", asOf: "now" })).rejects.toMatchObject({
    code: "AS_OF_TOO_EARLY",
  });
});

test("a column that has just been renamed is waited for, and then goes by either name", async () => {
  const world = await openTended();
  await world.seal();
  await world.alter("RENAME device TO sensor");
  const [{ problem }] = await erased(world);
  expect([problem?.code, await world.archived()]).toEqual(["COLUMNS_DIFFER", 192]);
  await takeAdvice(withLiveFeed(world.project, world.feed), problem?.hint, "metrics");
  expect((await erased(world))[0].rows).toMatchObject({ table: 48, archive: 96 });
});

test("another database has no say, and without one the report says what was not looked at", async () => {
  const world = await openTended();
  await world.seal();
  const on = (lakebase?: { url: string }) => ({ ...world.project, config: { ...world.project.config, lakebase } });
  const branch = on({ url: "postgres://branch.example/db" });
  await expect(erase(branch, D2)).rejects.toMatchObject({ code: "OTHER_FEEDER" });
  await expect(restore(branch, { table: "metrics", from: "2024-03-01", to: "2024-03-02" })).rejects.toMatchObject({
    code: "OTHER_FEEDER",
  });
  expect([await world.archived(), await world.count("metrics")]).toEqual([192, 96]);

  const [own] = (await erase(on(), D2)).tables;
  expect([own.problem?.code, placesOf(own), await world.archived()]).toEqual([
    "COPIES_REMAIN",
    ["history", "postgres"],
    96,
  ]);
});

test("a plain table is erased from, and its deletes pass the guard", async () => {
  const world = await openTended();
  world.project.config.tables = new Map([["users", { key: ["id"], maxRemoved: 0 }]]);
  await world.run(`
    CREATE TABLE lakets_cdf.users AS SELECT * FROM (VALUES (1, 'ann'), (2, 'bob')) AS each (id, name);
    ALTER TABLE lakets_cdf.users REPLICA IDENTITY FULL`);
  await world.deploy();
  expect(await erased(world, { match: { name: ["ann"] } })).toMatchObject([
    { table: "users", rows: { table: 1, archive: 1 } },
  ]);
  await world.refresh();
  await reheatInto(world.project, { table: "users", into: "copy", asOf: "now" });
  expect([await world.rows("lakets_cdf.users"), await world.rows("copy")]).toEqual([["(2,bob)"], ["(2,bob)"]]);
});
