import { nothing, type Sql, sql } from "../../sql/fragment.ts";
import { hash } from "../../sql/functions.ts";
import { all, step } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import { comparisonOf } from "./comparison.ts";
import { keptSteps } from "./kept.ts";
import { sealedSteps } from "./sealed.ts";
import { beginningOf, type Subject } from "./subject.ts";
import { inWindows, isPending } from "./windows.ts";

/** Spark cannot tell how few rows a filter leaves. This many hashes are safe to hand to every executor. */
const BROADCAST_EVENTS = 2_000_000;

/** Whether the run is known to recompute everything, so that nothing is gained by narrowing. */
export function isFull({ definition }: Subject, basis: Basis): boolean {
  return basis.entry?.applied_to === beginningOf(definition);
}

/**
 * The relation `changes`: what turns the archive into what the history says, up to the run's cursor. The column
 * `action` holds add, remove, adopt or recount. Rows are recomputed rather than adjusted, so a repeat changes nothing.
 */
export function changeSteps(subject: Subject, basis: Basis): Sql[] {
  const { history, archive, event, alias, positionType } = subject;
  const narrows = subject.scope.length > 0 && !isFull(subject, basis);
  const digest = alias("hash");
  const hint = Number(basis.entry?.events_read) <= BROADCAST_EVENTS ? sql`/*+ BROADCAST(touched) */ ` : nothing;
  const rowsOf = (table: Sql, ...conditions: Sql[]) =>
    narrows
      ? sql`
        SELECT ${hint}e.*
        FROM ${table} AS e
        SEMI JOIN touched ON touched.${digest} = ${hash(subject.scope.map((column) => sql`e.${column}`))}
        WHERE ${all(...conditions, inWindows(subject, basis))}
      `
      : sql`
        SELECT * FROM ${table} AS e
        WHERE ${all(...conditions)}
      `;
  const { steps, from, isChange } = comparisonOf(subject, basis, {
    events: rowsOf(history, sql`${event.position} <= ${basis.value("read_to", positionType)}`),
    archived: rowsOf(archive, sql`TRUE`),
    numbersRows: true,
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
