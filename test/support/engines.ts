import type { Engines } from "../engines/suites.ts";

/** The engines of this run. */
export const ENGINES = (process.env.COLDTIER_TEST_ENGINES ?? "embedded") as Engines;

export const hasDuckDb = (engines: Engines) => engines === "embedded" || engines === "postgres";

/** Whether the run's lakehouse is DuckDB, on which a statement costs a hundredth of what it does on the others. */
export const ON_DUCKDB = hasDuckDb(ENGINES);

/** Postgres 17 has none, and a workspace may be on 17, so there PGlite stands in. */
export const WITH_VIRTUAL_COLUMNS = process.env.COLDTIER_TEST_POSTGRES_VERSION === "18" ? ENGINES : "embedded";
