import { expect, test } from "vitest";
import type { Project } from "../../src/index.ts";
import { paste } from "../support/advice.ts";
import { openArchived } from "../support/synced.ts";
import { openTended } from "../support/tended.ts";
import { openWorld } from "../support/world.ts";

const down = async () => Promise.reject(new Error("It is down."));

test("it counts the events that the archive is behind, and draws what is cold and what is hot", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.dropChunks("2024-03-03");
  await world.run("DELETE FROM metrics WHERE value > 95");
  await world.feed.flush();
  const [{ behind, lastRefresh, timeline }] = JSON.parse((await world.coldtier("status --json")).output).tables;
  expect([behind.events, lastRefresh.rowsAdded]).toEqual([2, 192]);
  expect(timeline.slice(0, 2).map(({ from, tier }) => `${from.slice(0, 10)} ${tier}`)).toEqual([
    "2024-03-01 cold",
    "2024-03-03 hot",
  ]);
});

test("--max-lag exits 1 for a side that it cannot see, and 3 where there is nothing to watch", async () => {
  const world = await openArchived();
  const exit = async (side: Partial<Project>, flags = "--max-lag 1h") =>
    (await paste({ ...world.project, ...side }, `coldtier status ${flags}`)).code;
  expect([await exit({}), await exit({ lakebase: down }), await exit({ lakehouse: down })]).toEqual([0, 1, 1]);
  expect(await exit({ lakebase: down }, "")).toBe(0);
  await world.run("ALTER TABLE metrics DISABLE TRIGGER trg_lakets_sync");
  expect([await exit({}), await exit({}, "")]).toEqual([3, 0]);
  const { project } = await openWorld({ lake: "embedded" });
  expect([await exit(project), await exit(project, "")]).toEqual([3, 0]);
});
