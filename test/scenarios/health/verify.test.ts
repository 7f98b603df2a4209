import { expect, test } from "vitest";
import { refresh, reheat, type VerifiedTable, verify } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { typed } from "../../../src/sql/functions.ts";
import { everyType } from "../../support/every-type.ts";
import { intercepted } from "../../support/faults.ts";
import { ENGINES, projectOn } from "../../support/lake.ts";
import { DAILY_ROLLUP, openArchived, openFilled, unmirrored } from "../../support/synced.ts";
import { READINGS, refreshRollup } from "../../support/world.ts";

/** The chunks that hold the test's rows, as `day outcome`. */
const days = ({ chunks }: VerifiedTable) =>
  chunks.filter(({ from }) => from?.startsWith("2024")).map((chunk) => `${chunk.from?.slice(8, 10)} ${chunk.outcome}`);
const found = ({ differences }: VerifiedTable) =>
  differences.map(
    ({ fault, table, shadow, archive, row }) => `${fault} ${table}/${shadow}/${archive} ${row.device} ${row.value}`,
  );
const at = (time: string) => typed(time, "TIMESTAMP");

test("it finds a flipped bit, a microsecond, a doubled row, and errors that cancel in a sum or an XOR", async () => {
  const world = await openArchived({ lake: ENGINES, tables: { metrics: { key: ["time", "device"] } } });
  await world.dropChunks("2024-03-02");
  expect(days(await world.verify())).toEqual(["01 ok", "02 ok", "03 ok", "04 ok"]);

  // The double after 0.1 differs from it in the last bit. 24.1 and 24.2 change places, which no sum of values shows.
  await world.inLake(sql`
    UPDATE ${world.archive} SET
      value = CASE value
        WHEN 0.1 THEN ${typed("0.10000000000000002", "DOUBLE")} WHEN 24.1 THEN 24.2 WHEN 24.2 THEN 24.1 ELSE value END,
      time = CASE value WHEN 48.1 THEN ${at("2024-03-03 00:00:00.000001Z")} ELSE time END
  `);
  // Two more copies of one row leave an XOR as it was.
  await world.inLake(
    sql`INSERT INTO ${world.archive} SELECT a.* FROM ${world.archive} AS a, (VALUES (1), (2)) AS twice (n) WHERE value = 72.1`,
  );

  const result = await world.verify();
  expect(days(result)).toEqual(["01 wrong", "02 wrong", "03 wrong", "04 wrong"]);
  expect(found(result).sort()).toEqual(
    [
      "archive-differs null/1/0 d1 0.1",
      "archive-differs null/0/1 d1 0.10000000000000002",
      "archive-differs 1/1/0 d1 24.1",
      "archive-differs 1/1/0 d2 24.2",
      "archive-differs 0/0/1 d1 24.2",
      "archive-differs 0/0/1 d2 24.1",
      "archive-differs 1/1/0 d1 48.1",
      "archive-differs 0/0/1 d1 48.1",
      "archive-differs 1/1/3 d1 72.1",
    ].sort(),
  );
  expect(result.problem).toMatchObject({
    code: "TIERS_DIFFER",
    kind: "check",
    hint: expect.stringContaining("--full"),
  });
});

test("every type of column compares equal, and no row leaves an engine", async () => {
  const world = await openArchived({ lake: ENGINES, ...everyType({ parsed: true }) });
  const replies: object[] = [];
  const watched = intercepted(world.lake, async ({ text, run }) => {
    const rows = await run();
    if (text.includes("metrics_archive")) replies.push(...rows);
    return rows;
  });
  const [result] = (await verify(projectOn(watched, { lakebase: world.lakebase }))).tables;
  expect(result).toMatchObject({ outcome: "ok", differences: [] });
  const totals = Array(2).fill({ part: expect.any(String), n: "6", checksum: expect.any(String) });
  expect(replies).toEqual([{ lacking: null }, ...totals]);
});

test.for(["timestamp", "date"])("a time column of type %s is cut into the same chunks on both sides", async (type) => {
  const world = await openArchived({ table: { columns: `time ${type} NOT NULL, device text, value float8` } });
  await world.inLake(sql`DELETE FROM ${world.archive} WHERE value = 47.2`);
  const result = await world.verify();
  expect([days(result), found(result)]).toEqual([
    ["01 ok", "02 wrong", "03 ok", "04 ok"],
    ["archive-differs 1/1/0 d2 47.2"],
  ]);
});

test("--from and --to narrow it, a pending row hides no wrong one, and a row without a time is counted", async () => {
  const world = await openArchived();
  await world.inLake(sql`DELETE FROM ${world.archive} WHERE value = 36.1`);
  const before = await world.verify({ from: "2024-03-01T18:00", to: "2024-03-02T12:00" });
  expect(before.chunks.map((chunk) => [chunk.outcome, chunk.archiveRows])).toEqual([
    ["ok", 12],
    ["ok", 24],
  ]);
  expect((await world.verify({ from: "2024-03-02T12:00", to: "2024-03-02T12:01" })).outcome).toBe("wrong");

  await world.run("INSERT INTO metrics VALUES ('2024-03-02Z', 'new', 1)");
  await world.feed.flush();
  expect((await world.verify()).chunks[1]).toMatchObject({ outcome: "wrong", wrong: 1, pending: 1 });

  await world.inLake(sql`UPDATE ${world.archive} SET time = NULL WHERE value = 48.1`);
  const { chunks } = await world.verify();
  expect(chunks.reduce((sum, chunk) => sum + chunk.archiveRows, 0)).toBe(192 - 1);
});

test.for([undefined, ["time", "device"]])("rows on their way are pending, with the key %s", async (key) => {
  const world = await openArchived({ tables: { metrics: { key } } });
  await world.run(`
    INSERT INTO metrics VALUES ('2024-03-01T00:30Z', 'new', 1);
    UPDATE metrics SET value = -1 WHERE value = 24.1;
    DELETE FROM metrics WHERE value = 48.1`);
  for (const _ of ["before the feed", "before the refresh"]) {
    const result = await world.verify();
    expect(days(result)).toEqual(["01 pending", "02 pending", "03 pending", "04 ok"]);
    expect([result.chunks.slice(0, 3).map((chunk) => chunk.pending), result.problem]).toEqual([[1, 2, 1], undefined]);
    await world.feed.flush();
  }
  await world.refresh();
  expect((await world.verify()).outcome).toBe("ok");
});

test("a table differs from its shadow by a flipped bit, a microsecond, swapped values, or rows of which a few are shown", async () => {
  const world = await openArchived();
  await world.run(unmirrored("UPDATE metrics SET value = 0.10000000000000002 WHERE value = 0.1"));
  expect(found(await world.verify()).sort()).toEqual([
    "not-in-shadow 1/0/0 d1 0.10000000000000002",
    "not-in-table 0/1/1 d1 0.1",
  ]);

  await world.run(
    unmirrored(`
      UPDATE metrics SET
        value = CASE value WHEN 24.1 THEN 24.2 WHEN 24.2 THEN 24.1 ELSE value END,
        time = time + CASE value WHEN 48.1 THEN interval '1 microsecond' ELSE interval '0' END`),
  );
  expect(days(await world.verify())).toEqual(["01 wrong", "02 wrong", "03 wrong", "04 ok"]);

  await world.run(
    unmirrored(
      "INSERT INTO metrics SELECT timestamptz '2024-03-04Z' + n * interval '1 min', 'x', n FROM generate_series(1, 1000) AS n",
    ),
  );
  const result = await world.verify({ from: "2024-03-04", to: "2024-03-05" });
  expect([result.chunks[0].faults, result.differences.length]).toEqual([{ "not-in-shadow": 1000 }, 20]);
});

test("an event that the feed delivered twice is wrong, and one that it lost is wrong once it is overdue", async () => {
  const world = await openArchived();
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'twice', 1), ('2024-03-02Z', 'lost', 2)");
  await world.feed.flush();
  await world.inLake(sql`DELETE FROM ${world.history} WHERE device = 'lost'`);
  await world.inLake(
    sql`INSERT INTO ${world.history} SELECT * REPLACE (_sort_by + 1 AS _sort_by) FROM ${world.history} WHERE device = 'twice'`,
  );
  await world.refresh();
  expect(found(await world.verify())).toEqual(["surplus-in-history 1/1/2 twice 1"]);
  const overdue = await world.verify({ wait: "0s" });
  expect(found(overdue)).toEqual(["surplus-in-history 1/1/2 twice 1", "not-delivered 1/1/0 lost 2"]);
  expect(overdue.problem?.hint).toContain("cannot mend");
});

test("equal rows under a key are reported", async () => {
  const world = await openArchived({
    tables: { metrics: { key: ["time", "device"] } },
    fill: `${READINGS}; INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', 0.1)`,
  });
  expect(found(await world.verify())).toEqual(["archive-differs 2/2/1 d1 0.1"]);
});

test("a dropped chunk is unchecked once the shadow lacks it, and a re-heated one counts as dropped", async () => {
  const world = await openArchived({ tables: { metrics: { maxRemoved: 0 } } });
  await world.dropChunks("2024-03-04");
  await world.run("DELETE FROM lakets_cdf._shadow_metrics WHERE time < '2024-03-02T06:00Z'");
  await world.feed.flush();
  await refresh(world.project, { removals: "keep" });
  await reheat(world.project, { table: "metrics", from: "2024-03-03", to: "2024-03-03T12:00" });
  const result = await world.verify();
  expect(days(result)).toEqual(["01 unchecked", "02 unchecked", "03 ok", "04 ok"]);
  expect(result.chunks.slice(0, 3).map((chunk) => [chunk.state, chunk.unchecked])).toEqual([
    ["dropped", 48],
    ["dropped", 12],
    ["dropped", 0],
  ]);
  expect(result.problem).toBeUndefined();
});

test("a RollUp is compared whole", async () => {
  const world = await openFilled({
    fill: `${DAILY_ROLLUP}; SELECT lakets.enable_sync('daily'); ${READINGS}; ${refreshRollup("daily")}`,
  });
  await world.deploy();
  const tables = ["ROLLUP_Daily"];
  expect((await world.verify({ tables })).chunks).toMatchObject([{ from: null, outcome: "ok", archiveRows: 8 }]);
  await world.run("DELETE FROM lakets_cdf._shadow_rollup_daily WHERE device = 'd1'");
  expect((await world.verify({ tables, repair: true })).repair?.steps).toMatchObject([{ addToShadow: 4 }]);
  expect(await world.rows("lakets_cdf._shadow_rollup_daily")).toEqual(await world.rows("_rollup_daily"));
});

test("it stops at a changed history or a shadow out of step, and suggests a misspelt table", async () => {
  const world = await openArchived();
  await expect(verify(world.project, { tables: ["metrcs"] })).rejects.toThrow("Did you mean metrics?");
  await world.run("ALTER TABLE metrics ADD site text");
  expect(await world.verify()).toMatchObject({ outcome: "stopped", problem: { code: "SHADOW_OUT_OF_STEP" } });
  await world.run("ALTER TABLE lakets_cdf._shadow_metrics ADD site text");
  expect((await world.verify()).problem?.code).toBe("COLUMNS_DIFFER");
  await world.feed.flush();
  expect((await world.verify()).problem?.code).toBe("HISTORY_CHANGED");
});

test("a chunk that retention drops during the comparison is not taken for deleted rows", async () => {
  const world = await openArchived();
  let dropped = 0;
  const racing = intercepted(world.lake, async ({ text, run }) => {
    if (text.includes("refresh_log")) dropped += await world.dropChunks("2024-03-02");
    return run();
  });
  const [result] = (await verify(projectOn(racing, { lakebase: world.lakebase }), { tables: ["metrics"] })).tables;
  expect([dropped, result.outcome, result.chunks[0].state]).toEqual([1, "ok", "dropped"]);
});
