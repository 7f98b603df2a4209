// Branches and point-in-time restores, as copies of a database on the server.
import { expect, onTestFinished, test } from "vitest";
import { createFeed } from "../../../src/demo/feed.ts";
import { maintain, refresh } from "../../../src/index.ts";
import { paste } from "../../support/advice.ts";
import { type Database, openCopy, queryOn, rollBack } from "../../support/database.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";

async function copyOf(world: Tended) {
  const copy = await openCopy(world);
  onTestFinished(copy.close);
  return copy;
}

/** A feed that is created anew writes new histories, into the same schema. */
async function newFeed({ lakehouse, lake }: Tended, { admin, source }: Pick<Database, "admin" | "source">) {
  for (const table of ["streams", "tables"]) await queryOn(admin, `DELETE FROM wal2delta.${table}`);
  const feed = createFeed({ lakebase: admin, source, lakehouse, historySchema: lake.config.historySchema });
  await feed.flush();
  return feed;
}

test.for([
  ["is quiet", undefined, undefined],
  ["was written to after the branch was made", "before", undefined],
  ["is written to afterwards", "after", undefined],
  ["has had its sync restarted", undefined, "restart"],
])("a branch's history in the same schema is left alone while production %s", async ([, writes, restart]) => {
  const world = await openTended();
  await world.pass();
  const branch = await copyOf(world);
  const write = () =>
    world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'new', 100)").then(() => world.feed.flush());
  if (writes === "before") await write();
  if (restart) for (const line of ["sync disable", "sync enable"]) await world.coldtier(`${line} metrics`);
  await world.feed.flush();
  const feed = await newFeed(world, branch);
  if (writes === "after") await write();

  const expected = [...days(0, 4), ...(writes ? [100] : [])];
  await world.pass();
  await queryOn(branch.lakebase, "DELETE FROM metrics WHERE value < 48");
  await queryOn(branch.lakebase, "INSERT INTO metrics VALUES ('2024-03-04Z', 'dev', -1)");
  await feed.flush();
  expect((await world.pass()).deployment).toBe("unchanged");
  expect((await refresh(world.project)).tables[0].problem).toBeUndefined();
  expect([await world.values(), await world.viewed()]).toEqual([expected, expected]);
  expect(world.project.warnings().join()).toMatch(/_history_\d is not from this database's feed/);
});

test("the record that a branch inherits does not bind it, and production goes on", async () => {
  const world = await openTended();
  await world.seal();
  await world.pass();
  const branch = await copyOf(world);
  await newFeed(world, branch);
  const { config } = world.project;
  const lakehouse = { ...config.lakehouse, outputSchema: { ...config.lakehouse.outputSchema, schema: "dev" } };
  const dev = {
    ...world.project,
    config: { ...config, lakehouse, target: "dev" },
    lakebase: async () => branch.lakebase,
  };
  // The two chunks that production has pruned are in its archive alone.
  const problems = [{ code: "CHUNK_MISSING" }];
  expect((await maintain(dev)).tables[0]).toMatchObject({
    deployment: "created",
    cleared: 2,
    eventsRead: 96,
    problems,
  });
  await maintain(dev, { tables: ["metrics"], accept: true });
  expect((await maintain(dev)).tables[0].problems).toEqual([]);
  expect([(await world.pass()).outcome, await world.values()]).toEqual(["ok", days(0, 4)]);
});

test("production moves to the history of a feed that was created again", async () => {
  const world = await openTended();
  await world.pass();
  await newFeed(world, world);
  expect(await world.tryPass()).toMatchObject({ deployment: "migrated", problems: [] });
  expect(await world.values()).toEqual(days(0, 4));
});

const UPDATED = [...days(1, 4), ...days(0, 1).map((value) => value + 1000)];

test.for([
  { feed: "a new one", key: undefined },
  { feed: "a new one", key: ["time", "device"] },
  { feed: "the old one", key: undefined },
])("after a point-in-time restore under $feed, no update is doubled (key: $key)", async ({ feed: which, key }) => {
  const world = await openTended({ settings: { key, prune: which === "a new one" } });
  await world.pass();
  const backup = await copyOf(world);
  await world.seal();
  await world.pass();
  await rollBack(world, backup);
  const feed = which === "a new one" ? await newFeed(world, world) : world.feed;
  await world.run("UPDATE metrics SET value = value + 1000 WHERE time < '2024-03-02Z'");
  await feed.flush();

  for (const line of ["refresh", "deploy-views", "maintain", "doctor --wait 0s", "status --max-lag 2h", "verify"]) {
    const { code, output } = await paste(world.project, `coldtier ${line} --json`);
    expect([line, code, output.includes('"ROLLED_BACK"')], output).toEqual([line, 3, true]);
  }
  expect([await world.retain(5, true), await world.count(SHADOW), await world.values()]).toEqual([0, 192, days(0, 4)]);

  expect(await paste(world.project, "coldtier deploy-views metrics --adopt")).toMatchObject({
    code: 0,
    output: expect.stringContaining("2024-03-01 to 2024-03-03 are hot again"),
  });
  expect(await world.values()).toEqual(UPDATED);
  await world.makeDue(3);
  expect(await world.tryPass()).toMatchObject({ cleared: 4, problems: [] });
  await world.retain(3);
  expect(await world.tryPass()).toMatchObject({ sealed: 2, problems: [] });
  expect(await world.values()).toEqual(UPDATED);
});

test("if the job has doubled those rows already, the advice mends that", async () => {
  const world = await openTended({ settings: { prune: false } });
  await world.pass();
  const [backup, job] = [await copyOf(world), await world.job()];
  await world.seal();
  await rollBack(world, backup);
  await world.run("UPDATE metrics SET value = value + 1000 WHERE time < '2024-03-02Z'");
  await job();
  expect([await world.archived(), await world.objections()]).toEqual([240, ["ROLLED_BACK"]]);
  const { output } = await world.coldtier("deploy-views metrics --adopt");
  await world.paste(output, "resnapshot");
  await world.take((await world.verify()).problem?.hint);
  await world.pass();
  expect(await world.values()).toEqual(UPDATED);
});
