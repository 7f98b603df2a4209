import { expect, test } from "vitest";
import { deployViews, resnapshot } from "../../../src/index.ts";
import { openMirrored } from "../../support/mirrored.ts";
import { DAILY_ROLLUP } from "../../support/synced.ts";
import { SHADOW } from "../../support/tended.ts";
import { withLiveFeed } from "../../support/world.ts";

const COLUMNS = "time timestamptz NOT NULL, device varchar(5) NOT NULL, note text, value float8";
const FILL = `
  INSERT INTO metrics SELECT timestamptz '2024-03-01Z' + hour * interval '1 hour', 'd' || device, 'n' || hour, hour + device / 10.0
  FROM generate_series(0, 95, 4) AS hour, generate_series(1, 2) AS device`;
const LIVE = "time >= '2024-03-02Z'";

/** 48 rows, of which the first day's 12 are cold, and still in the shadow. */
async function open() {
  const world = await openMirrored({ table: { columns: COLUMNS }, fill: FILL });
  expect(await world.retain(2)).toBe(1);
  return world;
}

/** One row more, one corrected twice, one gone, and one that comes and goes. */
const writes = (row: string, column: string, [first, second]: string[], time = "time") => `
  INSERT INTO metrics VALUES ('2024-03-04 01:00Z', ${row}), ('2024-03-04 02:00Z', ${row});
  UPDATE metrics SET ${column} = ${first} WHERE ${time} = '2024-03-03Z';
  UPDATE metrics SET ${column} = ${second} WHERE ${time} = '2024-03-03Z';
  DELETE FROM metrics WHERE ${time} IN ('2024-03-04 02:00Z', '2024-03-02Z')`;

const ALTERATIONS = {
  "a new column": ["ADD site text DEFAULT 'here'", writes("'d3', 'n', 1, 'there'", "site", ["'a'", "NULL"])],
  "one with a volatile default": ["ADD id uuid DEFAULT gen_random_uuid()", writes("'d3', 'n', 1", "value", ["1", "2"])],
  "one of json": ["ADD body json DEFAULT '{ }'", writes("'d3', 'n', 1, '[1,  2]'", "body", ["'1'", "'{\"a\": 1}'"])],
  "a dropped middle column": ["DROP note", writes("'d3', 1", "value", ["1", "'NaN'"])],
  "a renamed one": ["RENAME value TO reading", writes("'d3', 'n', 1", "reading", ["1", "2"])],
  "a longer text": ["ALTER device TYPE varchar(20)", writes("'a long name', 'n', 1", "value", ["1", "2"])],
  "no more NOT NULL": ["ALTER device DROP NOT NULL", writes("NULL, 'n', 1", "value", ["1", "2"])],
  "another type": ["ALTER value TYPE numeric(10,2)", writes("'d3', 'n', 1", "value", ["1", "2.25"])],
  "new values of the same type": [
    "ALTER value TYPE float8 USING value * 10",
    writes("'d3', 'n', 1", "note", ["1", "2"]),
  ],
  "two, with writes between": [
    "ADD a int; INSERT INTO metrics VALUES ('2024-03-04 02:00Z', 'd4', 'n', 1, 7); ALTER TABLE metrics DROP note, ADD b int DEFAULT 5",
    writes("'d3', 1, 2, 3", "a", ["1", "2"]),
  ],
};

test.for(Object.entries(ALTERATIONS))("%s, in the table alone, fails no write", async ([, [change, written]]) => {
  const world = await open();
  const before = await world.rows(SHADOW);
  await world.run(`ALTER TABLE metrics ${change}`);
  await world.run(written);
  expect(await world.rows(SHADOW)).toEqual(before);
  expect((await world.findings()).map(({ code }) => code)).toContain("SHADOW_OUT_OF_STEP");

  await world.settle();
  await world.expectExact("metrics", LIVE);
  expect([await world.archived(), await world.queued()]).toEqual([48 + 1 - 2, 0]);
  await world.run("DELETE FROM metrics WHERE time > '2024-03-03 23:00Z'");
  expect([await world.rows(`${SHADOW} WHERE ${LIVE}`), await world.queued()]).toEqual([await world.rows("metrics"), 0]);
});

test("a renamed time column fails no write under LakeTS' stamps, and swapped names keep their values", async () => {
  const world = await open();
  await world.run(`
    ALTER TABLE metrics RENAME time TO at;
    ALTER TABLE metrics RENAME note TO spare; ALTER TABLE metrics RENAME device TO note; ALTER TABLE metrics RENAME spare TO device`);
  await world.run(writes("'d3', 'n', 1", "value", ["1", "2"], "at"));
  await world.settle();
  await world.expectExact("metrics", LIVE.replace("time", "at"));
  expect(await world.shown("note || device", "value < 1")).toEqual(["d1n0", "d2n0"]);
});

test.for(["coldtier", "lakets"])("a dropped column's values never show in a new one (%s)", async (mirror) => {
  const world = await open();
  if (mirror === "lakets") await world.run("DELETE FROM coldtier.alignment");
  await world.run("ALTER TABLE metrics DROP value, ADD price float8");
  await world.run("UPDATE metrics SET price = 9 WHERE time = '2024-03-03Z'");
  await world.settle();
  await world.expectExact("metrics", LIVE);
  expect(await world.shown("price", "price IS NOT NULL")).toEqual(["9.0", "9.0"]);
  expect((await world.values()).filter((value) => value > 0 && value < 24)).toHaveLength(12);
});

test("rows that only the shadow has are cast, unless the table's values were made in another way", async () => {
  const world = await open();
  await world.run("ALTER TABLE metrics ALTER value TYPE bigint USING value * 100, ALTER note TYPE varchar(9)");
  await world.run("SELECT coldtier.align('metrics')");
  expect(await world.rows(`${SHADOW} WHERE time = '2024-03-01Z' OR time = '2024-03-02Z'`)).toEqual([
    '("2024-03-01 00:00:00+00",d1,n0,)',
    '("2024-03-01 00:00:00+00",d2,n0,)',
    '("2024-03-02 00:00:00+00",d1,n24,2410)',
    '("2024-03-02 00:00:00+00",d2,n24,2420)',
  ]);
});

test("align ends a migration, and altering both tables needs nothing", async () => {
  const world = await open();
  await world.run(`
    ALTER TABLE metrics ADD site text DEFAULT 'here'; UPDATE metrics SET site = device WHERE value > 90;
    SELECT coldtier.align('metrics'); INSERT INTO metrics VALUES ('2024-03-04 01:00Z', 'd3', 'n', 1, 'new')`);
  expect(await world.rows(`${SHADOW} WHERE ${LIVE}`)).toEqual(await world.rows("metrics"));
  expect(await world.count(`${SHADOW} WHERE NOT ${LIVE} AND site = 'here'`)).toBe(12);

  for (const change of ["DROP note", "RENAME site TO place", "ALTER value TYPE numeric", "ADD more int DEFAULT 1"]) {
    await world.alter(change);
    await world.run("UPDATE metrics SET value = value + 1 WHERE value > 80");
    expect(await world.rows(`${SHADOW} WHERE ${LIVE}`)).toEqual(await world.rows("metrics"));
  }
  await world.run("ALTER TABLE metrics ALTER more SET DEFAULT 2; DELETE FROM metrics WHERE value > 80");
  expect([await world.rows(`${SHADOW} WHERE ${LIVE}`), await world.queued()]).toEqual([await world.rows("metrics"), 0]);
  await expect(world.run("SELECT coldtier.align('other')")).rejects.toThrow("No synced table is called other.");
});

test("a correction that a new snapshot overtakes leaves no old form in the archive", async () => {
  const world = await open();
  await world.run("UPDATE metrics SET value = 1000 WHERE value = 48.1; DELETE FROM metrics WHERE value = 48.2");
  await world.alter("ADD site text");
  expect((await world.pass()).outdated).toBe(2);
  await world.expectExact("metrics", LIVE);
  expect(await world.archived()).toBe(47);
});

test("the shadow keeps its columns until the feed has delivered its deletes", async () => {
  const world = await open();
  await world.run("DELETE FROM metrics WHERE value = 48.2");
  await world.run("ALTER TABLE metrics ADD site text; DELETE FROM metrics WHERE value = 48.1");
  expect((await world.tryPass()).outcome).toBe("waiting");
  expect(await world.coldtier("deploy-views metrics")).toMatchObject({
    code: 0,
    output: expect.stringContaining("yet to follow"),
  });
  expect((await world.coldtier("deploy-views metrics --wait 0s")).code).toBe(3);
  expect(await world.count(`pg_attribute WHERE attname = 'site' AND attrelid = '${SHADOW}'::regclass`)).toBe(0);

  await world.feed.flush();
  const { tables } = await deployViews(withLiveFeed(world.project, world.feed), { wait: "1m" });
  expect([tables[0].outcome, await world.queued()]).toEqual(["migrated", 0]);
  expect(await world.pass()).toMatchObject({ outdated: 0, eventsRead: 1 });
  expect(await world.archived()).toBe(46);
});

test("a renamed table is mirrored, and a pass tells LakeTS its name", async () => {
  const world = await open();
  await world.run("ALTER TABLE metrics RENAME TO readings; UPDATE readings SET value = 1000 WHERE value = 48.1");
  expect(await world.findings()).toContainEqual(
    expect.objectContaining({ code: "TABLE_RENAMED", severity: "warning" }),
  );
  await world.settle();
  await world.expectExact("readings", LIVE);
  expect(await world.query("SELECT table_name FROM lakets._chronotable_registry")).toEqual([
    { table_name: "readings" },
  ]);
});

test("a chunk with partitions of its own, in another order of columns or another schema, is mirrored, and so is a RollUp", async () => {
  const world = await open();
  await world.run(`
    CREATE TABLE parts PARTITION OF metrics FOR VALUES FROM ('2024-03-05Z') TO ('2024-03-06Z') PARTITION BY LIST (device);
    CREATE SCHEMA away; CREATE TABLE away.part (value float8, note text, device varchar(5) NOT NULL, time timestamptz NOT NULL);
    ALTER TABLE parts ATTACH PARTITION away.part DEFAULT;
    INSERT INTO metrics VALUES ('2024-03-05Z', 'd1', 'n', 1), ('2024-03-05Z', 'd2', 'n', 2);
    UPDATE metrics SET value = 3 WHERE time = '2024-03-05Z' AND device = 'd2'`);
  expect(await world.rows(`${SHADOW} WHERE ${LIVE}`)).toEqual(await world.rows("metrics"));
  expect((await world.findings()).map(({ code }) => code)).not.toContain("NOT_MIRRORING");

  await world.run(DAILY_ROLLUP);
  await world.coldtier("sync enable rollup_daily");
  await world.run("UPDATE _rollup_daily SET n = 1; ALTER TABLE _rollup_daily ADD mark float8 DEFAULT random()");
  await world.run("DELETE FROM _rollup_daily WHERE device = 'd1'; SELECT coldtier.align('rollup_daily')");
  expect(await world.rows("lakets_cdf._shadow_rollup_daily")).toEqual(await world.rows("_rollup_daily"));
});

test("a new snapshot leaves the table's columns alone", async () => {
  const world = await open();
  const columns = () => world.count("pg_attribute WHERE attrelid = 'metrics'::regclass");
  const before = await columns();
  await expect(resnapshot(world.project, { table: "metrics", wait: "0s" })).rejects.toThrow("has yet to write");
  await world.run("UPDATE metrics SET value = 1000 WHERE value = 48.1");
  await resnapshot(withLiveFeed(world.project, world.feed), { table: "metrics" });
  await world.settle();
  await world.expectExact("metrics", LIVE);
  expect([await columns(), await world.archived()]).toEqual([before, 48]);
});

test("a queued correction of a renamed column waits for the snapshot, though another column was rewritten", async () => {
  const world = await openMirrored();
  await world.run("ALTER TABLE metrics ALTER device TYPE varchar(20); ALTER TABLE metrics RENAME value TO reading");
  await world.run("UPDATE metrics SET reading = -1 WHERE reading = 1.1");
  await world.pass();
  expect([await world.count(`${SHADOW} WHERE reading = 1.1`), await world.queued()]).toEqual([1, 2]);
  await world.run("SELECT coldtier.align('metrics')");
  await world.expectMirrored(192);
});
