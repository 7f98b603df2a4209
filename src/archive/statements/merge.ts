import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, ROW_NUMBER, raise, same } from "../../sql/functions.ts";
import { all, step, withSteps, wrapped } from "../../sql/query.ts";
import { movedStep } from "./ledger.ts";
import type { Draft } from "./log.ts";
import { hasOlderForms } from "./older.ts";
import { type Given, spanOf } from "./plan.ts";
import { tallyStep } from "./progress.ts";
import { OWN, positionAt, type Subject } from "./subject.ts";

const { generation, run, row, mark, held } = OWN;

/** What a MERGE fails with when its range no longer holds the events that were surveyed. */
export const HISTORY_SHIFTED = "The history changed during the refresh, which wrote nothing. Run it again.";

const markAt = ({ value }: Given, cursor: "applied_to" | "read_to") => sql`${value("base")} + ${value(cursor)}`;

/** The one-row relation `moved`, whose one column is 0 unless another writer has come between the survey and now. */
export const fenceStep = (subject: Subject, given: Given) =>
  movedStep(
    subject,
    given.value("entry"),
    given.value("logged"),
    sql`SELECT 1 FROM ${subject.archive} WHERE ${mark} > ${markAt(given, "applied_to")}`,
  );

/** A query for one row, which fails unless the history has the events that were surveyed. */
function historyCheck(subject: Subject, given: Given, isWhole: boolean): Sql {
  const { history, event, definition } = subject;
  const { value } = given;
  const isSame = isWhole
    ? sql`count(*) = ${value("events_seen")} AND (count(*) = 0 OR bool_or(${event.timestamp} = ${cast(value("origin"), definition.timestampType)}))`
    : sql`count(*) = ${value("events_read")} AND coalesce(max(${event.timestamp}) = ${cast(value("newest_at"), definition.timestampType)}, TRUE)`;
  return sql`
    SELECT CASE WHEN NOT (${isSame}) THEN ${literal(HISTORY_SHIFTED)} END AS failure
    FROM ${history}
    WHERE ${all(isWhole ? nothing : sql`${event.position} > ${positionAt(subject, value("read_from"))}`, spanOf(subject, given).isRead)}
  `;
}

export interface Merging {
  /** They end in `changes`. */
  steps: Sql[];
  /** The run reads the whole history. */
  isWhole?: boolean | undefined;
  /** A query for another `failure` to raise. */
  stop?: Sql | undefined;
  /** No archived row can change. Delta has a much quicker way with a MERGE that only inserts. */
  onlyAdds?: boolean | undefined;
}

/** The whole commit of a run. */
export function mergeStatement(
  subject: Subject,
  given: Given,
  { steps, isWhole = false, stop = nothing, onlyAdds }: Merging,
): Sql {
  const { archive, columns, axis } = subject;
  const source = withSteps(
    [
      ...steps,
      fenceStep(subject, given),
      step(sql`failures`, join([stop, historyCheck(subject, given, isWhole)], "\nUNION ALL\n")),
    ],
    sql`
      -- A slow run must not undo a later one.
      SELECT changes.*, ${ROW_NUMBER} AS _coldtier_number FROM changes CROSS JOIN moved WHERE _coldtier_news = 0
      UNION ALL
      SELECT ${wrapped(Array.from({ length: columns.length + 4 }, () => sql`NULL`))}, ${cast(raise(sql`failure`), "STRING")}, NULL
      FROM failures WHERE failure IS NOT NULL
    `,
  );
  const adopted = hasOlderForms(subject) ? columns : [];
  const matched = sql`
    WHEN MATCHED AND _coldtier_action = 'remove' THEN DELETE
    WHEN MATCHED THEN UPDATE SET
      ${join(
        [
          ...[...adopted, generation].map((column) => sql`${column} = change.${column}`),
          sql`${held} = coalesce(change.${held}, archive.${held})`,
          sql`${mark} = ${markAt(given, "read_to")}`,
        ],
        ",\n",
      )}
  `;
  const isSameRow = all(
    sql`archive.${run} = change.${run} AND archive.${row} = change.${row}`,
    axis ? same(sql`archive.${axis.column}`, sql`change.${axis.column}`) : nothing,
    spanOf(subject, given).isNear(sql`archive.`),
  );
  return sql`
    MERGE INTO ${archive} AS archive
    USING (
      ${source}
    ) AS change
    ON ${isSameRow}
    ${onlyAdds ? nothing : matched}
    WHEN NOT MATCHED AND _coldtier_action = 'add' THEN INSERT (
      ${wrapped([...columns, generation, held, row, run, mark])}
    ) VALUES (
      ${wrapped([...columns, generation, held].map((column) => sql`change.${column}`))},
      _coldtier_number, ${given.value("run")}, ${markAt(given, "read_to")}
    )
  `;
}

/** The log's entry for a run whose MERGE has been through. There is none if another writer has fenced that MERGE. */
export function doneDraft(subject: Subject, given: Given, runner: string): Draft {
  const { value } = given;
  const added = step(
    sql`own`,
    sql`SELECT count(*) AS added FROM ${subject.archive} WHERE ${run} > ${value("last_run")}`,
  );
  const copied = [
    "started_at",
    "run",
    "detail",
    "events_read",
    "events_seen",
    "origin",
    "newest_at",
    "read_from",
    "is_doubtful",
    "may_remove",
  ] as const;
  return {
    steps: [tallyStep(subject), added, movedStep(subject, value("entry"), value("logged"))],
    values: {
      runner: literal(runner),
      outcome: sql`'done'`,
      ...Object.fromEntries(copied.map((column) => [column, value(column)])),
      rows_added: sql`added`,
      rows_removed: sql`greatest(${value("rows_before")} + added - rows_now, 0)`,
      rows_after: sql`rows_now`,
      top_mark: sql`mark_now`,
      generation: literal(subject.definition.generation),
      ledger_entry: value("entry"),
      reached: value("read_to"),
      recomputes: sql`FALSE`,
      found_edit: sql`${value("detail")} IS NOT NULL`,
    },
    rest: sql`
      CROSS JOIN tally CROSS JOIN own CROSS JOIN moved
      WHERE _coldtier_news = 0 AND coalesce(mark_now <= ${markAt(given, "applied_to")} OR mark_now = ${markAt(given, "read_to")}, TRUE)
    `,
  };
}
