import { ColdtierError } from "./errors.ts";

/** For the import of an embedded engine, which is an optional dependency. Its native part is a package of its own. */
export const explainAbsence = (engine: "DuckDB" | "PGlite") => (cause: NodeJS.ErrnoException) => {
  if (!cause.code?.endsWith("MODULE_NOT_FOUND")) throw cause;
  throw new ColdtierError({
    code: "ENGINE_MISSING",
    kind: "usage",
    message: `This needs ${engine}, an optional dependency that is not installed.`,
    hint: "Install coldtier again with `--include=optional`. Only the demo, `lakehouse.duckdb` and `lakebase.pglite` need it.",
    cause,
  });
};
