import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { listSources } from "../../../src/lakets/catalog.ts";
import type { Mirrored } from "../../../src/lakets/mirror.ts";
import type { Care, Delay } from "../../../src/lifecycle/care.ts";
import { pruneShadow } from "../../../src/lifecycle/prune.ts";
import { maintain } from "../../../src/maintain/maintain.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { intercepted } from "../../support/faults.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW } from "../../support/tended.ts";

test.for([undefined, ["time", "device"]].map((key) => ({ key })))(
  "it takes up a prune that someone else began (key: $key)",
  async ({ key }) => {
    const world = await openTended({ lake: ENGINES, settings: { prune: false, ...(key && { key }) } });
    await world.seal();
    await world.run(`DELETE FROM ${SHADOW} WHERE value < 2`);
    world.configure({ prune: true });
    expect(await world.pass()).toMatchObject({ pruned: 92 });
    await world.expectMirrored(96);
  },
);

test("it leaves a chunk in which the shadow has a row that is not sealed", async () => {
  const world = await openTended({ settings: { prune: false } });
  await world.seal();
  await world.run(`DELETE FROM ${SHADOW} WHERE value = 0.1; INSERT INTO ${SHADOW} VALUES ('2024-03-01Z', 'd2', 0.15)`);
  world.configure({ prune: true });
  expect(await world.tryPass()).toMatchObject({ pruned: 48 });
  expect(await world.count(`${SHADOW} WHERE time < '2024-03-02Z'`)).toBe(48);
  expect(await world.pass()).toMatchObject({ sealed: 1, pruned: 48 });
  await world.pass();
  expect(await world.values()).toEqual([0.1, 0.15, ...days(0, 4).slice(1)]);
});

test("it deletes no row that was written after its check", async () => {
  const world = await openTended({ settings: { prune: false } });
  await world.seal();
  world.configure({ prune: true });
  let isDue = true;
  const { lakehouse } = intercepted(world.lake, async ({ text, run }) => {
    if (isDue && /AS checksum\s+FROM.*WHERE.*_coldtier_run", 0\) <=/s.test(text)) {
      isDue = false;
      await world.run(`UPDATE ${SHADOW} SET value = 100 WHERE value = 0.1`);
    }
    return run();
  });
  const [result] = (await maintain({ ...world.project, lakehouse: async () => lakehouse })).tables;
  expect([isDue, result.outcome, await world.count(`${SHADOW} WHERE value = 100`)]).toEqual([false, "waiting", 1]);
});

test("it waits until the feed has delivered the last prune", async () => {
  const world = await openTended();
  await world.seal();
  await world.retain(4);
  expect(await world.tryPass()).toMatchObject({
    sealed: 1,
    pruned: 0,
    waiting: ["Pruning pauses until the feed has caught up."],
  });
  expect(await world.pass()).toMatchObject({ pruned: 48 });
});

/** 2,880 sealed rows. Each fills a fifth of a page, so that the shadow has several batches. */
async function openBatches() {
  const world = await openTended({
    settings: { prune: false },
    fill: "INSERT INTO metrics SELECT timestamptz '2024-03-01Z' + n * interval '1 minute', repeat('x', 1500), n FROM generate_series(0, 2999) AS n",
  });
  await world.seal();
  const [source] = (await world.lakebase.withConnection(listSources)) as Mirrored[];
  const delays: Delay[] = [];
  const care: Care = {
    project: world.project,
    dryRun: false,
    accept: false,
    object: expect.unreachable,
    await: (delay) => delays.push(delay),
  };
  const prune = (seconds: number, notify = world.project.notify) =>
    pruneShadow({ ...care, project: { ...world.project, notify } }, source, { allowance: { seconds, rows: 1000 } });
  return { world, delays, prune };
}

test("it waits for a feed that is late, and goes on in the same pass", async () => {
  const { world, delays, prune } = await openBatches();
  let delivered: Promise<unknown> = Promise.resolve();
  const pruned = await prune(600, () => {
    delivered = delivered.then(() => setTimeout(300)).then(() => world.feed.flush());
  });
  await delivered;
  expect([pruned, delays, await world.count(SHADOW)]).toEqual([2880, [], 120]);
});

test("it goes in short transactions, pauses when the feed falls behind, and resumes", async () => {
  const { world, delays, prune } = await openBatches();
  expect(await prune(1)).toBe(1280);
  expect(delays).toMatchObject([{ message: "Pruning pauses until the feed has caught up, with 1,600 rows to go." }]);
  world.configure({ prune: true });
  expect(await world.pass()).toMatchObject({ pruned: 1600 });
  await world.pass();
  expect([await world.archived(), await world.count(SHADOW)]).toEqual([3000, 120]);
});

test("the view of a pruned history still mirrors the shadow, on both sides of its bound", async () => {
  const world = await openTended({ lake: ENGINES });
  await world.pass();
  await world.retain(3);
  expect(await world.pass()).toMatchObject({ sealed: 2, deployment: "updated" });
  await world.run(`
    ALTER TABLE ${SHADOW} ALTER time DROP NOT NULL;
    INSERT INTO ${SHADOW} SELECT time::timestamptz, 'twin', value
    FROM (VALUES ('2024-03-01Z', 200), ('2024-03-07Z', 300), ('2024-04-01Z', 400), (NULL, 500)) AS each (time, value), generate_series(1, 3);
    DELETE FROM ${SHADOW} WHERE ctid IN (SELECT min(ctid) FROM ${SHADOW} WHERE device = 'twin' GROUP BY value)`);
  await world.feed.flush();
  const view = qualified({ ...world.lake.config.outputSchema, name: "metrics_current" });
  const values = (await world.inLake(sql`SELECT value FROM ${view} ORDER BY 1`)).map(({ value }) => Number(value));
  expect(values).toEqual([...days(2, 4), 200, 200, 300, 300, 400, 400, 500, 500]);
});
