import { expect, test } from "vitest";
import { enableSync, status } from "../../../src/index.ts";
import { takeAdvice } from "../../support/advice.ts";
import { problemLike } from "../../support/problem.ts";
import { openFilled } from "../../support/synced.ts";

test("a monitor fails while it has nothing to watch, and under --strict until every row is archived", async () => {
  const world = await openFilled({ table: { sync: false } });
  expect((await status(world.project, { maxLag: "2h" })).problem).toEqual(
    problemLike("NO_TABLES", "No table is synced or archived", "how to sync a table"),
  );

  await enableSync(world.project, { table: "metrics" });
  await world.deploy();
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'new', 1000)");
  await world.feed.flush();
  const { problem } = await world.verify({ strict: true });
  expect(problem).toEqual(problemLike("NOT_VERIFIED", "1 row pending", "refresh metrics"));
  await takeAdvice(world.project, problem?.hint, "metrics");
  expect([(await world.verify({ strict: true })).problem, await world.archived()]).toEqual([undefined, 193]);
});
