import { expect, test } from "vitest";
import { paste } from "../../support/advice.ts";
import { problemLike } from "../../support/problem.ts";
import { openArchived } from "../../support/synced.ts";

test("without a terminal or --yes nothing is erased, and the JSON says why", async () => {
  const world = await openArchived();
  const { code, output } = await paste(world.project, "coldtier erase --match device=d1 --json");
  expect([code, JSON.parse(output.split("error: ")[0])]).toMatchObject([
    2,
    { applied: false, problem: problemLike("NOT_CONFIRMED", "it was not confirmed", "--yes") },
  ]);
  await world.expectMirrored(192);
  expect(await world.archived()).toBe(192);
});
