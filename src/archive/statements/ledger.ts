import { join, literal, nothing, type Sql, sql, word } from "../../sql/fragment.ts";
import { asText, cast } from "../../sql/functions.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import type { ColumnType } from "../../sql/types.ts";
import { type Books, PROGRESS_COLUMNS } from "./progress.ts";

/** The columns of `<table>_ledger`, which docs/archive.md describes. The rows of one `entry` are one commit. */
export const LEDGER_COLUMNS = {
  entry: "BIGINT",
  logged_at: "TIMESTAMP",
  who: "STRING",
  runner: "STRING",
  /** `state` and `range` are repeated in each entry. `seal`, `unseal`, `transaction` and `spared` add up. */
  fact: "STRING",
  act: "STRING",
  range_from: "TIMESTAMP",
  range_to: "TIMESTAMP",
  row_count: "BIGINT",
  checksum: "STRING",
  checksum_of: "STRING",
  archive_version: "BIGINT",
  xid: "BIGINT",
  lsn: "BIGINT",
  place: "BIGINT",
  format: "INT",
  revision: "STRING",
  /** A mark is this plus a cursor, so that marks rise from one history to the next. */
  base: "BIGINT",
  /** The cursor is no lower than this, whatever has become of the marked rows. */
  lowest_cursor: "BIGINT",
  ...PROGRESS_COLUMNS,
  history_catalog: "STRING",
  history_schema: "STRING",
  definition: "STRING",
  feeder: "STRING",
  traces: "STRING",
  conversions: "STRING",
  /** What the re-heat job makes of those. */
  readings: "STRING",
  reshape: "STRING",
  expire_after: "STRING",
  seals_after: "BIGINT",
  has_gaps: "BOOLEAN",
  erased_at: "TIMESTAMP",
  erased_to: "BIGINT",
  erased_lsn: "STRING",
  deletes_owed: "BIGINT",
} as const satisfies Record<string, ColumnType>;

export type LedgerColumn = keyof typeof LEDGER_COLUMNS;
export type LedgerRow = Record<LedgerColumn, string | null>;

/** A row that is yet to be written. */
export type Fact = { fact: "state" | "range" | "seal" | "unseal" | "transaction" | "spared" } & Partial<
  Record<LedgerColumn, string | number | boolean | null | undefined>
>;

/** A select list that gives these columns as text. */
export const asTexts = (columns: Record<string, ColumnType>, prefix: Sql = nothing) =>
  wrapped(
    Object.entries(columns).map(([name, type]) => sql`${asText(sql`${prefix}${word(name)}`, type)} AS ${word(name)}`),
  );

/** The rows of the last entry that each entry repeats. */
export const lastFactsQuery = (ledger: Sql) => sql`
  SELECT ${asTexts(LEDGER_COLUMNS)}, NULL AS logged, NULL AS is_long
  FROM (SELECT *, rank() OVER (ORDER BY entry DESC) AS age FROM ${ledger} WHERE fact IN ('state', 'range')) AS repeated
  WHERE age = 1
`;

/**
 * Those, and the log's last run as the fact `done` of the entry that it was made under. Spark pays for each mention of a
 * table, so this has one of each, where `progressSteps` would add three.
 */
export function stateQuery({ ledger, log }: Books, isLong: Sql): Sql {
  const given: Partial<Record<string, Sql>> = { fact: sql`outcome`, entry: cast(sql`ledger_entry`, "STRING") };
  const values = Object.entries(LEDGER_COLUMNS).map(([name, type]) => {
    const value = name in PROGRESS_COLUMNS ? asText(word(name), type) : (given[name] ?? sql`NULL`);
    return sql`${value} AS ${word(name)}`;
  });
  return sql`
    SELECT ${wrapped(values)}, ${cast(sql`last_run.entry`, "STRING")} AS logged, ${cast(sql`last_run.is_long`, "STRING")} AS is_long
    FROM (
      SELECT *, ${isLong} AS is_long FROM ${log} ORDER BY (outcome = 'done') IS TRUE DESC, ledger_entry DESC, entry DESC LIMIT 1
    ) AS last_run
    UNION ALL
    ${lastFactsQuery(ledger)}
  `;
}

/** The one-row relation `moved`, which counts what ledger and log have gained since a reader saw them. */
export const movedStep = ({ ledger, log }: Books, entry: Sql, logged: Sql, ...others: Sql[]) =>
  step(
    sql`moved`,
    sql`
      SELECT count(*) AS _coldtier_news FROM (
        ${join(
          [
            sql`SELECT 1 FROM ${ledger} WHERE entry > ${entry}`,
            sql`SELECT 1 FROM ${log} WHERE outcome = 'done' AND ledger_entry = ${entry} AND entry > ${logged}`,
            ...others,
          ],
          "\nUNION ALL\n",
        )}
      ) AS later
    `,
  );

/** Appends the entry after `entry`, unless ledger or log have moved. It reads the ledger, so Delta fails one of two that race. */
export function ledgerStatement(
  books: Books,
  after: { entry: number; logged: number },
  runner: string,
  facts: readonly Fact[],
): Sql {
  const names = [...new Set(facts.flatMap(Object.keys))] as LedgerColumn[];
  const rows = facts.map((fact) => sql`(${join(names.map((name) => literal(fact[name]?.toString() ?? null)))})`);
  const select = sql`
    SELECT
      ${literal(after.entry + 1)}, now(), current_user(), ${literal(runner)},
      ${wrapped(names.map((name) => cast(word(name), LEDGER_COLUMNS[name])))}
    FROM moved CROSS JOIN (
      VALUES
        ${join(rows, ",\n")}
    ) AS facts (${join(names.map(word))})
    WHERE _coldtier_news = 0
  `;
  return sql`
    INSERT INTO ${books.ledger} (entry, logged_at, who, runner, ${join(names.map(word))})
    ${withSteps([movedStep(books, literal(after.entry), literal(after.logged))], select)}
  `;
}
