import { expect, test } from "vitest";
import { createFeed } from "../../../src/demo/feed.ts";
import { deployViews, disableSync, enableSync, type Problem, reheat } from "../../../src/index.ts";
import { id, sql } from "../../../src/sql/fragment.ts";
import { commandsIn, paste, takeAdvice } from "../../support/advice.ts";
import { type Filled, openArchived, type SyncedOptions } from "../../support/synced.ts";
import { withTimeTravel } from "../../support/time-travel.ts";

const metrics = { table: "metrics" };

const alter = ({ run }: Filled, ...clauses: string[]) =>
  run(
    clauses
      .flatMap((clause) => ["metrics", "lakets_cdf._shadow_metrics"].map((table) => `ALTER TABLE ${table} ${clause}`))
      .join(";"),
  );

/** Two cold days that only the archive has, and two hot ones. `all` is what the table held. */
async function openShrunk(options: SyncedOptions = {}) {
  const world = await openArchived(options);
  const all = await world.rows("metrics");
  await world.dropChunks("2024-03-03");
  await disableSync(world.project, metrics);
  await enableSync(world.project, metrics);
  await world.deploy();
  world.project.notices.length = 0;
  return { ...world, all };
}

async function reheated(world: Filled, columns: string) {
  await reheat(world.project, { ...metrics, from: "2024-03-01", to: "2024-03-03" });
  return world.rows(`(SELECT ${columns} FROM metrics) AS chosen`);
}

const warningsOf = (world: Filled) => world.project.warnings().filter((text) => !text.includes("time travel"));

const inBothForms = async ({ inLake, archive }: Filled) =>
  (await inLake(sql`SELECT 1 FROM ${archive} WHERE tags <> tags__v1`)).length;

async function migrate(world: Filled) {
  await world.feed.flush();
  return (await deployViews(world.project)).tables[0];
}

test("Postgres' renames are followed: a swap, the old name added again, and one that the history has yet to show", async () => {
  const world = await openShrunk();
  await alter(world, "RENAME value TO x", "RENAME device TO value", "RENAME x TO device");
  await world.feed.flush();
  await alter(world, "RENAME device TO reading", "ADD device float8");
  expect((await migrate({ ...world, feed: { flush: async () => 0 } })).steps).toEqual(
    expect.arrayContaining(["rename device to value", "rename value to device"]),
  );
  expect((await migrate(world)).steps).toContain("rename device to reading");
  expect(warningsOf(world)).toEqual([]);
  expect(await reheated(world, "time, value, reading")).toEqual(world.all);
  expect(await world.count("metrics WHERE device IS NULL")).toBe(192);
});

test("a rename is followed across a deployment at which the feed was stopped", async () => {
  const world = await openShrunk();
  const { admin, source, lake } = world;
  const stopFeed = () =>
    admin.withConnection((it) => it.script("DELETE FROM wal2delta.streams; DELETE FROM wal2delta.tables"));
  const newFeed = () =>
    createFeed({ lakebase: admin, source, lakehouse: lake.lakehouse, historySchema: lake.config.historySchema });
  await stopFeed();
  await newFeed().flush();
  await stopFeed();
  await alter(world, "RENAME value TO reading");
  await deployViews(world.project, { tables: ["metrics"], adopt: true });
  expect((await migrate({ ...world, feed: newFeed() })).steps).toContain("rename value to reading");
  expect(await reheated(world, "time, device, reading")).toEqual(world.all);
});

test("a renamed time column is the same one, also in an archive that had recorded no feeder", async () => {
  const world = await openShrunk({ tables: { metrics: { time: "time", latestBy: ["device"] } } });
  await alter(world, "ADD seen timestamp");
  await world.feed.flush();
  await disableSync(world.project, { ...metrics, force: true });
  await enableSync(world.project, metrics);
  await world.feed.flush();
  const alone = { ...world.project, config: { ...world.project.config, lakebase: undefined } };
  await deployViews(alone, { tables: ["metrics"], adopt: true });

  await alter(world, "RENAME time TO at");
  await world.run("INSERT INTO metrics VALUES ('2024-03-04 00:30Z', 'd1', 0.1)");
  expect(await migrate(world)).toMatchObject({ rowsAdded: 1, rowsRemoved: 0 });
  await world.run("DELETE FROM metrics WHERE at >= '2024-03-04Z'");
  await world.refresh();
  expect(await world.archived()).toBe(144);
});

test("a column that Postgres dropped and added again is a new one, whatever fills it", async () => {
  const world = await openShrunk();
  await alter(world, "DROP device", "ADD device text DEFAULT md5(random()::text)");
  expect((await migrate(world)).steps).toContain(
    "add the column device STRING, and keep its old STRING values in device__v1",
  );
  expect([await world.archived(), warningsOf(world)]).toEqual([192, []]);
});

test.for([
  ["text", "jsonb", `'{"b": 1,  "a": 2}'`],
  ["numeric", "numeric(50, 3)", "1.5"],
])(
  "a few values that are respelled from %s to %s get a column of their own, in a migration that changes more",
  async ([from, to, value]) => {
    const world = await openShrunk({
      table: { columns: `time timestamptz NOT NULL, device text, value float8, tags ${from}` },
    });
    await world.run(`UPDATE metrics SET tags = ${value} WHERE value = 72.1`);
    await world.refresh();
    await alter(world, `ALTER tags TYPE ${to} USING tags::${to}`, "ADD site text");
    expect((await migrate(world)).problem).toBeUndefined();
    expect([await world.archived(), await inBothForms(world)]).toEqual([192, 1]);
  },
);

const TAGGED = {
  table: { columns: `time timestamptz NOT NULL, device text, value float8, tags text DEFAULT '{"a": 1}'` },
};
const RESPELL = ["ALTER tags DROP DEFAULT", "ALTER tags TYPE jsonb USING tags::jsonb"];

test("corrections that a respelled snapshot brings along do not get their column retired", async () => {
  const world = await openShrunk(TAGGED);
  await world.run("UPDATE metrics SET value = -value WHERE time >= '2024-03-04Z'");
  await alter(world, ...RESPELL);
  const second = await world.feed.flush().then(() => paste(world.project, "coldtier deploy-views metrics"));
  expect(second.output).toContain("48 archived rows in value.");
  await takeAdvice(world.project, second.output, "metrics", "--keep-both");
  expect(await world.archived()).toBe(192 + 48);
  // A rewritten chunk that has none of its earlier rows may as well have been truncated.
  const repair = await paste(
    world.project,
    String(commandsIn(second.output).find((line) => line.includes("--repair"))),
  );
  expect([repair.code, await world.archived()]).toEqual([3, 192 + 48]);
  expect((await paste(world.project, "coldtier verify metrics --repair --allow-removals")).code).toBe(0);
  expect(await world.inLake(sql`SELECT 1 FROM ${world.archive} WHERE value IS NOT NULL`)).toHaveLength(192);
});

test("a rewritten shadow waits for its snapshot", async () => {
  const world = await openArchived();
  await alter(world, "ALTER device TYPE varchar(9) USING device || ''");
  await world.feed.flush();
  const status = (value: string) =>
    world.admin.withConnection((admin) => admin.query("UPDATE wal2delta.tables SET status = $1", [value]));
  await status("SNAPSHOTTING");
  const [{ problem }] = (await deployViews(world.project)).tables;
  expect(problem?.code).toBe("SNAPSHOT_PENDING");
  await status("STREAMING");
  await takeAdvice(world.project, problem?.hint, "metrics");
  expect(await world.archived()).toBe(192);
});

/** Migrates across two snapshots, of which time travel reaches the first. */
async function overwrittenTwice(
  world: Filled,
  first: () => Promise<unknown>,
  second: () => Promise<unknown>,
  name: string,
) {
  await first();
  await world.feed.flush();
  const delta = await withTimeTravel(world.lakehouse);
  await world.inLake(sql`CREATE TABLE lake.past.first AS FROM lake.cdf.${id(name)}`);
  await second();
  await world.feed.flush();
  await world.inLake(sql`CREATE TABLE lake.past.second AS FROM lake.cdf.${id(name)}`);
  for (const version of ["first", "second"]) await delta.commit(name, `FROM lake.past.${version}`, true);
  world.project.lakehouse = async () => delta.lakehouse;
  return (await migrate(world)).problem;
}

test("one row that a new shadow respells is not doubled, though the archive never read that shadow", async () => {
  const world = await openArchived({
    table: { columns: "time timestamptz NOT NULL, device text, value float8, tags text" },
  });
  await world.run(`UPDATE metrics SET tags = '{"a": 1}' WHERE value = 72.1`);
  await world.refresh();
  const restart = () => disableSync(world.project, metrics).then(() => enableSync(world.project, metrics));
  const problem = await overwrittenTwice(
    world,
    restart,
    () => alter(world, ...RESPELL),
    "lb__shadow_metrics_history_1",
  );
  expect([problem, await world.archived(), await inBothForms(world)]).toEqual([undefined, 192, 1]);
});

test.for([
  ["is still arriving", "SNAPSHOT_PENDING"],
  ["was overwritten", "SNAPSHOT_DIFFERS"],
])("the first few rows of a respelled snapshot that %s are not taken for corrections", async ([fate, code]) => {
  const world = await openArchived(TAGGED);
  const history = sql`lake.cdf.lb__shadow_metrics_history_1`;
  await disableSync(world.project, metrics);
  await world.run(`UPDATE metrics SET tags = tags || ' '`);
  await enableSync(world.project, metrics);
  const cutShort = async () => {
    await world.feed.flush();
    await world.inLake(sql`DELETE FROM ${history} WHERE value > 1.5`);
  };
  let problem: Problem | undefined;
  if (fate === "was overwritten") {
    const add = () => alter(world, "ADD site text");
    problem = await overwrittenTwice(world, cutShort, add, "lb__shadow_metrics_history_1");
  } else {
    await cutShort();
    await world.admin.withConnection((admin) => admin.query("UPDATE wal2delta.tables SET status = 'SNAPSHOTTING'"));
    [{ problem }] = (await deployViews(world.project)).tables;
  }
  expect([problem?.code, await world.archived()]).toEqual([code, 192]);
  // This feed never finishes its snapshot.
  await paste(world.project, commandsIn(problem?.hint)[0].replace("--wait 10m", "--wait 1s"));
  expect(await world.archived()).toBe(192);
});

test("--keep-both answers the stop that was shown, and lets no later snapshot double the archive", async () => {
  const world = await openArchived(TAGGED);
  await world.run("UPDATE metrics SET value = -value WHERE value = 72.1");
  const [add, respell] = [() => alter(world, "ADD site text"), () => alter(world, ...RESPELL)];
  const problem = await overwrittenTwice(world, add, respell, "lb__shadow_metrics_history");
  expect(problem?.message).toContain("1 archived row in value.");
  const next = await paste(
    world.project,
    String(commandsIn(problem?.hint).find((line) => line.includes("--keep-both"))),
  );
  expect([next.code, await world.archived(), await inBothForms(world)]).toEqual([0, 193, 192]);
});

test("a day that changed while sync was off only warns, and the advice leaves its new form", async () => {
  const world = await openArchived();
  await disableSync(world.project, metrics);
  await world.run("UPDATE metrics SET value = -value WHERE time >= '2024-03-04Z'");
  await enableSync(world.project, metrics);
  await world.deploy();
  const warning = world.project.warnings().find((text) => text.includes("48 archived rows in value."));
  await takeAdvice(world.project, warning, "metrics");
  expect(await world.archived()).toBe(192);
});

test("a rename is followed into the history of a feed that was created again, past a dropped column", async () => {
  const world = await openShrunk();
  await alter(world, "DROP device", "RENAME value TO reading");
  await world.feed.flush();
  await world.inLake(sql`ALTER TABLE lake.cdf.lb__shadow_metrics_history_1 RENAME TO lb__shadow_metrics_history_2`);
  expect((await deployViews(world.project)).tables[0].steps).toContain("rename value to reading");
  expect(await world.archived()).toBe(192);
});
