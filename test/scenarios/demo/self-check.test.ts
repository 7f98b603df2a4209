import { expect, test, vi } from "vitest";
import { demo } from "../../../src/demo/demo.ts";
import * as feeds from "../../../src/demo/feed.ts";
import { folderWith } from "../../support/folder.ts";
import { problemLike } from "../../support/problem.ts";

// Only a bug can fail the demo, so this plants one.
test("a demo whose feed delivers nothing fails, and tells of no archived row", async () => {
  const { createFeed } = feeds;
  vi.spyOn(feeds, "createFeed").mockImplementation((options) => ({ ...createFeed(options), flush: async () => 0 }));
  const steps: string[] = [];
  await expect(demo({ folder: folderWith(), onStep: (step) => steps.push(step) })).rejects.toThrow(
    problemLike("DEMO_FAILED", "found nothing to work on", "a bug in coldtier"),
  );
  expect(steps).toEqual([expect.stringMatching(/^Wrote [\d,]+ readings/)]);
});
