import type { Engines } from "../engines/suites.ts";

/** The engines of this run. */
export const ENGINES = (process.env.COLDTIER_TEST_ENGINES ?? "embedded") as Engines;

export const hasDuckDb = (engines: Engines) => engines === "embedded" || engines === "postgres";

/** Whether the run's lakehouse is DuckDB, on which a statement costs a hundredth of what it does on the others. */
export const ON_DUCKDB = hasDuckDb(ENGINES);
