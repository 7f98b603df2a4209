import { expect, test } from "vitest";
import { unmirrored } from "../support/synced.ts";
import { days, openTended, SHADOW } from "../support/tended.ts";

test("sync enable takes several tables or --all, and one's trouble holds up no other", async () => {
  const world = await openTended({ table: { sync: false }, settings: { gate: false } });
  const { project } = world;
  for (const name of ["left_out", "orders"]) await world.createTable({ name, sync: false });
  await world.createTable({ name: "docs", columns: "time timestamptz NOT NULL, _sort_by int", sync: false });
  project.config.exclude = ["left_out"];
  const synced = () => world.rows("(SELECT table_name FROM lakets._chronotable_registry WHERE sync_enabled) AS each");
  const exit = async (words: string) => (await world.coldtier(`sync enable ${words}`)).code;

  expect([
    await exit(""),
    await exit("metrics --all"),
    await exit("metrics ordres"),
    await exit("--all --dry-run"),
  ]).toEqual([2, 2, 2, 3]);
  expect(await synced()).toEqual([]);
  expect([await exit("docs orders"), await synced()]).toEqual([3, ["(orders)"]]);
  expect([await exit("--all"), await synced()]).toEqual([3, ["(metrics)", "(orders)"]]);
  await world.expectMirrored(192);
});

test("sync backfill adds the row that the mirror missed, and sync disable archives it before the shadow goes", async () => {
  const world = await openTended();
  await world.deploy();
  await world.run(unmirrored("INSERT INTO metrics VALUES ('2024-03-04Z', 'missed', 100)"));
  const all = [...days(0, 4), 100];
  expect([(await world.coldtier("sync backfill metrics")).code, await world.valuesIn(SHADOW)]).toEqual([0, all]);

  await world.feed.flush();
  expect([(await world.coldtier("sync disable metrics")).code, await world.values()]).toEqual([0, all]);
  expect(await world.count("pg_class WHERE relname = '_shadow_metrics'")).toBe(0);
});

test("sync resnapshot leaves a history of the present rows alone", async () => {
  const world = await openTended();
  await world.deploy();
  await world.run("DELETE FROM metrics WHERE value > 95");
  await world.feed.flush();
  expect(await world.coldtier("sync resnapshot metrics")).toEqual({
    code: 0,
    output: expect.stringContaining("The history has 190 events, and had 194 events."),
  });
  expect(await world.values()).toEqual(days(0, 4).slice(0, -2));
});
