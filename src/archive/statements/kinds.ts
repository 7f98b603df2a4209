import { join, literal, nothing, perEngine, type Sql, sql } from "../../sql/fragment.ts";
import { cast, inUtc, zonelessBound } from "../../sql/functions.ts";
import { all, step, wrapped } from "../../sql/query.ts";
import type { ColumnType } from "../../sql/types.ts";
import type { Span } from "./plan.ts";
import { digestOf, isMirroredRow, OWN, positionAt, SAME_TRANSACTION_LSNS, type Subject } from "./subject.ts";

// What a statement sets against each other: the pending events, and the archived rows that they may change.

/** The relation `sealed_ranges`. A row is sealed if its time is in one, and its run is no later than that range's. */
function sealedStep({ ledger }: Subject, type: ColumnType, entry: Sql): Sql {
  const bound = (moment: Sql) =>
    type === "TIMESTAMP"
      ? moment
      : zonelessBound(perEngine({ databricks: inUtc(moment), duckdb: cast(moment, "TIMESTAMP_NTZ") }), type);
  return step(
    sql`sealed_ranges`,
    sql`
      SELECT ${bound(sql`range_from`)} AS _coldtier_from, ${bound(sql`range_to`)} AS _coldtier_to, run AS _coldtier_sealed
      FROM ${ledger} WHERE entry = ${entry} AND act = 'sealed'
    `,
  );
}

/** The rows of a table that lie in the span's windows, and may bear on an event of `pending`. */
export function nearPending(subject: Subject, span: Span, table: Sql, ...conditions: Sql[]): Sql {
  const condition = join([...conditions, span.isNear()], "\nAND ");
  return sql`
    SELECT * FROM ${table} AS own
    SEMI JOIN (SELECT ${digestOf(subject)} AS _coldtier_digest FROM pending) AS touched ON _coldtier_digest = ${digestOf(subject)}
    ${subject.axis || conditions.length > 0 ? sql`WHERE ${join([sql`TRUE`, condition], "\nAND ")}` : nothing}
  `;
}

const sealedTime = ({ definition, time }: Subject) => (definition.kind === "plain" ? undefined : time);

const isInSealedRange = (time: Sql) => sql`${time} >= _coldtier_from AND ${time} < _coldtier_to`;

/** A RollUp's sealed ranges take no event. This join leaves out the rows there that meet a condition, and is empty for other tables. */
export function outsideColdBuckets({ definition, time }: Subject, isEvent: Sql): Sql {
  if (definition.kind !== "rollup" || !time) return nothing;
  return sql`ANTI JOIN sealed_ranges ON ${isEvent} AND ${isInSealedRange(time.column)}`;
}

/** These rows of the archive, each with its `kind`, which is sealed, mirrored or held. It goes after `archivedSteps`. */
export function withKinds(subject: Subject, rows: Sql): Sql {
  const time = sealedTime(subject);
  return sql`
    SELECT
      ${wrapped([...subject.columns, OWN.run, OWN.row, OWN.generation, OWN.mark])},
      CASE
        ${time ? sql`WHEN coalesce(${OWN.run}, 0) <= _coldtier_sealed THEN 'sealed'` : nothing}
        WHEN ${isMirroredRow(subject.definition)} THEN 'mirrored'
        ELSE 'held'
      END AS ${subject.alias("kind")}
    FROM (
      ${rows}
    ) AS near
    ${time ? sql`LEFT JOIN sealed_ranges ON ${isInSealedRange(time.column)}` : nothing}
  `;
}

/** Ends in the relation `archived`: these rows of the archive with their kinds, under the seals of the ledger's `entry`. */
export function archivedSteps(subject: Subject, entry: Sql, rows: Sql): Sql[] {
  const time = sealedTime(subject);
  return [time ? sealedStep(subject, time.type, entry) : nothing, step(sql`archived`, withKinds(subject, rows))];
}

/** The relations `pending` and `archived`, from the relation or table `events`. */
export function pendingSteps(subject: Subject, span: Span, events: Sql = subject.history): Sql[] {
  return [
    step(sql`pending`, sql`SELECT * FROM ${events} WHERE ${all(span.isNew, span.isRead)}`),
    ...archivedSteps(subject, span.entry, nearPending(subject, span, subject.archive)),
  ];
}

/** The transactions that the ledger has a word on, by `_coldtier_act`: one was `kept`, or is an erasure's. */
export const notedTransactions = ({ ledger, definition }: Subject) => sql`
  (
    SELECT xid AS _coldtier_xid, min(lsn) AS _coldtier_first, max(lsn) AS _coldtier_last, max(act) AS _coldtier_act
    FROM ${ledger} WHERE fact = 'transaction' AND generation = ${literal(definition.generation)} GROUP BY xid
  ) AS noted
`;

/** Whether a transaction's id and one of its LSNs are those of a row of `notedTransactions`. */
export const isNoted = (xid: Sql, lsn: Sql) =>
  sql`${xid} = _coldtier_xid AND coalesce(${lsn}, 0) > _coldtier_first - ${SAME_TRANSACTION_LSNS} AND coalesce(${lsn}, 0) < _coldtier_last + ${SAME_TRANSACTION_LSNS}`;

/** The event belongs to the transaction `_coldtier_xid`, which has an event at `_coldtier_lsn`, and not to an earlier one of that id. */
export const isOfTransaction = ({ event }: Subject) =>
  sql`${event.xid} = _coldtier_xid AND coalesce(${event.lsn}, 0) > _coldtier_lsn - ${SAME_TRANSACTION_LSNS}`;

/**
 * Of a delete among the events of whole transactions: it is no update. Its transaction does not write the row again,
 * or under a key another row in its place.
 */
export function isNetDelete(subject: Subject): Sql {
  const { event, key } = subject;
  const row = sql`${wrapped(subject.columns)}, ${event.xid}`;
  const isNet = key
    ? sql`NOT bool_or(${event.adds}) OVER (PARTITION BY ${wrapped(key)}, ${event.xid})`
    : sql`
      row_number() OVER (PARTITION BY ${row}, ${event.change} ORDER BY ${event.place})
        > sum(CASE WHEN ${event.change} = 'delete' THEN 0 ELSE ${subject.event.sign} END) OVER (PARTITION BY ${row})
    `;
  return sql`${event.change} = 'delete' AND ${isNet}`;
}

/** On an event of `with_keeps`: it is a delete whose row stays, held. */
export const KEPT = sql`_coldtier_kept`;

/** The relation `with_keeps`: the history, with the column `KEPT`. No delete up to the cursor `after` has it. */
export function keepSteps(subject: Subject, after: string): Sql[] {
  const { history, ledger, event, definition } = subject;
  const kept = sql`${notedTransactions(subject)} ON _coldtier_act = 'kept' AND ${isNoted(event.xid, event.lsn)}`;
  const isSpared = sql`
    EXISTS (
      SELECT 1 FROM ${ledger} AS s
      WHERE s.fact = 'spared' AND s.generation = ${literal(definition.generation)} AND s.xid = e.${event.xid} AND s.place = e.${event.place}
    )
  `;
  return [
    step(
      sql`with_keeps`,
      sql`
        SELECT *, FALSE AS _coldtier_net, FALSE AS ${KEPT} FROM ${history} AS e ANTI JOIN ${kept}
        UNION ALL
        SELECT *, _coldtier_net AND ${event.position} > ${positionAt(subject, after)} AND NOT ${isSpared}
        FROM (SELECT *, ${isNetDelete(subject)} AS _coldtier_net FROM ${history} AS e SEMI JOIN ${kept}) AS e
      `,
    ),
  ];
}
