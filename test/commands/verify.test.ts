import { expect, test } from "vitest";
import { unmirrored } from "../support/synced.ts";
import { days, openTended } from "../support/tended.ts";

test("it shows the row in which table and archive differ, and --repair mends it", async () => {
  const world = await openTended();
  await world.deploy();
  expect((await world.coldtier("verify")).code).toBe(0);
  await world.run(unmirrored("UPDATE metrics SET value = 100 WHERE value = 95.2"));
  expect(await world.coldtier("verify")).toEqual({ code: 3, output: expect.stringContaining("value=95.2") });

  expect((await world.coldtier("verify metrics --repair --yes")).code).toBe(0);
  await world.refresh();
  expect([(await world.coldtier("verify --strict")).code, await world.values()]).toEqual([
    0,
    [...days(0, 4).slice(0, -1), 100],
  ]);
});
