import { SYSTEM_COLUMNS } from "../../history/system-columns.ts";
import { id, join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, fingerprint, itemsOf } from "../../sql/functions.ts";
import { all, step, wrapped } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import { signOf } from "./keyed.ts";
import { CHANGES_STATE } from "./log.ts";
import type { Subject } from "./subject.ts";

// The log's `kept` lists have five kinds of item:
//   xid:low:high:net     A transaction, with its first and last LSN. The deletes that it does not itself offset are set aside.
//   xid:place:0:spared   One of that transaction's deletes, which counts all the same.
//   xid:low:removals     Format 1: a transaction whose removing events are all set aside.
//   xid:place:print:void An event of an erased row, by its fingerprint. It counts for nothing.
//   xid:lsn:0:erasing    A transaction in which `erase` deleted from the shadow. Its deletes are set aside too.

export const erasingItem = (xid: string, lsn: string) => `${xid}:${lsn}:0:erasing`;
export const keptItem = (xid: string, low: string, high: string) => `${xid}:${low}:${high}:net`;
export const sparedItem = (xid: string, place: string) => `${xid}:${place}:0:spared`;

/** Transaction ids wrap around, but only after far more than these 32 GiB of WAL. */
export const SAME_TRANSACTION_LSNS = sql`34359738368`;

/** The items of one of the log's lists of transactions, over this generation. */
export function listed({ log, definition }: Subject, list: Sql, needed: Sql): Sql {
  return sql`
    SELECT ${itemsOf(list)} AS item, read_to
    FROM ${log}
    WHERE ${all(needed, sql`${CHANGES_STATE} AND generation = ${literal(definition.generation)}`)}
  `;
}

export const itemPart = (index: number) => cast(sql`split_part(item, ':', ${literal(index)})`, "BIGINT");

/** The relations `kept_transactions`, `spared_deletes` and `voided_events`, unless the run is known to need none. */
export function keptSteps(subject: Subject, basis: Basis): Sql[] {
  if (!basis.rules.keeps) return [];
  return [
    step(
      sql`kept_items`,
      sql`
        SELECT ${itemPart(1)} AS xid, ${itemPart(2)} AS low, ${itemPart(3)} AS high, split_part(item, ':', 4) AS kind
        FROM (
          ${listed(subject, sql`kept`, all(basis.has?.keeps ?? nothing, sql`kept IS NOT NULL`))}
        ) AS items
      `,
    ),
    step(
      sql`kept_transactions`,
      sql`
        SELECT
          xid,
          low - ${SAME_TRANSACTION_LSNS} AS low,
          CASE WHEN kind = 'net' THEN high ELSE low END + ${SAME_TRANSACTION_LSNS} AS high,
          kind = 'net' AS net,
          kind = 'erasing' AS erases
        FROM kept_items
        WHERE kind NOT IN ('spared', 'void')
      `,
    ),
    step(sql`spared_deletes`, sql`SELECT xid, low AS place FROM kept_items WHERE kind = 'spared'`),
    step(sql`voided_events`, sql`SELECT low AS place, high AS print FROM kept_items WHERE kind = 'void'`),
  ];
}

/** The event `e` belongs to a kept transaction `k`, of which `also` holds. */
export function inKeptTransaction({ event }: Subject, also: Sql = sql`TRUE`): Sql {
  // With BETWEEN, Spark would sort every event and join it to itself, even where nothing is kept.
  const lsn = sql`coalesce(e.${event.lsn}, 0)`;
  return sql`
    EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e.${event.xid} AND ${lsn} >= k.low AND ${lsn} <= k.high
        AND ${also}
    )
  `;
}

export const isDelete = ({ event }: Subject) => sql`${event.change} = 'delete'`;

export function isSpared(subject: Subject): Sql {
  const { event } = subject;
  return sql`EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e.${event.xid} AND s.place = e.${event.place} AND e.${isDelete(subject)})`;
}

/** What tells the event `e` from every other. The feed's own columns salt it, and go when the history is overwritten. */
function identityOf({ definition, columns, event }: Subject) {
  const system = Object.values(SYSTEM_COLUMNS[definition.system]).map(id);
  return {
    place: sql`coalesce(e.${event.place}, 0)`,
    print: fingerprint([...system, ...columns].map((column) => sql`e.${column}`)),
  };
}

/** The item that voids the event `e`. */
export function voidItem(subject: Subject): Sql {
  const { place, print } = identityOf(subject);
  const parts = [sql`coalesce(e.${subject.event.xid}, 0)`, place, print].map((part) => cast(part, "STRING"));
  return sql`concat_ws(':', ${join(parts)}, 'void')`;
}

/** The row `v` of `voided_events` is about the event `e`. */
export function isVoidedBy(subject: Subject): Sql {
  const { place, print } = identityOf(subject);
  return sql`v.place = ${place} AND v.print = ${print}`;
}

/** An erasure has voided the event `e`. */
export const isVoid = (subject: Subject) => sql`EXISTS (SELECT 1 FROM voided_events AS v WHERE ${isVoidedBy(subject)})`;

/** No keep and no erasure sets the event `e` aside. A pre-image is half of an update, which is never kept. */
export function isBeyondKeeps(subject: Subject, basis?: Basis): Sql {
  const isBeyond = sql`
    (
      NOT ${inKeptTransaction(subject, sql`(e.${isDelete(subject)} OR NOT k.net AND e.${subject.event.removes})`)}
      OR ${isSpared(subject)}
    )
    AND NOT ${isVoid(subject)}
  `;
  if (!basis?.has) return isBeyond;
  return sql`
    (
      NOT ${basis.has.keeps}
      OR ${isBeyond}
    )
  `;
}

/** Of a delete: its transaction also writes the row, so that it removes nothing. A window expression. */
export function isOffset(subject: Subject): Sql {
  const { event } = subject;
  const row = sql`${wrapped(subject.columns)}, ${event.xid}`;
  return sql`
    row_number() OVER (PARTITION BY ${row}, ${event.change} ORDER BY ${event.place})
      <= sum(CASE WHEN ${isDelete(subject)} THEN 0 ELSE ${signOf(subject)} END) OVER (PARTITION BY ${row})
  `;
}

/** How many of one generation's state entries have a list, and how many are from before any. */
export const keepCounts = (count: (which: Sql) => Sql) => ({
  lists: count(sql`kept IS NOT NULL`),
  beforeKeeps: count(sql`NOT keeps`),
});

/**
 * Whether the log lacks a keep that an entry's `revision` and `keeps` tell of. Format 1 does not count its keeps, so
 * there an entry from before the first must be left.
 */
export function keepsLost(
  entry: { revision: Sql; keeps: Sql },
  { lists, beforeKeeps }: ReturnType<typeof keepCounts>,
): Sql {
  const recorded = cast(sql`nullif(split_part(${entry.revision}, '.', 2), '')`, "BIGINT");
  return sql`
    ${entry.keeps} AND coalesce(
      ${lists} < ${recorded},
      ${lists} = 0 OR ${beforeKeeps} = 0
    )
  `;
}
