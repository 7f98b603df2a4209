import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { asText, cast, commaList, magnitude, typed } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import type { Subject } from "./subject.ts";

/** A job pays for each window with two subqueries, and the CLI only with two literals. */
const mostWindows = (basis: Basis) => (basis.entry ? 64 : 3);

/** An hour, or as many values of an integer key. */
const BUCKET = sql`3600`;

/** The events that a run applies. One without a position is among them, to be reported as unreadable. */
export function isPending({ event, positionType }: Subject, basis: Basis): Sql {
  return sql`
    ${event.position} > ${basis.value("applied_to", positionType)}
    AND ${event.position} <= ${basis.value("read_to", positionType)}
  `;
}

/**
 * The one-row relation `work`: how many events the run has, and a few windows on the axis that hold them. The windows
 * are cut at the widest gaps, so that a year-old correction does not bring in the year between.
 */
export function workSteps(subject: Subject, basis: Basis): Sql[] {
  const { history, event, axis } = subject;
  const tally = sql`
    count(*) AS events,
    count_if(${event.removes}) AS removes,
    max(CASE
      WHEN ${event.position} IS NULL OR ${event.xid} IS NULL THEN 'no position or no transaction id'
      WHEN ${event.adds} OR ${event.removes} THEN NULL
      ELSE 'the unknown change type ' || coalesce(${event.change}, 'NULL')
    END) AS unreadable
  `;
  const pending = sql`
    FROM ${history}
    WHERE ${event.position} IS NULL OR (
      ${isPending(subject, basis)}
    )
  `;
  if (!axis) {
    return [
      step(
        sql`work`,
        sql`
          SELECT
            ${tally},
            ${typed(null, "STRING")} AS windows
          ${pending}
        `,
      ),
    ];
  }

  const size = (value: Sql) => magnitude(value, axis.type);
  const totals = sql`sum(events) AS events, sum(removes) AS removes, max(unreadable) AS unreadable`;
  return [
    step(
      sql`buckets`,
      sql`
        SELECT
          min(${axis.column}) AS low,
          max(${axis.column}) AS high,
          ${tally}
        ${pending}
        GROUP BY floor(${size(axis.column)} / ${BUCKET})
      `,
    ),
    step(sql`gaps`, sql`SELECT *, ${size(sql`low`)} - lag(${size(sql`high`)}) OVER (ORDER BY low) AS gap FROM buckets`),
    step(
      sql`cuts`,
      sql`
        SELECT *, gap > ${BUCKET} AND row_number() OVER (ORDER BY gap DESC NULLS LAST) < ${literal(mostWindows(basis))} AS cut
        FROM gaps
      `,
    ),
    step(
      sql`ranges`,
      sql`
        SELECT min(low) AS low, max(high) AS high, ${totals}
        FROM (SELECT *, sum(CASE WHEN cut THEN 1 ELSE 0 END) OVER (ORDER BY low) AS part FROM cuts) AS parts
        GROUP BY part
      `,
    ),
    step(
      sql`work`,
      sql`
        SELECT
          ${totals},
          ${commaList(sql`${asText(sql`low`, axis.type)} || '/' || ${asText(sql`high`, axis.type)}`)} AS windows
        FROM ranges
      `,
    ),
  ];
}

/** Whether a row, named by `prefix`, lies in the run's windows. Empty if the table has no axis. */
export function inWindows({ axis }: Subject, basis: Basis, prefix: Sql = nothing): Sql {
  if (!axis) return nothing;
  const lookUp = (window: number, end: number) => {
    const text = sql`nullif(split_part(split_part(windows, ',', ${literal(window)}), '/', ${literal(end)}), '')`;
    return sql`(SELECT ${cast(text, axis.type)} FROM basis WHERE outcome = 'started' LIMIT 1)`;
  };
  const windows = basis.entry
    ? (basis.entry.windows?.split(",") ?? []).map((window) => window.split("/").map((end) => typed(end, axis.type)))
    : Array.from({ length: mostWindows(basis) }, (_, index) => [lookUp(index + 1, 1), lookUp(index + 1, 2)]);
  const column = sql`${prefix}${axis.column}`;
  const tests = windows.map(
    ([low = nothing, high = nothing]) => sql`
      ${column} BETWEEN ${low}
        AND ${high}
    `,
  );
  return sql`
    (
      ${join([sql`${column} IS NULL`, ...tests], "\nOR ")}
    )
  `;
}
