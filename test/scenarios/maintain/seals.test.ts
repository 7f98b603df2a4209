import { expect, test } from "vitest";
import { readSeals } from "../../../src/archive/seals.ts";
import { readState } from "../../../src/archive/state.ts";
import { maintain } from "../../../src/maintain/maintain.ts";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { refresh } from "../../../src/refresh/refresh.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { padLog } from "../../support/archive.ts";
import { intercepted } from "../../support/faults.ts";
import { openMock } from "../../support/jobs.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";

const COLD = "time < '2024-03-03Z'";
const KEYS = [undefined, ["time", "device"]];
const sealsOf = async (world: Tended) => readSeals(world.project, await readState(world.project, "metrics"));

test.for(KEYS.map((key) => ({ key })))(
  "the job keeps sealed rows through a prune, and adds a late one (key: $key)",
  async ({ key }) => {
    const world = await openTended({
      lake: ENGINES,
      settings: { maxRemoved: 1, retentionSeconds: 86_400, ...(key && { key }) },
    });
    // On a warehouse, a pass looks for deployed jobs.
    const mock = await openMock();
    world.project.workspace = async () => mock.open();
    await world.deploy();
    // It was deployed before the first seal.
    const job = await world.job();
    await world.seal();
    await world.late(
      "('2024-03-01 00:30Z', 'late', 100), ('2024-03-01 00:00Z', 'd1', 0.1), ('2024-03-01 00:00Z', 'd2', 101)",
    );
    await job();
    expect(await world.values()).toEqual([...days(0, 4), 100, ...(key ? [] : [101])]);

    if (key) {
      // The late row with a sealed row's key and another value holds its partition.
      expect(await world.objections()).toContain("TIERS_DIFFER");
      await world.run("DELETE FROM metrics WHERE value = 101");
    }
    expect(await world.pass()).toMatchObject({ returned: 1 });
    expect(await world.pass()).toMatchObject({ returned: 0 });
    expect(world.project.warnings().at(-1)).toMatch(/^1 late row of 2024-03-01/);

    // The late row has no seal yet, so its delete counts.
    await world.run(`DELETE FROM ${SHADOW} WHERE device = 'late'`);
    await expect(job()).rejects.toThrow("The history removes 1 row(s)");
  },
);

test.for(KEYS.map((key) => ({ key })))(
  "no delete, snapshot, --full or --allow-removals takes a sealed row (key: $key)",
  async ({ key }) => {
    const world = await openTended({ lake: ENGINES, settings: { prune: false, ...(key && { key }) } });
    await world.seal();
    // The snapshot has the rows, and the same refresh deletes half of them.
    await world.alter("ADD site text DEFAULT 'a'");
    await world.feed.flush();
    await world.run(`DELETE FROM ${SHADOW} WHERE time < '2024-03-02Z'`);
    await world.pass();
    await world.run(`UPDATE ${SHADOW} SET value = -1 WHERE value = 24.1; DELETE FROM ${SHADOW} WHERE ${COLD}`);
    await world.feed.flush();
    expect((await world.coldtier("refresh metrics --full --allow-removals")).code).toBe(0);
    expect(await world.values()).toEqual(days(0, 4));
    // Each of the snapshot's inserts gives its row the new column, whatever follows. Under a key only a winner does.
    expect(await world.inLake(sql`SELECT count(site) AS filled FROM ${world.archive}`)).toEqual([
      { filled: key ? "144" : "192" },
    ]);
    expect(await world.pass()).toMatchObject({ audited: 2 });
  },
);

test("neither an insert nor a delete of its equal changes a sealed row", async () => {
  const world = await openTended();
  await world.seal();
  await world.alter("ADD site text");
  await world.pass();
  const copies = async (change: string) => {
    await world.run(change);
    await world.feed.flush();
    await refresh(world.project, { removals: "allow" });
    return (await world.values()).filter((value) => value === 0.1).length;
  };
  const twin = "INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', 0.1)";
  const all = "DELETE FROM metrics WHERE value = 0.1";
  await world.late("('2024-03-01Z', 'other', 100)");
  expect([
    await copies(`${twin}; ${all}`),
    await copies(twin),
    await copies(twin),
    await copies(all),
    await copies(twin),
  ]).toEqual([1, 1, 1, 1, 1]);
});

test("a repair leaves sealed rows, though a new table has a hot chunk over them", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.seal();
  await world.alter("ADD site text");
  await world.pass();
  await world.late("('2024-03-01Z', 'late', 100)");
  await world.run("UPDATE lakets._chunk_metadata SET status = 'active' WHERE range_start = '2024-03-01Z'");
  await world.refresh();
  expect((await world.coldtier("verify metrics --repair --allow-removals")).code).toBe(0);
  expect(await world.values()).toEqual([...days(0, 4), 100]);
});

test("a seal follows its columns through every kind of migration", async () => {
  const world = await openTended({
    lake: ENGINES,
    settings: { prune: false },
    table: {
      columns:
        'time timestamptz NOT NULL, device text, value float8, level int DEFAULT 7, tags text DEFAULT \'{"b":1,"a":2}\'',
    },
  });
  await world.seal();
  await world.run(
    ["RENAME value TO reading", "ALTER level TYPE float8", "RENAME device TO unit"]
      .flatMap((each) => ["metrics", SHADOW].map((table) => `ALTER TABLE ${table} ${each}`))
      .join(";"),
  );
  expect(await world.pass()).toMatchObject({ deployment: "migrated", audited: 2 });
  await world.alter("DROP unit, ALTER tags DROP DEFAULT, ALTER tags TYPE jsonb USING tags::jsonb");
  expect(await world.pass()).toMatchObject({ deployment: "migrated", audited: 2 });
  expect([await world.values(sql`reading`), (await sealsOf(world)).map(({ basis }) => basis)]).toEqual([
    days(0, 4),
    ["clearance", "clearance"],
  ]);

  // It still covers the column that was renamed and then dropped.
  await world.inLake(sql`UPDATE ${world.archive} SET unit = 'x' WHERE reading = 0.1`);
  expect((await world.tryPass()).problems).toMatchObject([{ code: "SEAL_BROKEN" }]);
});

test("a rename that is mended after the fact leaves the sealed rows sealed", async () => {
  const world = await openTended();
  await world.seal();
  await world.run(
    "SELECT lakets.disable_sync('metrics'); ALTER TABLE metrics RENAME value TO reading; SELECT lakets.enable_sync('metrics')",
  );
  await world.pass();
  await world.pass();
  expect((await deployViews(world.project, { renamed: { value: "reading" } })).tables[0].problem).toBeUndefined();
  await world.pass();
  expect(await world.pass()).toMatchObject({ audited: 2 });
  expect(await world.values(sql`reading`)).toEqual(days(0, 4));
});

test("rows that no shadow holds are sealed as they stand, and marked so", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.retain(2);
  await world.run("SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics')");
  await world.pass();
  await world.pass();
  await world.retain(3);
  await world.pass();
  const seals = (await sealsOf(world)).map(({ from, rows, basis }) => [from.slice(0, 10), rows, basis]).sort();
  expect(seals).toEqual([
    ["2024-03-01", 48, "as they stood"],
    ["2024-03-02", 48, "shadow"],
  ]);
  expect((await readState(world.project, "metrics")).sealing?.ranges).toHaveLength(1);
});

test("a chunk that was dropped before its last changes arrived is sealed only after them", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.run("DELETE FROM metrics WHERE value = 0.1; INSERT INTO metrics VALUES ('2024-03-02Z', 'new', 100)");
  await world.retain(3, true);
  expect(await world.tryPass()).toMatchObject({ outcome: "waiting", sealed: 0, pruned: 0 });
  expect(await world.pass()).toMatchObject({ sealed: 2, pruned: 96 });
  expect(await world.values()).toEqual([...days(0, 4).slice(1), 100]);
});

test("a seal does not commit if a run has changed its range since its check", async () => {
  const world = await openTended({ settings: { gate: false, prune: false } });
  await world.deploy();
  await world.retain(3);
  const job = await world.job();
  let isDue = true;
  const { lakehouse } = intercepted(world.lake, async ({ text, run }) => {
    const rows = await run();
    if (isDue && text.includes("AS purged")) {
      isDue = false;
      await world.run(`INSERT INTO ${SHADOW} VALUES ('2024-03-01Z', 'new', 100)`);
      await job();
    }
    return rows;
  });
  expect((await maintain({ ...world.project, lakehouse: async () => lakehouse })).tables).toMatchObject([
    { sealed: 1, outcome: "waiting" },
  ]);
  await world.pass();
  expect((await sealsOf(world)).map(({ rows }) => rows).sort()).toEqual([48, 49]);
});

test("the time column of a sealed archive cannot change", async () => {
  const world = await openTended({
    table: { columns: "time timestamptz NOT NULL, device text, value float8, seen timestamptz" },
  });
  await world.seal();
  world.configure({ time: "seen" });
  expect((await deployViews(world.project)).tables[0].problem).toMatchObject({
    code: "SETTINGS_CHANGED",
    hint: expect.stringContaining("Remove any `time` under tables.metrics"),
  });
});

test("a partition that is only detached is not sealed", async () => {
  const world = await openTended();
  await world.pass();
  await world.run("ALTER TABLE metrics DETACH PARTITION metrics_20240301_000000");
  expect(await world.pass()).toMatchObject({ sealed: 0, pruned: 0 });
  await world.run("DROP TABLE metrics_20240301_000000");
  expect(await world.pass()).toMatchObject({ sealed: 1, pruned: 48 });
});

test("old passes are trimmed from the log, but for those that last audited a seal", async () => {
  const world = await openTended();
  await world.seal();
  await world.pass();
  const passes = async () =>
    (await world.inLake(sql`SELECT entry FROM ${world.log} WHERE outcome = 'maintained' ORDER BY entry`)).map(
      ({ entry }) => entry,
    );
  const audited = (await passes()).at(-1);
  await padLog(world.lake, 900, "maintained");
  await world.refresh();
  expect([(await passes()).length, (await passes())[0]]).toEqual([501, audited]);

  await padLog(world.lake, 2500);
  expect(await world.pass()).toMatchObject({ outcome: "ok", audited: 2 });
  expect(await world.values()).toEqual(days(0, 4));
});
