import { id, join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { ordinal } from "../../sql/functions.ts";
import { all, step, withSteps, wrapped } from "../../sql/query.ts";
import type { Definition } from "../definition.ts";
import { revisionOf } from "../definition.ts";
import { countingSteps, stays } from "./changes.ts";
import { convertedColumns, convertedValue, filledColumns } from "./filled.ts";
import { guardSteps, isFirstLoad, isOld } from "./guard.ts";
import { nearPending, pendingSteps, withKinds } from "./kinds.ts";
import type { Span } from "./plan.ts";
import { standingSteps } from "./progress.ts";
import { feedStep, historyShapeStep } from "./shape.ts";
import { sideSteps } from "./sides.ts";
import { BEGINNING, digestOf, type Guard, OWN, positionAt, type Subject } from "./subject.ts";
import { isOriginGone } from "./survey.ts";

/** Literals for a view, since open-source Delta skips no files by a subquery. They change only how quick it is. */
export interface Bound {
  /** The `_timestamp` of the history's first event. */
  origin: string;
  /** A cursor that the archive had reached, and that no transaction lies across. */
  position: string;
}

const lookUp = (value: Sql, relation = sql`standing`) => sql`(SELECT ${value} FROM ${relation} LIMIT 1)`;

/** Ends in the one-row relation `outlook`: whether the survey of a refresh would let it go ahead. */
function outlookSteps(subject: Subject, bound: Bound | undefined): Sql[] {
  const { history, event, definition } = subject;
  const origin = bound ? literal(bound.origin) : lookUp(sql`origin`);
  const at = ordinal(event.position, subject.positionType);
  return [
    historyShapeStep(subject),
    step(
      sql`arrived`,
      sql`
        SELECT
          count_if(${at} > _coldtier_reached) AS uncounted,
          count_if(_coldtier_new AND (${subject.event.sign} = 0 OR ${event.xid} IS NULL)) AS odd
        FROM placed
      `,
    ),
    step(
      sql`outlook`,
      sql`
        SELECT
          ${all(
            sql`act <> 'migrating' AND revision = ${literal(revisionOf(definition))} AND ledger_entry = entry`,
            sql`(NOT recomputes OR act = 'recomputing')`,
            // The ledger may be read at a later instant than the archive.
            sql`logged_at <= now() AND applied_to >= ${literal(BigInt(bound?.position ?? BEGINNING))}`,
            sql`history_fits AND coalesce(odd, 0) = 0 AND (SELECT count(*) FROM ${history}) = coalesce(uncounted, 0) + events_seen`,
            sql`NOT ${isOriginGone(subject, origin)}`,
          )} AS goes
        FROM standing CROSS JOIN arrived CROSS JOIN history_shape
      `,
    ),
  ];
}

/**
 * The relation `at_risk`: the archived rows that a transaction with net removals may meet. The slots are few enough to
 * broadcast, and while there are none Spark opens no file for it.
 */
function atRiskStep(subject: Subject, guard: Guard): Sql {
  const { event, archive } = subject;
  const slot = sql`(${digestOf(subject)} & 1048575)`;
  const rows = sql`
    SELECT /*+ BROADCAST(suspects) */ * FROM ${archive} AS own
    SEMI JOIN (
      SELECT DISTINCT ${slot} AS _coldtier_slot
      FROM placed AS e
      SEMI JOIN (
        SELECT ${event.xid} AS _coldtier_xid FROM placed WHERE _coldtier_new
        GROUP BY ${event.xid}, (${isOld(subject, guard)}) IS TRUE HAVING sum(${subject.event.sign}) < 0
      ) AS removing ON ${event.xid} = _coldtier_xid
      WHERE _coldtier_new AND ${event.removes}
    ) AS suspects ON _coldtier_slot = ${slot}
  `;
  return step(sql`at_risk`, withKinds(subject, rows));
}

/** The rows that waiting events bear on, as they are to be. `counted` lacks the retired columns, so conversions are looked up. */
function touchedRows(subject: Subject, span: Span): Sql {
  const { definition, archive } = subject;
  const converted = convertedColumns(definition);
  const nameOf = (column: Definition["columns"][number]) => id(`_coldtier_converted_${converted.indexOf(column)}`);
  const values = converted.map((column) => sql`${convertedValue(definition, column)} AS ${nameOf(column)}`);
  const lookUp = sql`
    LEFT JOIN (
      SELECT DISTINCT ${wrapped([OWN.run, OWN.row, ...values])}
      FROM (
        ${nearPending(subject, span, archive)}
      ) AS near
    ) AS earlier USING (${OWN.run}, ${OWN.row})
  `;
  return sql`
    SELECT ${filledColumns(definition, (_, column) => sql`coalesce(${id(column.name)}, ${nameOf(column)})`)} FROM counted CROSS JOIN verdict
    ${converted.length > 0 ? lookUp : nothing}
    WHERE CASE WHEN _coldtier_goes THEN ${stays(subject)} ELSE ${subject.alias("order")} IS NULL END
  `;
}

/** The body of `<table>_all`: the archive, with the changes that a refresh would make now. */
export function allQuery(table: Subject, guard: Guard, bound?: Bound): Sql {
  // Spark asks the catalog once for each mention of a table.
  const names = { history: sql`history`, archive: sql`archive`, ledger: sql`ledger`, log: sql`refresh_log` };
  const subject = { ...table, ...names };
  const { event, axis, archive } = subject;
  const columns = filledColumns(subject.definition);
  const earliest = axis && lookUp(sql`min(${axis.column})`, sql`pending`);
  const span: Span = {
    entry: sql`(SELECT max(entry) FROM ledger)`,
    isNew: sql`${event.position} > ${positionAt(subject, lookUp(sql`applied_to`))}`,
    isRead: sql`${event.position} IS NOT NULL`,
    isRecent: sql`${event.xid} <> 0`,
    isNear: () => (axis && earliest ? sql`(${axis.column} >= ${earliest} OR ${axis.column} IS NULL)` : nothing),
  };
  const isFirst = bound ? sql`FALSE` : lookUp(isFirstLoad(sql`applied_to`, sql`rows_now`));
  const digest = digestOf(subject);
  return withSteps(
    [
      ...(["history", "archive", "ledger", "log"] as const).map((name) =>
        step(names[name], sql`SELECT * FROM ${table[name]}`),
      ),
      feedStep(subject),
      ...standingSteps(subject),
      step(
        sql`recent`,
        sql`SELECT * FROM feed WHERE ${event.position} > ${positionAt(subject, bound?.position ?? BEGINNING)}`,
      ),
      step(
        sql`placed`,
        sql`
          SELECT *, ${ordinal(event.position, subject.positionType)} > _coldtier_cursor AS _coldtier_new
          FROM recent CROSS JOIN (SELECT reached AS _coldtier_reached, applied_to AS _coldtier_cursor FROM standing) AS behind
        `,
      ),
      ...outlookSteps(subject, bound),
      ...pendingSteps(subject, span, sql`recent`),
      atRiskStep(subject, guard),
      ...guardSteps({ ...subject, history: sql`placed` }, { ...span, isNew: sql`_coldtier_new` }, guard, isFirst, {
        met: sql`at_risk`,
      }),
      ...sideSteps({ ...subject, history: sql`feed` }, span),
      ...countingSteps(subject),
      step(
        sql`verdict`,
        sql`SELECT coalesce(goes AND NOT (stops OR meets_keep), FALSE) AS _coldtier_goes FROM guard LEFT JOIN outlook ON TRUE`,
      ),
    ],
    join(
      [
        // Rows from before every waiting event need no join.
        axis && earliest
          ? sql`SELECT ${columns} FROM ${archive} WHERE ${axis.column} IS NOT NULL AND coalesce(${axis.column} < ${earliest}, TRUE)`
          : nothing,
        sql`
          SELECT ${columns} FROM ${archive} AS own
          ANTI JOIN (SELECT ${digest} AS _coldtier_digest FROM pending) AS touched ON _coldtier_digest = ${digest}
          WHERE ${all(sql`TRUE`, span.isNear())}
        `,
        touchedRows(subject, span),
      ],
      "\nUNION ALL\n",
    ),
  );
}
