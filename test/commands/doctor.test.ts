import { expect, test } from "vitest";
import { unmirrored } from "../support/synced.ts";
import { days, openTended } from "../support/tended.ts";

test("it exits 3 for a row that the mirror missed, and 0 once its advice has archived that row", async () => {
  const world = await openTended();
  await world.deploy();
  await world.run(unmirrored("INSERT INTO metrics VALUES ('2024-03-04Z', 'missed', 100)"));
  const { code, output } = await world.coldtier("doctor --wait 0s");
  expect([code, output]).toEqual([3, expect.stringContaining("UNMIRRORED_ROWS")]);
  await world.paste(output, "backfill");
  await world.refresh();
  expect([(await world.coldtier("doctor --wait 0s")).code, await world.values()]).toEqual([0, [...days(0, 4), 100]]);
});
