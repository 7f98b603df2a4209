import { defineConfig } from "vitest/config";

// test/scenarios runs on every set of engines; the other folders each belong to one.
const suites = {
  embedded: { folders: ["unit", "scenarios"], timeout: 180_000 },
  real: { folders: ["scenarios", "real"], timeout: 900_000 },
  workspace: { folders: ["scenarios", "workspace"], timeout: 1_800_000 },
};
const suite = suites[(process.env.COLDTIER_TEST_ENGINES ?? "embedded") as keyof typeof suites];

export default defineConfig({
  test: {
    include: suite.folders.map((folder) => `test/${folder}/**/*.test.ts`),
    testTimeout: suite.timeout,
    hookTimeout: suite.timeout,
    globalSetup: "test/support/scratch.ts",
    maxWorkers: 2,
    maxConcurrency: 2,
    // Far from UTC, so that a time read in the machine's zone shows.
    env: { TZ: "Pacific/Chatham" },
  },
});
