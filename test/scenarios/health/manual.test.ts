import { expect, test } from "vitest";
import { disableSync, enableSync, reheat, restore } from "../../../src/index.ts";
import { paste } from "../../support/advice.ts";
import { createOldMetrics, follow, manual } from "../../support/manual.ts";
import { type Filled, openArchived, unmirrored } from "../../support/synced.ts";
import { withLiveFeed } from "../../support/world.ts";

const HEADINGS = [...manual("operations").matchAll(/^## (.*)/gm)].map(([, heading]) => heading);
const metrics = { table: "metrics" };

const coldtier = (world: Filled, line: string) => paste(withLiveFeed(world.project, world.feed), line);

async function restart(world: Filled) {
  await disableSync(world.project, metrics);
  await enableSync(world.project, metrics);
}

/** By heading: what must be possible afterwards. */
const AFTERWARDS: Record<string, (world: Filled) => Promise<void>> = {
  async "Renaming a ChronoTable"(world) {
    await reheat(world.project, { ...metrics, from: "2024-03-01", to: "2024-03-02" });
    await restore(world.project, { ...metrics, from: "2024-03-02", to: "2024-03-03" });
    await world.run("DELETE FROM readings WHERE value IN (24.1, 95.1) AND time >= '2024-03-02Z'");
    await world.refresh();
    expect([await world.count("readings"), await world.archived(), (await world.verify()).outcome]).toEqual([
      190,
      190,
      "ok",
    ]);
  },
  async "Importing data from before LakeTS"(world) {
    const { chunks } = await world.verify({ to: "2024-01-01", strict: true });
    expect(chunks.map(({ seal, archiveRows }) => [seal, archiveRows])).toEqual([["whole", 96]]);
    await restart(world);
    await world.deploy();
    expect((await restore(world.project, { ...metrics, from: "2023-01-01", to: "2024-01-01" })).rows).toBe(96);
    await world.refresh();
    expect([await world.archived(), (await world.verify()).outcome]).toEqual([288, "ok"]);
  },
};

/** By heading: what happens before the manual is opened, and how many rows the archive must have afterwards. */
const OPERATIONS: Record<string, [(world: Filled) => Promise<unknown>, number]> = {
  "Changing a column": [async () => {}, 192],
  // The recipe is for coldtier's own mirror, which this installs.
  "Renaming a ChronoTable": [(world) => enableSync(world.project, metrics), 192],
  "Importing data from before LakeTS": [createOldMetrics, 288],
  "After a restarted sync": [
    (world) =>
      world.run(
        "SELECT lakets.disable_sync('metrics'); DELETE FROM metrics WHERE value = 72.1; SELECT lakets.enable_sync('metrics')",
      ),
    191,
  ],
  "After a stalled feed": [
    (world) => world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'late', 1)").then(() => world.feed.flush()),
    193,
  ],
  "A wrong history": [
    async (world) => {
      await restart(world);
      await world.feed.flush({ reuseHistory: true });
      world.project.config.tables = new Map([["metrics", { maxRemoved: 96 }]]);
    },
    192,
  ],
};

test.for(HEADINGS)("operations: %s", async (heading) => {
  const [before, archived] = OPERATIONS[heading];
  const world = await openArchived({ tables: { metrics: { maxRemoved: 10 } } });
  await world.dropChunks("2024-03-03");
  await before(world);
  await follow(world, (line) => coldtier(world, line), manual("operations", heading));
  expect(await world.archived()).toBe(archived);
  await AFTERWARDS[heading]?.(world);
});

test("the checks exit 3 on what they find, and print it", async () => {
  const world = await openArchived();
  await world.run(unmirrored(String.raw`INSERT INTO metrics VALUES ('2024-03-02Z', E'\033[2J', NULL)`));
  expect(await coldtier(world, "coldtier verify")).toEqual({
    code: 3,
    output: expect.stringContaining(String.raw`- time=2024-03-02 00:00:00+00, device="\u001b[2J", value=NULL`),
  });
  expect(await coldtier(world, "coldtier doctor")).toEqual({
    code: 3,
    output: expect.stringMatching(/^error UNMIRRORED_ROWS metrics: .*\n.*\n.*\n +coldtier sync backfill metrics\n/),
  });

  world.project = { ...world.project, lakehouse: () => Promise.reject(new Error("It is down.")) };
  expect([
    (await coldtier(world, "coldtier status")).code,
    (await coldtier(world, "coldtier status --max-lag 1h")).code,
  ]).toEqual([0, 1]);
});
