import { join, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { hash } from "../../sql/functions.ts";
import { all, step } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import { comparisonOf } from "./comparison.ts";
import { keptSteps } from "./kept.ts";
import { sealedSteps } from "./sealed.ts";
import { idsOf, inSlice, type Slice, WHOLE_RUN_IDS } from "./slices.ts";
import { beginningOf, type Subject } from "./subject.ts";
import { inWindows, isPending } from "./windows.ts";

/** Spark cannot tell how few rows a filter leaves. This many hashes are safe to hand to every executor. */
const BROADCAST_EVENTS = 2_000_000;

/** Whether the run is known to recompute everything, so that nothing is gained by narrowing. */
export function isFull({ definition }: Subject, basis: Basis): boolean {
  return basis.entry?.applied_to === beginningOf(definition);
}

/** Which rows the run can change, as a condition on the axis. Empty if that is any. */
export function reachOf(subject: Subject, basis: Basis, slice?: Slice, prefix: Sql = nothing): Sql {
  if (slice) return inSlice(subject, slice, prefix);
  return isFull(subject, basis) ? nothing : inWindows(subject, basis, prefix);
}

/**
 * The relation `changes`: what turns the archive into what the history says, up to the run's cursor. The column
 * `action` holds add, remove, adopt or recount. Rows are recomputed rather than adjusted, so a repeat changes nothing.
 */
export function changeSteps(subject: Subject, basis: Basis, slice?: Slice): Sql[] {
  const { history, archive, event, alias, positionType } = subject;
  const narrows = subject.scope.length > 0 && !isFull(subject, basis);
  const digest = alias("hash");
  const hint = Number(basis.entry?.events_read) <= BROADCAST_EVENTS ? sql`/*+ BROADCAST(touched) */ ` : nothing;
  const upTo = (cursor: "applied_to" | "read_to") => sql`${event.position} <= ${basis.value(cursor, positionType)}`;
  const rowsOf = (table: Sql, condition: Sql) => sql`
    SELECT ${narrows ? hint : nothing}e.*
    FROM ${table} AS e
    ${narrows ? sql`SEMI JOIN touched ON touched.${digest} = ${hash(subject.scope.map((column) => sql`e.${column}`))}` : nothing}
    WHERE ${all(condition, reachOf(subject, basis, slice))}
  `;
  const pending = sql`
    SELECT * FROM ${history}
    WHERE ${isPending(subject, basis)}
  `;
  const { steps, from, isChange } = comparisonOf(subject, basis, {
    events: narrows
      ? join([pending, rowsOf(history, upTo("applied_to"))], "\nUNION ALL\n")
      : rowsOf(history, upTo("read_to")),
    archived: rowsOf(archive, sql`TRUE`),
    numbersRows: slice ? idsOf(slice) : WHOLE_RUN_IDS,
  });

  return [
    narrows
      ? step(
          sql`touched`,
          sql`
            SELECT ${hash(subject.scope)} AS ${digest}
            FROM ${history}
            WHERE ${isPending(subject, basis)}
          `,
          sql`-- The hash only narrows the search. Rows are compared by their values.`,
        )
      : nothing,
    ...keptSteps(subject, basis),
    ...sealedSteps(subject, basis),
    ...steps,
    step(sql`changes`, sql`SELECT * FROM ${from} WHERE ${isChange}`),
  ];
}
