import { expect, test } from "vitest";
import { days, openTended } from "../support/tended.ts";

test("it takes a lease away once that has ended, or when it is told to", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.dropChunks("2024-03-03");
  await world.coldtier("reheat metrics --from 2024-03-01 --to 2024-03-03");
  await world.run("UPDATE coldtier.lease SET expires_at = now() WHERE lower(bounds) = '2024-03-01Z'");
  expect([(await world.coldtier("evict")).code, await world.valuesIn("metrics")]).toEqual([0, days(1, 4)]);
  expect([(await world.coldtier("evict metrics --all")).code, await world.valuesIn("metrics")]).toEqual([
    0,
    days(2, 4),
  ]);
  expect(await world.values()).toEqual(days(0, 4));
});
