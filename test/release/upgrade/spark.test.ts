import { expect, test } from "vitest";
import { firstReleaseOpens, secondReleaseOpens } from "../../scenarios/upgrade/stories.ts";
import { openFrozen, ROLLUP } from "../../support/frozen.ts";
import { openFrozenTended } from "../../support/frozen-tended.ts";

test("what 0.1.0 stored in Delta opens whole, also an archive whose mark Spark redacts", async () => {
  const world = await openFrozen({ lake: "real", tables: ["metrics", ROLLUP] });
  const marks = await world.lakehouse.properties({ ...world.lake.config.outputSchema, name: `${ROLLUP}_archive` });
  expect(marks["coldtier.table"]).toContain("redacted");
  await firstReleaseOpens(world);
});

test("what 0.2.0 stored in Delta opens whole", async () => {
  await secondReleaseOpens(await openFrozenTended({ lake: "real" }));
});
