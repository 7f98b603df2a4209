import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { disableSync, enableSync, reheat, restore } from "../../../src/index.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { paste } from "../../support/advice.ts";
import { type Filled, openArchived, openFilled, unmirrored } from "../../support/synced.ts";
import { withLiveFeed } from "../../support/world.ts";

/** These need a workspace, and have tests of their own. */
const ELSEWHERE = /^coldtier (init|deploy-jobs|maintain --remote)$/;

const page = (name: string) => readFileSync(new URL(`../../../docs/${name}.md`, import.meta.url), "utf8");
const SECTIONS = new Map(
  page("operations")
    .split(/^## /m)
    .slice(1)
    .map((text) => [text.split("\n")[0], text]),
);
const metrics = { table: "metrics" };

const coldtier = (world: Filled, line: string) => paste(withLiveFeed(world.project, world.feed), line);

/** Runs each example in turn, with the feed delivering after each. Every command must succeed. */
async function follow(world: Filled, text = "") {
  const blocks = [...text.matchAll(/^```(sh|sql)\n(.*?)^```/gms)];
  expect(blocks).not.toEqual([]);
  for (const [, language, block] of blocks) {
    for (const example of language === "sh" ? block.trim().split("\n") : [block]) {
      if (example.startsWith("-- In Postgres")) await world.run(example);
      else if (example.startsWith("-- In Databricks")) {
        const statement = example.replaceAll(
          "main.cold",
          qualified(world.lake.config.outputSchema).render(world.lakehouse.dialect),
        );
        await world.inLake(sql(Object.assign([statement], { raw: [statement] })));
      } else if (!ELSEWHERE.test(example)) {
        const { code, output } = await coldtier(world, example);
        expect(code, `${example}\n${output}`).toBe(0);
      }
      await world.feed.flush();
    }
  }
}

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
  "Renaming a ChronoTable": [async () => {}, 192],
  "Importing data from before LakeTS": [
    (world) =>
      world.inLake(sql`
        CREATE TABLE ${qualified({ ...world.lake.config.outputSchema, name: "old_metrics" })} AS
        SELECT time, device, value FROM ${world.archive} WHERE value = 95.1
        UNION ALL SELECT time - INTERVAL 400 DAY, device, -value FROM ${world.archive} WHERE value < 48`),
    288,
  ],
  "After a restarted sync": [
    (world) =>
      world.run(
        "SELECT lakets.disable_sync('metrics'); DELETE FROM metrics WHERE value = 72.1; SELECT lakets.enable_sync('metrics')",
      ),
    191,
  ],
  "After a stalled feed": [(world) => world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'late', 1)"), 193],
  "A wrong history": [
    async (world) => {
      await restart(world);
      await world.feed.flush({ reuseHistory: true });
      world.project.config.tables = new Map([["metrics", { maxRemoved: 96 }]]);
    },
    192,
  ],
};

test.for([...SECTIONS.keys()])("operations: %s", async (heading) => {
  const [before, archived] = OPERATIONS[heading];
  const world = await openArchived({ tables: { metrics: { maxRemoved: 10 } } });
  await world.dropChunks("2024-03-03");
  await before(world);
  await world.feed.flush();
  await follow(world, SECTIONS.get(heading));
  expect(await world.archived()).toBe(archived);
  await AFTERWARDS[heading]?.(world);
});

test("restoring, and undoing an update", async () => {
  const world = await openArchived();
  const original = await world.rows("metrics");
  await world.dropChunks("2024-03-03");
  const [now, past] = page("restoring").split("### As it was");
  await follow(world, now);
  const before = new Date().toISOString();
  await world.run("SELECT pg_sleep(0.01); UPDATE metrics SET value = NULL");
  await world.feed.flush();
  await follow(world, past.replace("2024-03-05T09:00", before));
  expect([await world.rows("metrics"), await world.rows("march")]).toEqual([original, original]);
});

test("getting started, and then monitoring and maintaining", async () => {
  const world = await openFilled({ table: { sync: false } });
  await follow(world, page("getting-started"));
  expect(await world.archived()).toBe(192);
  await follow(world, page("monitoring"));
  await follow(world, page("maintaining"));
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
