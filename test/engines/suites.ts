// What runs where. docs/testing.md has the same table in words.

/** `embedded` is DuckDB and PGlite, `postgres` DuckDB and a Postgres server, `real` Spark and a server, and `workspace` Databricks. */
export type Engines = "embedded" | "postgres" | "real" | "workspace";

export interface Suite {
  engines: Engines;
  /** Under test/. Every test in them runs. */
  folders: string[];
  /** The server's version, if it is not the usual one. */
  postgres?: number;
}

const ON_A_SERVER = ["scenarios", "postgres"];
const SWEEPS = ["sweeps", "simulation"];

/** `npm test` is the first, CI the first three, and a release all but the last. */
export const SUITES = {
  quick: { engines: "embedded", folders: ["unit", "history", "commands"] },
  postgres: { engines: "postgres", folders: ON_A_SERVER },
  spark: { engines: "real", folders: ["spark"] },
  sweeps: { engines: "postgres", folders: SWEEPS },
  "postgres-17": { engines: "postgres", folders: [...ON_A_SERVER, ...SWEEPS], postgres: 17 },
  "all-spark": { engines: "real", folders: ["history", "scenarios", "sweeps", "release"] },
  workspace: { engines: "workspace", folders: ["history", "scenarios", "sweeps", "workspace"] },
} satisfies Record<string, Suite>;

export type SuiteName = keyof typeof SUITES;

/** The variables that make vitest run a suite. An argument under test/ takes the place of the suite's folders. */
export function choose(name: SuiteName, args = process.argv.slice(2)) {
  const namesFiles = args.some((argument) => /^(\.\/)?test\//.test(argument));
  return { COLDTIER_TEST_ENGINES: SUITES[name].engines, COLDTIER_TEST_SUITE: namesFiles ? "" : name };
}
