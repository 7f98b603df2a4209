import { join, literal, nothing, type Sql, sql, word } from "../../sql/fragment.ts";
import { asText, cast, commaList, magnitude, ordinal, tryCast, typed } from "../../sql/functions.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import { revisionOf } from "../definition.ts";
import { isOld } from "./guard.ts";
import { asTexts } from "./ledger.ts";
import { CLI_COLUMNS, PLAN_COLUMNS } from "./plan.ts";
import { type Lookup, standingSteps } from "./progress.ts";
import { archiveShapeStep, historyShapeStep } from "./shape.ts";
import { type Guard, positionAt, type Subject, scopedTime } from "./subject.ts";

// The first statement of a run: where the archive stands, what has arrived since, and whether anything is in the way.

export const EDITED = "The archive was changed outside coldtier";
const MOST_WINDOWS = 64;
/** An hour, or as many values of an integer key. */
const BUCKET = sql`3600`;

/** Literals, where the caller has them, since open-source Delta skips no files by a subquery. */
export interface Known {
  /** A cursor that is no later than the run's `read_from`. If it is later, the survey says `is_late`. */
  after?: string | undefined;
  /** A job has to look it up, and checks it in its next statement. */
  origin?: string | null | undefined;
}

const lookUp = (value: Sql) => sql`(SELECT ${value} FROM outset LIMIT 1)`;

/** The relation `waiting`: the events that the log does not answer for, with the few columns that a survey needs. */
function waitingStep(subject: Subject, guard: Guard, { after }: Known): Sql {
  const { history, event, axis, time } = subject;
  // A column outranks an alias of its name, so this runs on a history that has lost the column too.
  const named = [axis, scopedTime(subject) ? undefined : time];
  const blanks = named.map((each) => (each ? sql`${typed(null, each.type)} AS ${each.column}` : nothing));
  const lenient = time && { ...time, column: tryCast(time.column, time.type) };
  const start = positionAt(subject, after ?? lookUp(sql`least(applied_to, reached)`));
  return step(
    sql`waiting`,
    sql`
      SELECT
        ${join([...blanks, sql`${axis ? tryCast(axis.column, axis.type) : sql`0`} AS _coldtier_axis`])},
        ${ordinal(event.position, subject.positionType)} AS _coldtier_at, ${event.xid} AS _coldtier_xid, ${event.lsn} AS _coldtier_lsn, ${event.timestamp} AS _coldtier_arrived,
        ${subject.event.sign} AS _coldtier_sign,
        ${isOld({ ...subject, time: lenient }, guard)} AS _coldtier_old
      FROM ${history}
      WHERE ${event.position} > ${start} OR ${event.position} IS NULL
    `,
  );
}

/** Each figure of some events, and the function that combines it over several groups. */
const FIGURES = {
  events: [sql`count(_coldtier_at)`, sql`sum`],
  uncounted: [sql`count_if(coalesce(_coldtier_at > _coldtier_reached, TRUE))`, sql`sum`],
  arrived: [sql`count_if(_coldtier_at > _coldtier_reached)`, sql`sum`],
  removes: [sql`count_if(_coldtier_sign < 0)`, sql`sum`],
  net: [sql`sum(_coldtier_sign)`, sql`min`],
  odd: [sql`count_if(_coldtier_sign = 0 OR _coldtier_at + _coldtier_xid IS NULL)`, sql`sum`],
  last_position: [sql`max(_coldtier_at)`, sql`max`],
  first_at: [sql`min(_coldtier_arrived)`, sql`min`],
  last_at: [sql`max(_coldtier_arrived)`, sql`max`],
  first_xid: [sql`min(nullif(_coldtier_xid, 0))`, sql`min`],
  last_xid: [sql`max(nullif(_coldtier_xid, 0))`, sql`max`],
  first_lsn: [sql`min(_coldtier_lsn)`, sql`min`],
} as const;

/**
 * The one-row relation `work`: those figures, and a few `windows` on the axis that hold the events. They are cut at the
 * widest gaps, so that a year-old correction does not bring in the year between.
 */
function workSteps({ axis }: Subject, most: number): Sql[] {
  const figures = Object.entries(FIGURES);
  const combined = wrapped(figures.map(([name, [, by]]) => sql`${by}(${word(name)}) AS ${word(name)}`));
  const type = axis?.type ?? "BIGINT";
  const size = (value: Sql) => magnitude(value, type);
  const spans = sql`min(low) AS low, max(high) AS high`;
  return [
    step(
      sql`parts`,
      sql`
        SELECT
          floor(${size(sql`_coldtier_axis`)} / ${BUCKET}) AS bucket, min(_coldtier_axis) AS low, max(_coldtier_axis) AS high,
          ${wrapped(figures.map(([name, [figure]]) => sql`${figure} AS ${word(name)}`))}
        FROM waiting CROSS JOIN (SELECT reached AS _coldtier_reached, least(applied_to, reached) AS _coldtier_from FROM outset) AS behind
        WHERE coalesce(_coldtier_at > _coldtier_from, TRUE)
        GROUP BY 1, _coldtier_xid, _coldtier_old
      `,
      sql`-- By hour and transaction. If no part has a net below zero, the guard has nothing to weigh.`,
    ),
    step(
      sql`gaps`,
      sql`
        SELECT ${spans}, bucket - lag(bucket) OVER (ORDER BY bucket) AS gap,
          ${combined}
        FROM parts GROUP BY bucket
      `,
    ),
    step(
      sql`cuts`,
      sql`SELECT *, gap > 2 AND row_number() OVER (ORDER BY gap DESC, low) < ${literal(most)} AS cut FROM gaps`,
    ),
    step(
      sql`spans`,
      sql`
        SELECT *, min(low) OVER (PARTITION BY part) AS first_low, max(high) OVER (PARTITION BY part) AS last_high
        FROM (SELECT *, count_if(coalesce(cut, FALSE)) OVER (ORDER BY low) AS part FROM cuts) AS numbered
      `,
    ),
    step(
      sql`work`,
      sql`
        SELECT ${commaList(sql`CASE WHEN low = first_low THEN ${asText(sql`low`, type)} || '/' || ${asText(sql`last_high`, type)} END`)} AS windows,
          ${combined}
        FROM spans
      `,
    ),
  ];
}

/** Whether the history lacks the event that it began with, whose `_timestamp` is this text. */
export const isOriginGone = ({ history, event, definition }: Subject, origin: Sql) =>
  sql`(${origin} IS NOT NULL AND (SELECT 1 FROM ${history} WHERE ${event.timestamp} = ${cast(origin, definition.timestampType)} LIMIT 1) IS NULL)`;

/** Ends in the one-row relation `survey`, which has the columns of a plan. */
export function surveySteps(subject: Subject, guard: Guard, known: Known, windows = MOST_WINDOWS): Sql[] {
  const { history, definition } = subject;
  const arrival = (time: Sql) => asText(time, definition.timestampType);
  const hasOrigin = known.origin ? sql`NOT ${isOriginGone(subject, typed(known.origin, "STRING"))}` : sql`TRUE`;
  const rows = (figure: Sql) => cast(figure, "STRING");
  return [
    ...standingSteps(subject),
    step(
      sql`outset`,
      sql`SELECT *, random() AS once FROM standing`,
      sql`-- Spark works a step out again for each use, unless it may vary.`,
    ),
    waitingStep(subject, guard, known),
    ...workSteps(subject, windows),
    historyShapeStep(subject),
    archiveShapeStep(subject),
    step(
      sql`facts`,
      sql`
        SELECT
          *,
          (SELECT count(*) FROM ${history}) - coalesce(uncounted, 0) - events_seen AS surplus,
          ${hasOrigin} AS has_origin,
          imports > 0 AS has_imports,
          rows_now < rows_after - coalesce(removes, 0) AS has_lost,
          rows_now > rows_after + CASE WHEN applied_to > reached THEN events ELSE 0 END AS has_gained
        FROM outset CROSS JOIN work CROSS JOIN history_shape CROSS JOIN archive_shape
      `,
      sql`-- surplus: how many more events lie up to the cursor than did when it was set.`,
    ),
    step(
      sql`survey`,
      sql`
        SELECT
          CASE
            WHEN ledger_entry > entry THEN 'LOG_DAMAGED'
            WHEN act = 'migrating' OR revision <> ${literal(revisionOf(definition))} THEN 'REDEPLOYED'
            WHEN NOT (history_fits AND has_origin) OR surplus < 0 OR applied_to > greatest(reached, last_position) THEN 'HISTORY_CHANGED'
            WHEN lacking IS NOT NULL THEN 'ARCHIVE_CHANGED'
            WHEN odd > 0 THEN 'UNREADABLE_EVENT'
            WHEN surplus > 0 OR recomputes OR has_lost THEN 'BEYOND_THE_JOB'
          END AS reason,
          CASE
            WHEN lacking IS NOT NULL THEN ${literal(`${EDITED}: its column `)} || lacking || ' is gone or has another type.'
            WHEN has_lost OR has_gained THEN ${literal(`${EDITED}: it has `)} || ${rows(sql`rows_now`)} || ' row(s) where the last refresh left ' || ${rows(sql`rows_after`)} || '.'
          END AS detail,
          history_fits AND lacking IS NULL AS fits, revision, now() AS started_at, entry, logged, base,
          run AS last_run, greatest(run, run_now) + 1 AS run,
          least(applied_to, reached) AS read_from, applied_to, greatest(applied_to, reached, last_position) AS read_to,
          coalesce(events, 0) AS events_read, events_seen + surplus + coalesce(arrived, 0) AS events_seen,
          coalesce(origin, ${arrival(sql`first_at`)}) AS origin, coalesce(${arrival(sql`last_at`)}, newest_at) AS newest_at,
          CASE WHEN has_lost OR has_gained OR rows_after IS NULL THEN rows_now ELSE rows_after END AS rows_before,
          is_doubtful OR has_imports OR NOT is_as_left AS is_doubtful, coalesce(net < 0, FALSE) AS may_remove, has_imports, first_xid, last_xid, first_lsn,
          windows, removes, surplus > 0 AS is_late, recomputes
        FROM facts
      `,
    ),
  ];
}

/** For the CLI: the plan, as text. */
export function surveyQuery(subject: Subject, guard: Guard, known: Known): Sql {
  return withSteps(
    surveySteps(subject, guard, known),
    sql`SELECT ${asTexts({ ...PLAN_COLUMNS, ...CLI_COLUMNS })} FROM survey`,
  );
}

/** The one-row relation `history_now`: whether it has been `overwritten` since a progress, and its `surplus`. */
export function continuityStep(subject: Subject, value: Lookup): Sql {
  const { history, event } = subject;
  return step(
    sql`history_now`,
    sql`
      SELECT surplus, surplus < 0 OR ${isOriginGone(subject, value("origin", "STRING"))} AS overwritten
      FROM (
        SELECT (SELECT count(*) FROM ${history}) - count(*) - ${value("events_seen", "BIGINT")} AS surplus
        FROM ${history}
        WHERE ${event.position} > ${positionAt(subject, value("reached", "BIGINT"))} OR ${event.position} IS NULL
      ) AS counted
    `,
  );
}
