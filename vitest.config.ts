import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";
import { OLDER } from "./test/engines/postgres.ts";

// test/scenarios runs on every set of engines; the other folders each belong to one.
const suites = {
  embedded: { folders: ["unit", "scenarios", "simulation"], timeout: 180_000, workers: 2 },
  // A worker mostly waits for a server, so a third one fills the gaps.
  real: { folders: ["scenarios", "real", "simulation"], timeout: 900_000, workers: 3 },
  workspace: { folders: ["scenarios", "workspace"], timeout: 1_800_000, workers: 2 },
};
const suite = suites[(process.env.COLDTIER_TEST_ENGINES ?? "embedded") as keyof typeof suites];

const LONGEST_FIRST = [
  /walk/,
  /maintain\/soak/,
  /archive\/cases/,
  /archive\/properties/,
  /real\/archive/,
  /readme|upgrade|sql-files|jobs\/maintenance|reheat\/job/,
  /simulation|maintain\/(unattended|pass|seals)|health\/findings|migration-renames|restore\/restore|erase\//,
];

/** Vitest goes by a file's size, which would leave these to run alone at the end. */
class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rank = ({ moduleId }: TestSpecification) =>
      [...LONGEST_FIRST, /./].findIndex((pattern) => pattern.test(moduleId.slice(this.ctx.config.root.length)));
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

const ALL = suite.folders.map((folder) => `test/${folder}/**/*.test.ts`);

/** The tests that need no Spark run a second time, on the older Postgres. */
const ON_OLDER_POSTGRES = {
  name: `postgres-${OLDER}`,
  include: [
    "test/real/{health/!(prompts),reheat/{constraints,faults,locks,schema},jobs/endpoint,maintain/sessions,mirror/*,sessions/!(pooler)}.test.ts",
    "test/scenarios/{demo/stand-in,health/{chunks,findings,repair*,sync*},maintain/gate,mirror/*,reheat/{late,leases,proof,ranges,warnings}}.test.ts",
  ],
  env: Object.fromEntries(
    ["", "_ADMIN", "_BIN"].map((part) => [
      `COLDTIER_TEST_POSTGRES${part}`,
      process.env[`COLDTIER_TEST_POSTGRES${part}_${OLDER}`],
    ]),
  ),
};

export default defineConfig({
  test: {
    ...(suite === suites.real
      ? {
          projects: [{ name: "real", include: ALL }, ON_OLDER_POSTGRES].map((test) => ({
            extends: true as const,
            test,
          })),
        }
      : { include: ALL }),
    testTimeout: suite.timeout,
    hookTimeout: suite.timeout,
    globalSetup: "test/support/scratch.ts",
    setupFiles: "test/support/take-turns.ts",
    // A worker keeps its modules, and with them its PGlite, from one file to the next.
    isolate: suite !== suites.embedded,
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
