import { expect, test } from "vitest";
import { days, openTended } from "../support/tended.ts";

test("it applies new events, and stops at more removals than the guard allows until told to", async () => {
  const world = await openTended({ settings: { maxRemoved: 1 } });
  await world.deploy();
  await world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'new', 100)");
  await world.feed.flush();
  expect([(await world.coldtier("refresh")).code, await world.values()]).toEqual([0, [...days(0, 4), 100]]);

  await world.run("DELETE FROM metrics WHERE value < 1");
  await world.feed.flush();
  const { code, output } = await world.coldtier("refresh");
  expect([code, await world.archived()]).toEqual([3, 193]);
  await world.paste(output, "--allow-removals");
  expect(await world.values()).toEqual([...days(0, 4).slice(2), 100]);
});
