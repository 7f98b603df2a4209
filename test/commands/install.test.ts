import { expect, test } from "vitest";
import { days, openTended } from "../support/tended.ts";

test("it creates the schema coldtier once, and touches no row", async () => {
  const world = await openTended();
  const outcome = async () => JSON.parse((await world.coldtier("install --json")).output).outcome;
  expect([await outcome(), await outcome()]).toEqual(["installed", "unchanged"]);
  expect([await world.count("coldtier.lease"), await world.valuesIn("metrics")]).toEqual([0, days(0, 4)]);
});
