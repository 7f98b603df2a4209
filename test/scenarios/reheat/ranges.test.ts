import { describe, expect, test } from "vitest";
import { deployViews, evict, reheat } from "../../../src/index.ts";
import { listLeases } from "../../../src/lakets/leases.ts";
import { ALL_DAYS, actions, openCold } from "../../support/cold.ts";
import { READINGS, refreshRollup } from "../../support/world.ts";

const DAY = 86_400_000;
const daysLeft = (iso?: string) => Math.round((Date.parse(String(iso)) - Date.now()) / DAY);

describe("a range", () => {
  test("can be part of a chunk, and later ones widen or overlap it", async () => {
    const cold = await openCold();
    const first = await cold.reheat({ from: "2024-03-02T06:00", to: "2024-03-02T09:00+01:00" });
    expect(first.chunks).toMatchObject([{ action: "load", rows: 4, partial: true }]);
    await cold.expectRows(4, "time >= '2024-03-02 06:00Z' AND time < '2024-03-02 08:00Z'");

    await cold.reheat({ from: "2024-03-02T20:00", to: "2024-03-03T01:00" });
    await cold.expectRows(14, "time IN ('2024-03-02 06:00Z', '2024-03-02 07:00Z') OR value BETWEEN 44 AND 49");

    expect(actions(await cold.reheat({ from: "2024-03-02T07:00", to: "2024-03-02T08:00" }))).toEqual(["renew 12"]);
    expect(actions(await cold.reheat())).toEqual(["load 48", "reload 48", "reload 48", "load 48"]);
    await cold.expectRows(192);
    expect((await cold.lakebase.withConnection(listLeases)).map((lease) => lease.partial)).toEqual(
      Array(4).fill(false),
    );
    expect(await cold.strays()).toBe(0);
  });

  test("leaves hot chunks alone, and attaches neither an empty chunk nor one that has not ended", async () => {
    const fill = `${READINGS}; DELETE FROM metrics WHERE time >= '2024-03-02Z' AND time < '2024-03-03Z';
      INSERT INTO metrics VALUES (now() + interval '2 days', 'early', 1)`;
    const cold = await openCold({ fill, coldUntil: "2024-03-04" });
    await cold.run(`DO $$ BEGIN
      EXECUTE 'DROP TABLE ' || (SELECT tableoid::regclass FROM metrics WHERE device = 'early'); END $$`);
    const { chunks } = await cold.reheat({ from: "2020-01-01", to: "2999-01-01" });
    expect(chunks.slice(0, 4).map(({ action, reason }) => `${action}: ${reason}`)).toEqual([
      "load: cold",
      "skip: the archive has no such rows",
      "load: cold",
      "skip: still hot, so it is left alone",
    ]);
    expect(chunks.filter(({ reason }) => reason === "past the newest chunk that has ended")).toHaveLength(2);
    expect(await cold.count("coldtier.lease")).toBe(2);
    await cold.expectRows(144, "device <> 'early'");
  });

  test("follows chunks made under an earlier interval, and those that LakeTS has forgotten", async () => {
    const cold = await openCold();
    await cold.run(`
      SELECT lakets.set_chunk_interval('metrics', '6 hours');
      DELETE FROM lakets._chunk_metadata WHERE range_start = '2024-03-03Z'`);
    expect(actions(await cold.reheat())).toEqual(["load 48", "load 48", ...Array(4).fill("load 12"), "load 48"]);
    await cold.expectRows(192);
  });

  test("goes round a partition that someone else made", async () => {
    const cold = await openCold();
    await cold.run(
      "CREATE TABLE theirs PARTITION OF metrics FOR VALUES FROM ('2024-03-01 06:00Z') TO ('2024-03-01 12:00Z')",
    );
    expect(actions(await cold.reheat({ to: "2024-03-02" }))).toEqual(["load 12", "LATE_PARTITION", "load 24"]);
    await evict(cold.project, { all: true });
    expect(await cold.count("pg_class WHERE relname = 'theirs' AND relispartition")).toBe(1);
  });

  test.each([
    ["timestamp", 48, "time >= '2024-03-01 12:00' AND time < '2024-03-02 12:00'"],
    ["date", 48, "time = '2024-03-02'"],
  ])("works on a time column of type %s", async (type, amount, where) => {
    const cold = await openCold({ table: { columns: `time ${type} NOT NULL, device text, value float8` } });
    await cold.reheat({ from: "2024-03-01T12:00", to: "2024-03-02T12:00" });
    await cold.expectRows(amount, where);
    await cold.reheat();
    await cold.expectRows(192);
  });

  test.each([
    ["Plant 7", "Größe's"],
    ["public", "m".repeat(54)],
  ])("works on %s.%s", async (schema, name) => {
    const fill = READINGS.replace("metrics", `"${schema}"."${name}"`);
    const cold = await openCold({ table: { schema, name }, fill });
    await cold.reheat({ table: name.toUpperCase().replace("SS", "ß") });
    await cold.expectRows(192);
    await evict(cold.project, { table: name, all: true });
    await cold.expectRows(0, "false");
  });

  test("works on a table of 63 bytes, whose shadow's name is cut", async () => {
    const name = `${"é".repeat(31)}x`;
    const cold = await openCold();
    await cold.run(`
      ALTER TABLE metrics RENAME TO ${name};
      UPDATE lakets._chronotable_registry SET table_name = '${name}', sync_enabled = false;
      SELECT lakets.enable_sync('${name}');
      INSERT INTO lakets_cdf."_shadow_${name}" SELECT * FROM original`);
    await cold.archive();
    expect((await cold.reheat({ table: name })).rows).toBe(192);
    expect(await cold.rows(name)).toEqual(await cold.rows("original"));
    await evict(cold.project, { table: name, all: true });
    expect(await cold.count(name)).toBe(0);
  });

  test("is refused past 10,000 chunks", async () => {
    const cold = await openCold();
    await cold.run(
      "SELECT lakets.set_chunk_interval('metrics', '1 second'); DELETE FROM lakets._chunk_metadata WHERE status = 'dropped'",
    );
    await expect(cold.reheat()).rejects.toMatchObject({
      code: "TOO_MANY_CHUNKS",
      kind: "usage",
      message: expect.stringMatching(/10,000/),
    });
  });
});

test("asking again renews a lease, never shortens it, and reloads only what the archive has changed", async () => {
  const cold = await openCold();
  expect(daysLeft((await cold.reheat()).chunks[0]?.expiresAt)).toBe(7);
  const partitions = () => cold.rows("(SELECT DISTINCT tableoid FROM metrics WHERE time < '2024-03-03Z') AS t");
  const before = await partitions();

  await cold.run(`
    UPDATE lakets_cdf._shadow_metrics SET value = -1 WHERE value = 50.1; UPDATE original SET value = -1 WHERE value = 50.1;
    DELETE FROM lakets_cdf._shadow_metrics WHERE time >= '2024-03-04Z'`);
  await cold.feed.flush();
  const again = await cold.reheat({ keep: "30d", force: true });
  expect(cold.project.notices).toContainEqual(
    expect.objectContaining({ message: expect.stringMatching(/^refreshing/) }),
  );
  expect(actions(again)).toEqual(["renew 48", "renew 48", "reload 48", "evict 0"]);
  expect(again.chunks.slice(0, 3).map((chunk) => daysLeft(chunk.expiresAt))).toEqual([30, 30, 30]);
  expect(await partitions()).toEqual(before);
  await cold.expectRows(144, "time < '2024-03-04Z'");

  await cold.reheat({ keep: "1h" });
  expect((await cold.lakebase.withConnection(listLeases)).map((lease) => daysLeft(lease.expiresAt))).toEqual([
    30, 30, 30,
  ]);
});

test("a match is any value within a column and all of the columns, and a second one adds its rows", async () => {
  const cold = await openCold();
  const first = await cold.reheat({ match: { Device: ["d1"], value: ["0.1", "1.10", "1.2", "30.1"] } });
  expect(first.warnings).toEqual([expect.stringContaining("only the matched rows")]);
  await cold.expectRows(3, "value IN (0.1, 1.1, 30.1)");
  await cold.reheat({ to: "2024-03-02", match: { device: ["d2"] } });
  await cold.expectRows(27, "value IN (0.1, 1.1, 30.1) OR device = 'd2' AND time < '2024-03-02Z'");

  await expect(cold.reheat({ match: { sensor: ["d1"] } })).rejects.toMatchObject({
    code: "BAD_MATCH",
    hint: expect.stringMatching(/time, device, value/),
  });
  await expect(cold.reheat({ match: { value: ["1 OR true"] } })).rejects.toMatchObject({
    code: "BAD_MATCH",
    kind: "usage",
  });
});

test("a dry run shows the plan and its warnings, and leaves nothing in Postgres", async () => {
  const rollups = [
    ["daily", "date_trunc('day', time, 'UTC')", "1 day"],
    ["weekly", "date_trunc('week', time, 'UTC')", "7 days"],
    ["monthly", "date_trunc('month', time, 'UTC')", "1 month"],
  ].map(
    ([name, bucket, width]) =>
      `SELECT lakets.create_rollup('${name}', $$SELECT ${bucket} AS bucket, count(*) FROM metrics GROUP BY 1$$, '${width}', 'metrics')`,
  );
  const cold = await openCold({ fill: [READINGS, ...rollups].join(";"), coldUntil: "2024-03-03" });
  const objects = await cold.count("pg_class");

  const plan = await cold.reheat({ dryRun: true, keep: "2d", match: { device: ["d1"] } });
  expect(actions(plan)).toEqual(["load 24", "load 24", "skip 0", "skip 0"]);
  expect(plan.chunks[0]?.estimatedBytes).toBeGreaterThan(24 * 50);
  expect(daysLeft(plan.chunks[0]?.expiresAt)).toBe(2);
  expect(plan.warnings).toEqual([
    expect.stringMatching(/^From 2024-03-01T00:00:00Z to 2024-03-03T00:00:00Z, queries will see only the matched rows/),
    expect.stringMatching(/monthly has a bucket, from 2024-03-01T00:00:00Z to 2024-04-01T/),
    expect.stringMatching(/weekly has a bucket, from 2024-02-26T00:00:00Z to 2024-03-04T/),
  ]);
  expect(await cold.count("pg_class")).toBe(objects);
  expect(await cold.count("coldtier.lease")).toBe(0);
});

test("a RollUp, a plain table, an unknown table and one with a default partition are refused with the reason", async () => {
  const cold = await openCold({
    fill: `${READINGS};
      SELECT lakets.create_rollup('daily', $$SELECT date_trunc('day', time) AS bucket FROM metrics GROUP BY 1$$, '1 day', 'metrics');
      SELECT lakets.enable_sync('daily'); ${refreshRollup("daily")};
      CREATE TABLE lakets_cdf.sites AS SELECT 1 AS id; ALTER TABLE lakets_cdf.sites REPLICA IDENTITY FULL`,
  });
  const project = { ...cold.project, config: { ...cold.project.config, tables: new Map([["sites", {}]]) } };
  await deployViews(project);
  const refusal = (table: string) => expect(reheat(project, { ...ALL_DAYS, table })).rejects;
  await refusal("rollup_daily").toThrow(/is a RollUp: it has no chunks/);
  await refusal("sites").toThrow(/is a plain table/);
  await refusal("metrcs").toThrow(/Did you mean metrics/);
  await cold.run("CREATE TABLE rest PARTITION OF metrics DEFAULT");
  await refusal("metrics").toThrow(/has a default partition/);
});

describe("where a refresh is stopped, it warns and loads the archive as it stands", () => {
  test.each([
    ["by the guard", "DELETE FROM lakets_cdf._shadow_metrics", /--allow-removals/],
    ["by a changed history", "ALTER TABLE lakets_cdf._shadow_metrics ADD site text", /deploy-views/],
  ])("%s", async (_, change, nextStep) => {
    const cold = await openCold({ tables: { metrics: { maxRemoved: 10 } } });
    await cold.run(change);
    await cold.feed.flush();
    const { warnings } = await cold.reheat();
    expect(warnings).toEqual([expect.stringMatching(/loaded as it stands/)]);
    expect(warnings[0]).toMatch(nextStep);
    await cold.expectRows(192);
  });
});
