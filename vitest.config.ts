import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";
import { type Engines, SUITES, type SuiteName } from "./test/engines/suites.ts";

// test/engines/run.ts sets both. Without a suite, any file may be named.
const engines = (process.env.COLDTIER_TEST_ENGINES ?? "embedded") as Engines;
const folders = SUITES[process.env.COLDTIER_TEST_SUITE as SuiteName]?.folders ?? ["*"];

const { timeout, workers, isolate } = {
  // A worker keeps its modules, and with them its PGlite, from one file to the next.
  embedded: { timeout: 180_000, workers: 2, isolate: false },
  // A worker often waits for a server, so a third one fills the gaps.
  postgres: { timeout: 900_000, workers: 3, isolate: false },
  real: { timeout: 1_500_000, workers: 3, isolate: true },
  workspace: { timeout: 1_800_000, workers: 2, isolate: true },
}[engines];

const LONGEST_FIRST = [
  /walk/,
  /maintain\/soak/,
  /history\/cases/,
  /archive\/properties/,
  /release\/archive/,
  /tours|readme|upgrade|sql-files|jobs\/maintenance|reheat\/job/,
  /simulation|maintain\/(unattended|pass|seals|expiry)|health\/findings|archive\/(kills|conversions)|reheat\/faults|mirror\/migrations|restore\/restore|erase\//,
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
    include: folders.map((folder) => `test/${folder}/**/*.test.ts`),
    testTimeout: timeout,
    hookTimeout: timeout,
    globalSetup: "test/support/scratch.ts",
    reporters: ["default", "./test/engines/no-skips.ts", "./test/engines/every-statement.ts"],
    isolate,
    maxWorkers: workers,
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
