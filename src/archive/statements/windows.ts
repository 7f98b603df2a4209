import { id, join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { asText, commaList, magnitude, typed } from "../../sql/functions.ts";
import { step, wrapped } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import type { Axis, Subject } from "./subject.ts";

const MOST_WINDOWS = 64;

/** An hour, or as many values of an integer key. */
const BUCKET = sql`3600`;

/** The events that a run applies. One without a position is among them, to be reported as unreadable. */
export function isPending({ event, positionType }: Subject, basis: Basis): Sql {
  return sql`
    ${event.position} > ${basis.value("applied_to", positionType)}
    AND ${event.position} <= ${basis.value("read_to", positionType)}
  `;
}

/** For each name, an aggregate over some events, and the function that combines its results. */
type Figures = Record<string, [Sql, "sum" | "min" | "max"]>;

export const COMBINE = { sum: sql`sum`, min: sql`min`, max: sql`max` };

/** The one-row relation `work`: how many events the run has, and the windows that hold them. */
export function workSteps(subject: Subject, basis: Basis): Sql[] {
  const { history, event } = subject;
  const unreadable = sql`
    max(CASE
      WHEN ${event.position} IS NULL OR ${event.xid} IS NULL THEN 'no position or no transaction id'
      WHEN ${event.adds} OR ${event.removes} THEN NULL
      ELSE 'the unknown change type ' || coalesce(${event.change}, 'NULL')
    END)
  `;
  const pending = sql`
    FROM ${history}
    WHERE ${event.position} IS NULL OR (
      ${isPending(subject, basis)}
    )
  `;
  // A job has its survey's windows.
  return windowSteps(basis.surveyed ? undefined : subject.axis, pending, MOST_WINDOWS, {
    events: [sql`count(*)`, "sum"],
    removes: [sql`count_if(${event.removes})`, "sum"],
    unreadable: [unreadable, "max"],
  });
}

export const bucketOf = ({ column, type }: Axis) => sql`floor(${magnitude(column, type)} / ${BUCKET})`;

/**
 * The one-row relation `work`: the `figures` of the events in `from`, and a few `windows` on the axis that hold them.
 * The windows are cut at the widest gaps, so that a year-old correction does not bring in the year between.
 */
export function windowSteps(axis: Axis | undefined, from: Sql, most: number, figures: Figures): Sql[] {
  const entries = Object.entries(figures);
  const tally = join(
    entries.map(([name, [figure]]) => sql`${figure} AS ${id(name)}`),
    ",\n",
  );
  const spanOf = (low: Sql, high: Sql, { type }: Axis) => sql`${asText(low, type)} || '/' || ${asText(high, type)}`;
  if (!axis) {
    return [
      step(
        sql`work`,
        sql`
          SELECT
            ${tally},
            ${typed(null, "STRING")} AS windows
          ${from}
        `,
      ),
    ];
  }

  const size = (value: Sql) => magnitude(value, axis.type);
  const totals = wrapped(entries.map(([name, [, by]]) => sql`${COMBINE[by]}(${id(name)}) AS ${id(name)}`));
  return [
    step(
      sql`buckets`,
      sql`
        SELECT
          min(${axis.column}) AS low,
          max(${axis.column}) AS high,
          ${tally}
        ${from}
        GROUP BY ${bucketOf(axis)}
      `,
    ),
    step(sql`gaps`, sql`SELECT *, ${size(sql`low`)} - lag(${size(sql`high`)}) OVER (ORDER BY low) AS gap FROM buckets`),
    step(
      sql`cuts`,
      sql`
        SELECT *, gap > ${BUCKET} AND row_number() OVER (ORDER BY gap DESC NULLS LAST) < ${literal(most)} AS cut
        FROM gaps
      `,
    ),
    step(
      sql`ranges`,
      sql`
        SELECT
          min(low) AS low, max(high) AS high,
          ${totals}
        FROM (SELECT *, sum(CASE WHEN cut THEN 1 ELSE 0 END) OVER (ORDER BY low) AS part FROM cuts) AS parts
        GROUP BY part
      `,
    ),
    step(
      sql`work`,
      sql`
        SELECT
          ${totals},
          ${commaList(spanOf(sql`low`, sql`high`, axis))} AS windows
        FROM ranges
      `,
    ),
  ];
}

/** Whether a row, named by `prefix`, lies in the run's windows. Empty if the table has no axis. */
export function inWindows({ axis }: Subject, basis: Basis, prefix: Sql = nothing): Sql {
  if (!axis) return nothing;
  const windows =
    basis.surveyed?.windows(axis.type) ??
    (basis.entry?.windows?.split(",") ?? []).map((window) => window.split("/").map((end) => typed(end, axis.type)));
  const column = sql`${prefix}${axis.column}`;
  const tests = windows.map(
    ([low = nothing, high = nothing]) => sql`
      ${column} BETWEEN ${low}
        AND ${high}
    `,
  );
  // A job's windows do not cover the events that have turned up behind the cursor.
  const anywhere = basis.surveyed ? basis.field("late") : nothing;
  return sql`
    (
      ${join([anywhere, sql`${column} IS NULL`, ...tests], "\nOR ")}
    )
  `;
}
