import { expect, test } from "vitest";
import { backfill, type ColdtierError, enableSync } from "../../../src/index.ts";
import { takeAdvice } from "../../support/advice.ts";
import { openAdvised, VALUES } from "../../support/advised.ts";
import { WITH_VIRTUAL_COLUMNS } from "../../support/engines.ts";
import { ENGINES } from "../../support/lake.ts";
import { unmirrored } from "../../support/synced.ts";

const metrics = { table: "metrics" };
const SHADOW = "lakets_cdf._shadow_metrics";
const HOLDS = "pg_views WHERE viewname ~ 'coldtier_hold'";
const refusal = (work: Promise<unknown>) => work.then(expect.unreachable, (error: ColdtierError) => error);

test.for([
  ["every row", "UPDATE metrics SET value = value + 100", VALUES.map((value) => value + 100)],
  ["a row into another chunk", "UPDATE metrics SET time = time + interval '1 day' WHERE value = 0.1", VALUES],
] as const)("an unmirrored update of %s is not backfilled, and the advice mends it", async ([, update, values]) => {
  const world = await openAdvised({ tables: { metrics: { maxRemoved: 10 } } });
  await world.run(unmirrored(update));
  await expect(enableSync(world.project, metrics)).rejects.toMatchObject({ code: "WOULD_DOUBLE" });
  await expect(backfill(world.project, { ...metrics, dryRun: true })).rejects.toMatchObject({ code: "WOULD_DOUBLE" });
  const { hint } = await refusal(backfill(world.project, metrics));
  expect([await world.count(SHADOW), await world.count(HOLDS)]).toEqual([192, 0]);
  await world.follow(hint);
  await world.expectMirrored(192);
  expect(await world.archivedValues()).toEqual(values);
});

test("a column with a volatile default doubles no row: hot, dropped or late", async () => {
  const world = await openAdvised();
  await world.dropChunks("2024-03-03");
  await world.run(`
    SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-02', '2024-03-02');
    INSERT INTO metrics VALUES ('2024-03-02Z', 'late', 1000);
    ALTER TABLE metrics ADD id uuid DEFAULT gen_random_uuid();
    ALTER TABLE ${SHADOW} ADD id uuid DEFAULT gen_random_uuid()`);
  await world.feed.flush();
  await world.follow((await refusal(backfill(world.project, metrics))).hint);
  await world.expectMirrored(96, "time >= '2024-03-03Z'");
  expect((await backfill(world.project, metrics)).rows).toBe(0);
  expect([await world.archivedValues(), (await world.verify()).outcome]).toEqual([[...VALUES, 1000], "ok"]);
});

test("a virtual column is refused until the advice has stored it, and then deletes arrive", async () => {
  const world = await openAdvised({ postgres: WITH_VIRTUAL_COLUMNS });
  await world.run(`
    ALTER TABLE metrics ADD "Twice" float8 GENERATED ALWAYS AS (value * 2); ALTER TABLE ${SHADOW} ADD "Twice" float8`);
  await world.deploy();
  await expect(enableSync(world.project, { ...metrics, force: true })).rejects.toMatchObject({
    code: "VIRTUAL_COLUMN",
  });
  await expect(backfill(world.project, metrics)).rejects.toMatchObject({ code: "VIRTUAL_COLUMN" });
  const { problem } = await world.verify({ repair: true });
  expect([problem?.code, await world.count(SHADOW)]).toEqual(["VIRTUAL_COLUMN", 192]);

  await world.follow(problem?.hint);
  await world.run("DELETE FROM metrics WHERE value = 0.1");
  await world.expectMirrored(191);
});

test("a shadow that was truncated, of which the history knows nothing, is not filled again", async () => {
  const world = await openAdvised();
  await world.dropChunks("2024-03-02");
  await world.run(`TRUNCATE ${SHADOW}`);
  expect((await world.verify({ repair: true })).problem?.code).toBe("SHADOW_PRUNED");
  const { hint } = await refusal(backfill(world.project, metrics));
  expect([hint, await world.count(SHADOW)]).toEqual([(await world.verify()).problem?.hint, 0]);
  await world.follow(hint);
  await world.expectMirrored(144);
  expect(await world.archivedValues()).toEqual(VALUES);
});

/** Two dropped days, of which the second has a late row. The archive has all of it. */
async function openLate(options = {}) {
  const world = await openAdvised({ ...options, tables: { metrics: { maxRemoved: 10 } } });
  await world.dropChunks("2024-03-03");
  await world.run(`
    SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-02', '2024-03-02');
    INSERT INTO metrics VALUES ('2024-03-02Z', 'late', 1000)`);
  await world.refresh();
  return { ...world, prune: () => world.run(`DELETE FROM ${SHADOW} WHERE time < '2024-03-03Z'`) };
}

test.for([
  ["a backfill", "has been kept", ["deliver", "keep", "mirror"]],
  ["a repair", "has been kept", ["deliver", "keep", "mirror"]],
  ["a backfill", "is kept afterwards", ["mirror", "deliver", "keep"]],
] as const)("a late row that %s mirrors again stands once, if its prune %s", async ([by, when, order]) => {
  const world = await openLate(when === "is kept afterwards" ? { lake: ENGINES } : {});
  await world.prune();
  const succeeds = async (line: string) => expect(await world.coldtier(line)).toMatchObject({ code: 0 });
  const steps = {
    deliver: () => world.feed.flush(),
    keep: () => succeeds("refresh metrics --keep-removed"),
    mirror: () =>
      by === "a repair"
        ? world.follow("coldtier verify metrics --repair --target prod")
        : backfill(world.project, metrics),
  };
  for (const step of order) await steps[step]();
  expect([await world.count(SHADOW), await world.archivedValues()]).toEqual([97, [...VALUES, 1000]]);
  await succeeds("refresh metrics --full");
  expect(await world.archivedValues()).toEqual([...VALUES, 1000]);
});

test("so does one whose prune is in a history that awaits its deployment", async () => {
  const world = await openLate();
  await world.run(`ALTER TABLE metrics ADD site text; ALTER TABLE ${SHADOW} ADD site text`);
  await world.feed.flush();
  await world.prune();
  expect((await backfill(world.project, metrics)).rows).toBe(1);
  await world.feed.flush();
  const stop = await world.coldtier("deploy-views metrics");
  expect(stop.code).toBe(3);
  await takeAdvice(world.project, stop.output, "metrics", "--keep-removed");
  expect([await world.count(SHADOW), await world.archivedValues()]).toEqual([97, [...VALUES, 1000]]);
});
