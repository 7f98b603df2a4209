import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

// test/scenarios runs on every set of engines; the other folders each belong to one.
const suites = {
  embedded: { folders: ["unit", "scenarios"], timeout: 180_000, workers: 2 },
  // A worker mostly waits for a server, so a third one fills the gaps.
  real: { folders: ["scenarios", "real"], timeout: 900_000, workers: 3 },
  workspace: { folders: ["scenarios", "workspace"], timeout: 1_800_000, workers: 2 },
};
const suite = suites[(process.env.COLDTIER_TEST_ENGINES ?? "embedded") as keyof typeof suites];

const LONGEST_FIRST = [
  /archive\/cases/,
  /archive\/properties/,
  /real\/archive/,
  /readme|upgrade|sql-files|reheat\/job/,
];

/** Vitest goes by a file's size, which would leave these to run alone at the end. */
class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rank = ({ moduleId }: TestSpecification) =>
      [...LONGEST_FIRST, /./].findIndex((pattern) => pattern.test(moduleId.slice(this.ctx.config.root.length)));
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    include: suite.folders.map((folder) => `test/${folder}/**/*.test.ts`),
    testTimeout: suite.timeout,
    hookTimeout: suite.timeout,
    globalSetup: "test/support/scratch.ts",
    setupFiles: suite === suites.real ? "test/support/take-turns.ts" : [],
    maxWorkers: suite.workers,
    maxConcurrency: 2,
    sequence: { sequencer: LongestFirst },
    // Optimising PGlite's WebAssembly costs each file more than it saves.
    execArgv: ["--liftoff-only"],
    restoreMocks: true,
    unstubEnvs: true,
    // Far from UTC, so that a time read in the machine's zone shows.
    env: { TZ: "Pacific/Chatham" },
  },
});
