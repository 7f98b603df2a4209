import { join, type Sql, sql } from "../../sql/fragment.ts";
import { step, wrapped } from "../../sql/query.ts";
import type { Subject } from "./subject.ts";

/** 1 for an event that adds its row, and -1 for one that removes it. */
export function signOf({ event }: Subject): Sql {
  return sql`CASE WHEN ${event.adds} THEN 1 WHEN ${event.removes} THEN -1 ELSE 0 END`;
}

/**
 * The relation `versions`: each distinct row of `events` whose count some transaction changed, and in the column
 * `wins` whether it is its key's present row. `events` has the history's columns.
 */
export function versionSteps(subject: Subject, key: readonly Sql[], events: Sql): Sql[] {
  const { event, alias, definition } = subject;
  const columns = wrapped(subject.columns);
  const [net, place, age, wins] = [alias("net"), alias("place"), alias("age"), alias("wins")];
  const values = subject.columns.filter((_, index) => !definition.key?.includes(definition.columns[index]?.name ?? ""));
  const newestFirst = [sql`${place} DESC NULLS LAST`, sql`${event.xid} DESC`];
  return [
    step(
      sql`changes_of_count`,
      sql`
        SELECT
          ${columns},
          ${event.xid},
          sum(${signOf(subject)}) AS ${net},
          min(${event.place}) AS ${place}
        FROM ${events}
        GROUP BY ${columns}, ${event.xid}
      `,
    ),
    step(
      sql`last_changes`,
      sql`
        SELECT *, row_number() OVER (PARTITION BY ${columns} ORDER BY ${join(newestFirst)}) AS ${age}
        FROM changes_of_count
        WHERE ${net} <> 0
      `,
    ),
    step(
      sql`versions`,
      sql`
        SELECT
          ${columns},
          ${net} > 0 AND row_number() OVER (
            PARTITION BY ${wrapped(key)}
            ORDER BY ${wrapped([sql`${net} > 0 DESC`, ...newestFirst, ...values.map((value) => sql`${value} DESC NULLS LAST`)])}
          ) = 1 AS ${wins}
        FROM last_changes
        WHERE ${age} = 1
      `,
      sql`-- A row is alive if the last change raised its count. The values settle a tie between a key's live rows.`,
    ),
  ];
}
