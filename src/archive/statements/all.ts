import { literal, nothing, perEngine, type Sql, sql } from "../../sql/fragment.ts";
import { ordinal, same, tryCast, typed } from "../../sql/functions.ts";
import { all, step, withSteps, wrapped } from "../../sql/query.ts";
import { revisionOf } from "../definition.ts";
import { changeSteps } from "./changes.ts";
import { guardSteps, isFirstLoad } from "./guard.ts";
import { pendingSteps } from "./kinds.ts";
import type { Span } from "./plan.ts";
import { standingSteps } from "./progress.ts";
import { feedStep, historyShapeStep } from "./shape.ts";
import { sideSteps } from "./sides.ts";
import { BEGINNING, type Guard, OWN, positionAt, type Subject, signOf } from "./subject.ts";

/** Literals for a view, since open-source Delta skips no files by a subquery. They change only how quick it is. */
export interface Bound {
  /** The `_timestamp` of the history's first event. */
  origin: string;
  /** A cursor that the archive had reached, and that no transaction lies across. */
  position: string;
}

const { run, row } = OWN;

/**
 * Spark plans a step again for each use, unless it is not deterministic. Delta then reads its statistics again too.
 * The column is never used.
 */
const once = (query: Sql) =>
  sql`SELECT *, ${perEngine({ databricks: sql`rand()`, duckdb: sql`0` })} AS _coldtier_once FROM (${query}) AS shared`;

/** The one-row relation `outlook`: the archive's cursor, and whether the survey of a refresh would let it go ahead. */
function outlookSteps(subject: Subject, bound: Bound | undefined): Sql[] {
  const { history, event, definition, axis } = subject;
  const origin = bound
    ? typed(bound.origin, definition.timestampType)
    : sql`(SELECT ${tryCast(sql`origin`, definition.timestampType)} FROM cursors LIMIT 1)`;
  const isNew = sql`${ordinal(event.position, subject.positionType)} > _coldtier_cursor`;
  const span = (end: Sql) => (axis ? sql`${end}(CASE WHEN ${isNew} THEN ${axis.column} END)` : sql`0`);
  return [
    ...standingSteps(subject),
    step(sql`cursors`, once(sql`SELECT * FROM standing`)),
    historyShapeStep(subject),
    step(
      sql`arrived`,
      sql`
        SELECT
          count_if(${ordinal(event.position, subject.positionType)} > _coldtier_reached) AS uncounted,
          count_if(${isNew} AND (${signOf(subject)} = 0 OR ${event.xid} IS NULL)) AS odd,
          ${span(sql`min`)} AS low, ${span(sql`max`)} AS high
        FROM recent CROSS JOIN (SELECT reached AS _coldtier_reached, applied_to AS _coldtier_cursor FROM cursors) AS behind
      `,
    ),
    step(
      sql`outlook`,
      once(sql`
        SELECT
          entry, applied_to, rows_now, low, high,
          ${all(
            sql`act <> 'migrating' AND revision = ${literal(revisionOf(definition))} AND NOT recomputes AND ledger_entry = entry`,
            // The ledger may be read at a later instant than the archive.
            sql`logged_at <= now() AND applied_to >= ${literal(BigInt(bound?.position ?? BEGINNING))}`,
            sql`history_fits AND coalesce(odd, 0) = 0 AND (SELECT count(*) FROM ${history}) = coalesce(uncounted, 0) + events_seen`,
            sql`(origin IS NULL OR (SELECT 1 FROM ${history} WHERE ${event.timestamp} = ${origin} LIMIT 1) IS NOT NULL)`,
          )} AS goes
        FROM cursors CROSS JOIN arrived CROSS JOIN history_shape
      `),
    ),
  ];
}

/** The body of `<table>_all`: the archive, with the changes that a refresh would make now. */
export function allQuery(table: Subject, guard: Guard, bound?: Bound): Sql {
  const { event, axis, archive } = table;
  const columns = wrapped(table.columns);
  const lookUp = (column: Sql) => sql`(SELECT ${column} FROM outlook LIMIT 1)`;
  const span: Span = {
    entry: lookUp(sql`entry`),
    isNew: sql`${event.position} > ${positionAt(table, lookUp(sql`applied_to`))}`,
    isRead: sql`${event.position} IS NOT NULL`,
    isRecent: sql`${event.xid} <> 0`,
    isNear: () =>
      axis
        ? sql`(${axis.column} BETWEEN ${lookUp(sql`low`)} AND ${lookUp(sql`high`)} OR ${axis.column} IS NULL)`
        : nothing,
  };
  const subject = { ...table, history: sql`feed` };
  const isSameRow = all(...table.columns.map((column) => same(sql`own.${column}`, sql`shown.${column}`)));
  return withSteps(
    [
      feedStep(table),
      step(
        sql`recent`,
        sql`SELECT * FROM feed WHERE ${event.position} > ${positionAt(table, bound?.position ?? BEGINNING)}`,
      ),
      ...outlookSteps(table, bound),
      ...pendingSteps(subject, span, sql`recent`),
      ...guardSteps(
        { ...table, history: sql`recent` },
        span,
        guard,
        lookUp(isFirstLoad(sql`applied_to`, sql`rows_now`)),
      ),
      ...sideSteps(subject, span),
      ...changeSteps(subject),
      step(
        sql`shown`,
        once(sql`
          SELECT changes.* FROM changes
          CROSS JOIN (SELECT 1 AS _coldtier_goes FROM guard CROSS JOIN outlook WHERE goes AND NOT (stops OR meets_keep)) AS verdict
        `),
      ),
    ],
    sql`
      SELECT ${columns} FROM ${archive} AS own
      ANTI JOIN (SELECT ${run}, ${row} FROM shown WHERE ${run} IS NOT NULL) AS shown USING (${run}, ${row})
      WHERE ${run} IS NOT NULL
      UNION ALL
      SELECT ${columns} FROM ${archive} AS own
      ANTI JOIN shown ON _coldtier_action <> 'add' AND shown.${run} IS NULL AND ${isSameRow}
      WHERE own.${run} IS NULL
      UNION ALL
      SELECT ${columns} FROM shown WHERE _coldtier_action <> 'remove'
    `,
  );
}
