import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { enableSync, erase, type ReheatIntoOptions, refresh, reheat, reheatInto, restore } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { ENGINES } from "../../support/lake.ts";
import { DAILY_ROLLUP } from "../../support/synced.ts";
import { days, openTended, type Tended } from "../../support/tended.ts";

let copies = 0;

async function loaded(world: Tended, asked: Partial<ReheatIntoOptions> = {}) {
  const { into } = await reheatInto(world.project, { table: "metrics", into: `copy_${++copies}`, ...asked });
  return world.valuesIn(into);
}

/** A time after all that has been written so far has arrived, and before anything else does. */
async function moment({ feed }: Tended) {
  await feed.flush();
  await setTimeout(5);
  const now = new Date().toISOString();
  await setTimeout(5);
  return now;
}

test("any range goes into a new table of the source's types, and never into one that exists", async () => {
  const columns = "time timestamptz NOT NULL, device text, value float8, id uuid, tags jsonb, list int[], n numeric";
  const world = await openTended({ table: { columns } });
  await world.run(`
    UPDATE metrics SET id = gen_random_uuid(), tags = '{"a": [1, "b c"]}', list = '{1,NULL}', n = 1.50 WHERE value IN (24.1, 48.1);
    CREATE TABLE original AS TABLE metrics; CREATE SCHEMA "My Work"`);
  await world.feed.flush();
  await world.seal();
  await world.run(
    "INSERT INTO metrics VALUES ('2024-03-03 01:30Z', 'new', 100); INSERT INTO original SELECT * FROM metrics WHERE value = 100",
  );
  await world.feed.flush();

  const line = `reheat metrics --from 2024-03-02 --to 2024-03-04 --into '"My Work".copy'`;
  expect((await world.coldtier(`${line} --dry-run`)).output).toMatch(
    /"My Work".copy would have 96 rows of metrics \(~\d+ kB\)/,
  );
  expect(await world.coldtier(`${line} --max-rows 96`)).toMatchObject({
    code: 3,
    output: expect.stringContaining("has 97 rows"),
  });
  expect((await world.coldtier(`${line} --max-rows 97`)).code).toBe(0);
  const wanted = await world.rows("original WHERE time >= '2024-03-02Z' AND time < '2024-03-04Z'");
  expect(await world.rows('"My Work".copy')).toEqual(wanted);
  expect(await world.count(`"My Work".copy JOIN original USING (id, tags, list, n)`)).toBe(2);

  for (const into of ['"My Work".copy', "metrics", "ORIGINAL"])
    await expect(loaded(world, { into })).rejects.toMatchObject({ code: "TABLE_EXISTS" });
  for (const into of ["a; DROP TABLE original", "", "nowhere.copy", "lakets_cdf.copy", "a.b.c", "x".repeat(64)])
    await expect(loaded(world, { into }), into).rejects.toMatchObject({ code: "BAD_TABLE_NAME" });
  expect(await loaded(world, { to: "2024-03-01T02:00", match: { Device: ["d2", "it's"] } })).toEqual([0.2, 1.2]);
  await expect(loaded(world, { match: { id: ["acme"] } })).rejects.toMatchObject({ code: "BAD_MATCH" });
  for (const flags of ["--as-of 1h", "--into a --max-rows many", "--into a --as-of 2999-01-01"])
    expect((await world.coldtier(`reheat metrics --from 7d --to now ${flags}`)).code, flags).toBe(2);

  const lease = { table: "metrics", from: "2024-03-01", to: "2024-03-05" };
  await expect(reheat(world.project, { ...lease, maxRows: 95 })).rejects.toMatchObject({ code: "TOO_MANY_ROWS" });
  expect(await world.count("metrics")).toBe(97);
  expect((await reheat(world.project, { ...lease, maxRows: 96 })).rows).toBe(96);
});

test("a RollUp goes into a table too, and so does the archive of a table that is gone", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.run(DAILY_ROLLUP);
  await enableSync(world.project, { table: "rollup_daily" });
  await world.deploy();
  await reheatInto(world.project, { table: "rollup_daily", into: "daily" });
  expect([await world.count("daily"), await world.rows("daily")]).toEqual([8, await world.rows("_rollup_daily")]);

  await world.run("DROP TABLE metrics");
  expect(await loaded(world)).toEqual(days(0, 4));
});

test.for([{}, { key: ["time", "device"] }])(
  "--as-of has the rows of that time, through seals, prunes and a restore (key: $key)",
  async ({ key }) => {
    const world = await openTended({ settings: { key } });
    await world.deploy();
    const times = new Map([[await moment(world), days(0, 4)]]);
    async function change(statement: string, values: number[]) {
      await world.run(statement);
      times.set(await moment(world), values);
    }
    const blanked = [...Array(47).fill(-1), -1, ...days(1, 4)];
    await change("UPDATE metrics SET value = -1 WHERE time < '2024-03-02Z'", blanked);
    await world.refresh();
    // No refresh falls between these two, so the row that is sealed later is the one from before them.
    await change("UPDATE metrics SET value = -2 WHERE value = 24.1", [-2, ...blanked.filter((each) => each !== 24.1)]);
    await change("UPDATE metrics SET value = 24.1 WHERE value = -2", blanked);
    await world.seal();
    await change("DELETE FROM metrics WHERE value = 95.2", blanked.slice(0, -1));
    await world.refresh();
    await restore(world.project, { table: "metrics", from: "2024-03-01", to: "2024-03-02" });
    await world.refresh();
    await change("DELETE FROM metrics WHERE value = -1", days(1, 4).slice(0, -1));
    await world.run("INSERT INTO metrics VALUES ('2024-03-04 23:30Z', 'new', 100)");
    await world.feed.flush();

    for (const [asOf, values] of times) expect(await loaded(world, { asOf }), asOf).toEqual(values);
    // The restored rows are past their retention.
    await refresh(world.project, { removals: "allow" });
    await erase(world.project, { match: { device: ["d2"] } });
    const [first] = times.keys();
    await expect(loaded(world, { asOf: first })).rejects.toMatchObject({ code: "AS_OF_TOO_EARLY" });
    // The history has yet to hear of the erasure.
    await expect(loaded(world, { asOf: "now" })).rejects.toMatchObject({ code: "AS_OF_TOO_EARLY" });
    expect(await loaded(world, { asOf: await moment(world), to: "2024-03-02T02:00" })).toEqual([24.1, 25.1]);
  },
);

test("--as-of leaves out a transaction that had only partly arrived, and refuses a time before the history", async () => {
  const world = await openTended();
  await world.seal();
  const early = await moment(world);
  await world.alter("ADD site text");
  await world.pass();
  await world.run("UPDATE metrics SET value = -value WHERE value > 95");
  await world.feed.flush();
  await world.inLake(sql`UPDATE ${world.history} SET _timestamp = _timestamp + INTERVAL 1 HOUR WHERE value = -95.2`);
  expect(await loaded(world, { asOf: await moment(world) })).toEqual(days(0, 4));

  const error = await loaded(world, { asOf: early }).catch((thrown) => thrown);
  expect(error.code).toBe("AS_OF_TOO_EARLY");
  const [, earliest] = /The earliest time that it does is (\S+Z)\./.exec(error.message) ?? [];
  expect(await loaded(world, { asOf: earliest })).toEqual(days(0, 4));
});

test("a copy waits for a change of columns, as the archive lacks what was written since", async () => {
  const world = await openTended();
  await world.pass();
  await world.run("ALTER TABLE metrics ADD site text");
  await world.run("DELETE FROM metrics WHERE device = 'd2'");
  await expect(loaded(world)).rejects.toMatchObject({ code: "SHADOW_OUT_OF_STEP" });
  await world.pass();
  await world.feed.flush();
  await expect(loaded(world)).rejects.toMatchObject({ code: "HISTORY_CHANGED" });
  await world.pass();
  await world.feed.flush();
  expect(await loaded(world)).toEqual(await world.valuesIn("metrics"));
});

test("--as-of between a restart of sync and its backfill gives every row, or refuses once one has left", async () => {
  const world = await openTended({ lake: ENGINES });
  await world.pass();
  await world.run(`
    SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics');
    INSERT INTO metrics VALUES ('2024-03-04 23:30Z', 'd3', 100)`);
  await world.deploy();
  const asOf = new Date().toISOString();
  await world.run("SELECT pg_sleep(0.01)");
  for (let pass = 0; pass < 2; pass++) await world.pass();
  await reheatInto(world.project, { table: "metrics", into: "earlier", asOf });
  expect(await world.valuesIn("earlier")).toEqual([...days(0, 4), 100]);

  await world.run("DELETE FROM metrics WHERE value = 50.1");
  await world.pass();
  await expect(reheatInto(world.project, { table: "metrics", into: "later", asOf })).rejects.toMatchObject({
    code: "AS_OF_TOO_EARLY",
  });
});

test("a copy is made after the migration of a retype that has changed no value", async () => {
  const world = await openTended({
    table: { columns: "time timestamptz NOT NULL, device text, value float8, amount numeric(50, 1) DEFAULT 1.5" },
  });
  await world.pass();
  await world.alter("ALTER amount TYPE numeric(60, 1)");
  await world.deploy();
  expect(await loaded(world)).toEqual(days(0, 4));
});
