import { expect, test } from "vitest";
import { days, openTended } from "../support/tended.ts";

test("it puts a dropped day back to stay, and a correction to it reaches the archive", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.dropChunks("2024-03-03");
  expect((await world.coldtier("restore metrics --from 2024-03-02 --to 2024-03-03")).code).toBe(0);
  expect(await world.valuesIn("metrics")).toEqual(days(1, 4));

  await world.run("UPDATE metrics SET value = 100 WHERE value = 24.1");
  await world.refresh();
  expect(await world.values()).toEqual([...days(0, 4).filter((value) => value !== 24.1), 100]);
});
