import { expect, test } from "vitest";
import { maintain } from "../../../src/maintain/maintain.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { intercepted } from "../../support/faults.ts";
import { DAILY_ROLLUP } from "../../support/synced.ts";
import { days, openTended, SHADOW } from "../../support/tended.ts";
import { refreshRollup } from "../../support/world.ts";

const FIRST = "metrics_20240301_000000";

test("nothing in LakeTS drops a chunk that is not cleared, nor one that is from above READ COMMITTED", async () => {
  const world = await openTended();
  await world.pass();
  await world.run("UPDATE metrics SET value = 0 WHERE value = 0.1");
  await world.feed.flush();
  expect([await world.retain(2), await world.retain(2, true), await world.dropChunks("2024-03-02")]).toEqual([0, 0, 0]);
  await expect(world.run("SELECT lakets.drop_chronotable('metrics')")).rejects.toThrow(
    "coldtier's gate holds the chunk",
  );
  expect(await world.count("metrics")).toBe(192);
  // Without a stamp, ordinary retention does not ask for the table's lock.
  expect(
    await world.count(`lakets._chunk_metadata WHERE chunk_name = 'public.${FIRST}' AND last_write_lsn IS NULL`),
  ).toBe(1);

  await world.pass();
  await world.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT lakets.execute_retention('metrics'); COMMIT");
  expect([await world.count("metrics"), await world.retain(2)]).toEqual([192, 1]);
});

const partition = (day: number) => `metrics_202403${String(day).padStart(2, "0")}_000000`;
const row = (day: number) => `VALUES ('2024-03-${day}Z', 'new', -1)`;
const unwatched = (day: number, write: string) =>
  `ALTER TABLE ${partition(day)} DISABLE TRIGGER USER; ${write}; ALTER TABLE ${partition(day)} ENABLE TRIGGER USER`;

/** Each goes to the chunk of the day that it is given. */
const WRITES: Record<string, (day: number) => string> = {
  "an insert": (day) => `INSERT INTO metrics ${row(day)}`,
  "a write to the partition itself": (day) => `DELETE FROM ${partition(day)} WHERE device = 'd1'`,
  "a row that is moved out": (day) => `UPDATE metrics SET time = '2024-03-20Z' WHERE value = ${day} AND device = 'd1'`,
  "a TRUNCATE": (day) => `TRUNCATE ${partition(day)}`,
  "another partition under its name": (day) => `
    DROP TABLE ${partition(day)};
    CREATE TABLE ${partition(day)} PARTITION OF metrics FOR VALUES FROM ('2024-03-${day}Z') TO ('2024-03-${day + 1}Z');
    INSERT INTO ${partition(day)} ${row(day)}`,
  "an insert with the partition's triggers off": (day) => unwatched(day, `INSERT INTO ${partition(day)} ${row(day)}`),
  "an update with them off": (day) => unwatched(day, `UPDATE ${partition(day)} SET value = -1 WHERE device = 'd1'`),
  "an insert into the table with them off": (day) => unwatched(day, `INSERT INTO metrics ${row(day)}`),
  // The last, since it leaves them off.
  "a write with the table's triggers off": (day) =>
    `ALTER TABLE metrics DISABLE TRIGGER USER; INSERT INTO ${partition(day)} ${row(day)}`,
};

test("a write by any route takes its chunk's clearance back, and no other's", async () => {
  const world = await openTended({
    table: { to: "2024-03-20" },
    fill: "INSERT INTO metrics SELECT date '2024-02-29' + day + time '12:00', 'd' || n, day FROM generate_series(1, 20) AS day, generate_series(1, 2) AS n",
  });
  await world.pass();
  for (const [index, [name, write]] of Object.entries(WRITES).entries()) {
    // Retention takes the untouched chunk before it, unless the gate has shut altogether.
    const day = 2 * index + 2;
    await world.run(write(day));
    await world.feed.flush();
    await world.retain(day + 1, true);
    const left = await world.count(`pg_class WHERE relname = '${partition(day)}'`);
    expect([left, await world.count(`metrics WHERE value = ${day - 1}`)], name).toEqual([1, 0]);
  }
});

test.for([
  ["a TRUNCATE of the table", "TRUNCATE metrics"],
  ["a rewrite of a column", `ALTER TABLE metrics ALTER value TYPE float8 USING value + 1`],
])("%s takes the clearance back", async ([, write]) => {
  const world = await openTended();
  await world.pass();
  await world.run(write);
  await world.feed.flush();
  expect(await world.retain(2, true)).toBe(0);
});

test("the next pass takes it back after a write under a disabled watch, or a loss in the archive", async () => {
  const world = await openTended();
  await world.pass();
  await world.run(
    `ALTER TABLE ${FIRST} DISABLE TRIGGER USER; DELETE FROM ${FIRST} WHERE value = 0.1; ALTER TABLE ${FIRST} ENABLE TRIGGER USER`,
  );
  await world.inLake(sql`DELETE FROM ${world.archive} WHERE value = 24.1`);
  await world.tryPass();
  expect(await world.retain(4, true)).toBe(1);
  expect(await world.count("metrics")).toBe(47 + 48 + 48);
});

test("a write during the check keeps the chunk shut", async () => {
  const world = await openTended();
  let write: string | undefined = `DELETE FROM ${FIRST} WHERE value = 0.1`;
  const { lakehouse } = intercepted(world.lake, async ({ text, run }) => {
    if (write && text.includes("is_claimed")) await world.run(write).then(() => (write = undefined));
    return run();
  });
  const [{ cleared, waiting }] = (await maintain({ ...world.project, lakehouse: async () => lakehouse })).tables;
  expect([cleared, waiting]).toEqual([3, [expect.stringContaining("written to during its check")]]);
  expect(await world.retain(2, true)).toBe(0);
});

test("a dirty bucket keeps its chunk shut until the RollUp is refreshed", async () => {
  const world = await openTended();
  await world.run(`${DAILY_ROLLUP}; ${refreshRollup("daily")}`);
  await world.run("DELETE FROM metrics WHERE value = 0.1");
  expect(await world.pass()).toMatchObject({
    cleared: 3,
    waiting: [expect.stringContaining("The RollUp daily has a dirty bucket")],
  });
  await world.run(refreshRollup("daily"));
  expect(await world.pass()).toMatchObject({ cleared: 1 });
});

test("it opens plain retention, which has no stamps of its own, and leaves other tables alone", async () => {
  const world = await openTended();
  await world.run(
    "SELECT lakets.remove_tiering_policy('metrics'); UPDATE lakets._chunk_metadata SET last_write_lsn = NULL",
  );
  await world.createTable({ name: "other", to: "2024-03-01" });
  await world.pass();
  expect([await world.retain(2), await world.dropChunks("2024-03-02", "other")]).toEqual([1, 1]);
});

test("`gate: false` leaves no trigger, and gives LakeTS' stamps back; silence installs it", async () => {
  const world = await openTended({ settings: { gate: false } });
  const catalog = async () => [
    await world.rows("(SELECT tgname, tgrelid FROM pg_trigger WHERE tgrelid::regclass::text !~ '^coldtier') AS t"),
    await world.rows("lakets._chunk_metadata"),
  ];
  await world.deploy();
  await world.run("UPDATE metrics SET value = 0 WHERE value = 0.1");
  const before = await catalog();
  world.configure({ gate: undefined });
  expect(await world.tryPass()).toMatchObject({ gate: "installed", cleared: 3 });
  expect(await world.tryPass()).toMatchObject({ gate: "kept" });
  world.configure({ gate: false });
  expect(await world.tryPass()).toMatchObject({ gate: "removed", problems: [] });
  expect(await catalog()).toEqual(before);
  expect([await world.count("coldtier.clearance"), await world.retain(2, true)]).toEqual([0, 1]);
});

test.for([true, false])(
  "a late partition goes back to retention, and its rows are sealed in turn (gate: %s)",
  async (gate) => {
    const world = await openTended({ settings: { gate } });
    await world.seal();
    await world.late("('2024-03-01 00:30Z', 'late', 100), ('2024-03-01 00:30Z', 'wrong', 101)");
    expect(await world.tryPass()).toMatchObject({ returned: 0, outcome: "waiting" });
    await world.feed.flush();
    await world.refresh();
    await world.run("DELETE FROM metrics WHERE device = 'wrong'");
    expect(await world.tryPass()).toMatchObject({ returned: 0, sealed: 0, pruned: 0, problems: [] });
    // It is past its retention, so its delete looks like a prune.
    expect(await world.objections()).toContain("REMOVALS");
    expect((await world.coldtier("refresh metrics --allow-removals")).code).toBe(0);
    expect(await world.pass()).toMatchObject({ returned: 1, sealed: 0, pruned: 0 });
    expect(await world.retain(3)).toBe(1);
    expect(await world.pass()).toMatchObject({ outcome: "ok", sealed: 1, pruned: 1 });
    await world.pass();
    expect([await world.values(), await world.count(SHADOW)]).toEqual([[...days(0, 4), 100], 96]);
  },
);
