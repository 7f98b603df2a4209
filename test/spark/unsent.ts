/**
 * The statements in src that no test in this folder sends. `begins` is the start of a template's text, with … for each
 * fragment. Without it, the entry stands for the whole file.
 */
export const UNSENT: { file: string; begins?: string; why: string }[] = [
  { file: "lakehouse/duckdb.ts", why: "DuckDB's own." },
  { file: "demo/demo.ts", why: "The demo runs on DuckDB." },
  { file: "archive/comments.ts", begins: "SELECT column_name, comment FROM duckdb_columns()", why: "DuckDB's own." },
  { file: "archive/statements/labels.ts", begins: "COMMENT ON COLUMN", why: "Open-source Spark lacks it." },
  {
    file: "setup/init.ts",
    begins: "SELECT DISTINCT table_catalog",
    why: "Open-source Spark has no information_schema.",
  },
  {
    file: "archive/backlog.ts",
    begins: "SELECT format, definition",
    why: "The re-heat job sends it through Spark Connect, in test/release/reheat/job.test.ts.",
  },
  ...["columns", "erasure", "facts", "held", "old-log", "state", "views"]
    .map((name) => `migrate/upgrade/${name}.ts`)
    .concat("migrate/upgrade.ts")
    .map((file) => ({ file, why: "It needs an earlier release's archive, which test/release/upgrade has." })),
  {
    file: "migrate/both-forms.ts",
    begins: "SELECT … AS line",
    why: "It needs respelled JSON, which test/sweeps/archive/conversions.test.ts has.",
  },
  {
    file: "migrate/buckets.ts",
    why: "It needs a RollUp's new history, which test/sweeps/maintain/buckets.test.ts has.",
  },
  { file: "erase/remains.ts", begins: "VACUUM", why: "Advice, which test/release/erase/delta.test.ts runs." },
  {
    file: "health/doctor/files.ts",
    begins: "OPTIMIZE",
    why: "Advice, which test/release/maintain/delta.test.ts runs.",
  },
  {
    file: "migrate/alter.ts",
    begins: "ALTER COLUMN … FIRST",
    why: "It needs a table of over 32 columns, which test/release/archive/delta.test.ts has.",
  },
];
