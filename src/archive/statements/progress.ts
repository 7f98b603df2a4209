import type { Row } from "../../lakehouse/lakehouse.ts";
import { join, type Sql, sql, word } from "../../sql/fragment.ts";
import { same } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import type { ColumnType } from "../../sql/types.ts";
import { OWN, type Subject } from "./subject.ts";

// How far an archive has come. The ledger's last entry says so as of its own time, and each run after it logs it anew.

/** In both ledger and log. */
export const PROGRESS_COLUMNS = {
  run: "BIGINT",
  generation: "INT",
  /** The `_timestamp` of the history's first event. A history without it has been overwritten. */
  origin: "STRING",
  /** A cursor, how many events lie up to it, and when the last of them arrived. */
  reached: "BIGINT",
  events_seen: "BIGINT",
  newest_at: "STRING",
  /** The archive's tally: its rows and its greatest mark. Without one, the next run takes it as it finds it. */
  rows_after: "BIGINT",
  top_mark: "BIGINT",
  /** A job has found another tally than it expected, and the CLI has yet to hold the archive against the history. */
  is_doubtful: "BOOLEAN",
  /** The next run has to make the mirrored rows those of the history. */
  recomputes: "BOOLEAN",
} as const satisfies Record<string, ColumnType>;

export type Progress = Record<Exclude<keyof typeof PROGRESS_COLUMNS, "generation" | "recomputes">, string | null>;

export type Books = Pick<Subject, "ledger" | "log">;

/**
 * The one-row relations `state`, which is the ledger's last word, and `progress`. That is ahead of the ledger only if
 * the ledger has lost entries. `logged` is 0 if no run has ended since the ledger's entry.
 */
export function progressSteps({ ledger, log }: Books): Sql[] {
  const columns = join(Object.keys(PROGRESS_COLUMNS).map(word));
  return [
    step(sql`state`, sql`SELECT * FROM ${ledger} WHERE fact = 'state' ORDER BY entry DESC LIMIT 1`),
    step(
      sql`progress`,
      sql`
        SELECT entry AS ledger_entry, 0 AS logged, ${columns} FROM state
        UNION ALL
        SELECT ledger_entry, entry, ${columns} FROM ${log} WHERE outcome = 'done'
        ORDER BY ledger_entry DESC, logged DESC LIMIT 1
      `,
    ),
  ];
}

/** The one-row relation `tally`, which Delta answers from its statistics. */
export const tallyStep = ({ archive }: Subject) =>
  step(
    sql`tally`,
    sql`SELECT count(*) AS rows_now, max(${OWN.mark}) AS mark_now, max(${OWN.run}) AS run_now FROM ${archive}`,
  );

/**
 * Ends in the one-row relation `standing`, whose `applied_to` is the archive's cursor: its greatest mark, less the
 * generation's `base`. A run that leaves no mark has removed every row that it touched, so its events may be applied
 * again. The log spares that, if the archive is as that run left it, or has only gained imports, which a replay could take over.
 */
export function standingSteps(subject: Subject): Sql[] {
  return [
    ...progressSteps(subject),
    tallyStep(subject),
    step(
      sql`standing`,
      sql`
        SELECT
          *, coalesce(gained, 0) = 0 AND has_mark AS is_as_left,
          greatest(mark_now - base, lowest_cursor, CASE WHEN coalesce(gained, 0) BETWEEN 0 AND imports AND has_mark THEN reached END) AS applied_to
        FROM (
          SELECT *, rows_now - rows_after AS gained, rows_after IS NULL OR ${same(sql`top_mark`, sql`mark_now`)} AS has_mark
          FROM (SELECT entry, logged_at, act, revision, base, lowest_cursor FROM state) AS deployed CROSS JOIN progress CROSS JOIN tally
          CROSS JOIN (SELECT count(*) AS imports FROM ${subject.archive} WHERE ${OWN.run} IS NULL) AS unnumbered
        ) AS both_sides
      `,
    ),
  ];
}

/** A column of an archive's progress, as SQL of this type. */
export type Lookup = (column: keyof Progress | "recomputes", type: ColumnType) => Sql;

export const progressOf = (row: Partial<Row>) =>
  Object.fromEntries(Object.keys(PROGRESS_COLUMNS).map((name) => [name, row[name] ?? null])) as Progress;
