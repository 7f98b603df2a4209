import { expect, test } from "vitest";
import { deployViews, refresh } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { commandsIn, takeAdvice } from "../../support/advice.ts";
import { ENGINES } from "../../support/lake.ts";
import { type Filled, openArchived, openFilled, type SyncedOptions } from "../../support/synced.ts";

// The table has 48 rows on each of four days. Their values are hour + 0.1 and hour + 0.2, and the first two days are cold.
const SHADOW = "lakets_cdf._shadow_metrics";
const PRUNE = `DELETE FROM ${SHADOW} WHERE time < '2024-03-03Z'`;

async function openCold(options: SyncedOptions = {}) {
  const world = await openArchived(options);
  await world.dropChunks("2024-03-03");
  world.project.config.target = "prod";
  return world;
}

async function run(world: Filled, options = {}) {
  await world.feed.flush();
  return (await refresh(world.project, { tables: ["metrics"], ...options })).tables[0];
}

/** The archive's values that are not those of the table as it was filled, and the values that it lacks. */
async function changes(world: Filled) {
  const added = (await world.inLake(sql`SELECT value FROM ${world.archive}`)).map(({ value }) => Number(value));
  const filled = Array.from({ length: 96 }, (_, hour) => [`${hour}.1`, `${hour}.2`].map(Number)).flat();
  const lost = filled.filter((value) => !added.includes(value) || !added.splice(added.indexOf(value), 1));
  return { added: added.sort((a, b) => a - b), lost };
}
const NONE = { added: [], lost: [] };

test("a prune under max_removed is kept, and a dry run only says so", async () => {
  const world = await openCold();
  await world.run(PRUNE);
  expect(await run(world, { removals: "keep", dryRun: true })).toMatchObject({ outcome: "planned", eventsRead: 96 });
  expect(world.project.warnings()).toEqual([expect.stringContaining("removes 96 rows. They stay")]);
  expect(await run(world, { removals: "keep" })).toMatchObject({ outcome: "done", rowsRemoved: 0 });
  await run(world, { full: true });
  expect(await changes(world)).toEqual(NONE);
});

test("the guard's advice keeps pruned rows, hot ones too, and no real delete or update", async () => {
  const world = await openCold({ lake: ENGINES, tables: { metrics: { maxRemoved: 10 } } });
  await world.run(`
    ${PRUNE} OR value = 60.1;
    DELETE FROM metrics WHERE value = 70.1;
    UPDATE metrics SET value = 1000 WHERE value = 71.1`);
  await world.run("DELETE FROM metrics WHERE value = 80.1");
  await world.run("UPDATE metrics SET value = 2000 WHERE value = 81.1");
  const { problem } = await run(world);
  expect(problem?.code).toBe("REMOVALS");
  expect(await takeAdvice(world.project, problem?.hint, "metrics")).toMatch(/removes 97 rows.*\n.*Not kept: 3 rows/);
  expect(await changes(world)).toEqual({ added: [1000, 2000], lost: [70.1, 71.1, 80.1, 81.1] });
});

test("a prune is kept though its transaction inserts more than it deletes, and of twins only the pruned one", async () => {
  const world = await openCold();
  await world.run("INSERT INTO metrics SELECT * FROM metrics WHERE value = 60.1");
  await run(world);
  const oneTwin = "(SELECT ctid FROM %s WHERE value = 60.1 LIMIT 1)";
  await world.run(`
    DELETE FROM ${SHADOW} WHERE value = 0.1 OR ctid = ${oneTwin.replace("%s", SHADOW)};
    DELETE FROM metrics WHERE value = 60.1 AND ctid = ${oneTwin.replace("%s", "metrics")};
    INSERT INTO metrics SELECT '2024-03-04Z', 'new', generate_series(1001, 1004)`);
  await run(world, { removals: "keep" });
  expect(await changes(world)).toEqual({ added: [1001, 1002, 1003, 1004], lost: [] });
});

test("rows that the table itself lost while hot are not offered for keeping, and still meet the guard", async () => {
  const world = await openCold({ tables: { metrics: { maxRemoved: 10 } } });
  await world.run("DELETE FROM metrics WHERE value > 90");
  expect(commandsIn((await run(world)).problem?.hint)).toEqual([
    "coldtier refresh metrics --keep-removed --allow-removals --target prod",
  ]);
  await world.run(PRUNE);
  const { problem } = await run(world, { removals: "keep" });
  expect(problem?.message).toContain("removes 12 row");
  expect(await changes(world)).toEqual(NONE);
  await takeAdvice(world.project, problem?.hint, "metrics");
  expect(await world.archived()).toBe(180);
});

test("another database's word removes nothing", async () => {
  const world = await openCold();
  await world.run("DELETE FROM metrics WHERE value = 80.1");
  world.project.config.lakebase = { url: "postgres://a-branch" };
  await run(world, { removals: "keep" });
  expect(world.project.warnings()[0]).toContain("fed by another database");
  expect(await changes(world)).toEqual(NONE);
});

test("retention stops a delete in a dropped chunk, and a deployment lets one pass in a chunk that is still hot", async () => {
  const world = await openCold({ tables: { metrics: { retentionSeconds: 86_400 } } });
  await world.run("DELETE FROM metrics WHERE value = 80.1");
  expect((await run(world)).problem?.code).toBe("REMOVALS");
  expect((await deployViews(world.project)).tables[0]).toMatchObject({ outcome: "unchanged", rowsRemoved: 1 });
  await world.run(`DELETE FROM ${SHADOW} WHERE value = 47.2`);
  expect((await run(world)).problem?.message).toMatch(/1 row.*older than retention/);
});

test.for([
  ["in silence", {}, undefined],
  ["by --allow-removals", { maxRemoved: 10 }, "allow"],
] as const)(
  "a prune that was applied %s is recovered, and later deletes stay deleted",
  async ([, metrics, removals]) => {
    const world = await openCold({ tables: { metrics } });
    await world.run("DELETE FROM metrics WHERE value = 50.1");
    await run(world);
    await world.dropChunks("2024-03-04");
    await world.run(PRUNE);
    expect(await run(world, { removals })).toMatchObject({ rowsRemoved: 96 });
    if (!removals) await run(world, { removals: "keep" });
    const advice = world.project.warnings().at(-1);
    await world.run("DELETE FROM metrics WHERE value = 80.1");
    await world.feed.flush();

    await takeAdvice(world.project, advice, "metrics", "--recover");
    expect(await takeAdvice(world.project, advice, "metrics", "--recover")).toContain("no removed row left");
    expect(await changes(world)).toEqual({ added: [], lost: [50.1, 80.1] });
    expect((await run(world, { recover: 1 })).problem?.code).toBe("NOTHING_TO_RECOVER");
    await expect(refresh(world.project, { recover: 1 })).rejects.toMatchObject({ kind: "usage" });
  },
);

test.for([undefined, "keep"] as const)(
  "a prune from before the first deployment is not lost (%s)",
  async (removals) => {
    const world = await openFilled({ tables: { metrics: { maxRemoved: 10 } } });
    await world.feed.flush();
    await world.dropChunks("2024-03-03");
    await world.run(PRUNE);
    await world.run("DELETE FROM metrics WHERE value = 80.1");
    await world.feed.flush();
    await deployViews(world.project, { removals });
    if (!removals) await takeAdvice(world.project, world.project.warnings().at(-1), "metrics");
    expect(await changes(world)).toEqual({ added: [], lost: [80.1] });
  },
);
