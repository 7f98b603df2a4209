import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast } from "../../sql/functions.ts";
import { step, withSteps } from "../../sql/query.ts";
import { type Guarding, isHot, isOld, transactionSteps } from "./guard.ts";
import { archivedSteps, isNetDelete, isNoted, isOfTransaction, notedTransactions, pendingSteps } from "./kinds.ts";
import type { Span } from "./plan.ts";
import { positionAt, type Subject } from "./subject.ts";

/** Which deletes a keep is about. */
export interface Choice {
  /** Those of the pending transactions that remove rows, or only of the ones that are kept already. */
  pending?: "all" | "kept" | undefined;
  /** Those of the transactions that removed rows between two cursors. */
  between?: { from: string; to: string } | undefined;
  guard: Guarding;
  isLate: boolean;
  /** A row's hash, where Postgres is to be asked about those in `guard.hot`. */
  rowHash?: Sql | undefined;
}

/** The relation `judged`: the chosen transactions' net deletes. One is `asked` about if its row lies in a hot chunk. */
function judgedSteps(subject: Subject, span: Span, { pending, between, guard, isLate, rowHash }: Choice): Sql[] {
  const { history, archive, event } = subject;
  // Whatever else it inserts, a transaction cannot have updated the rows of a dropped chunk.
  const isCold = guard.hot ? sql`NOT ${isHot(subject, guard.hot)}` : isOld(subject, guard);
  const at = (cursor: string) => positionAt(subject, cursor);
  const chosen = [
    pending
      ? sql`
        SELECT xid, lsn, _coldtier_act IS NOT NULL AS is_kept
        FROM transactions LEFT JOIN ${notedTransactions(subject)} ON ${isNoted(sql`xid`, sql`lsn`)}
        WHERE deletes AND (_coldtier_act = 'kept' OR _coldtier_act IS NULL AND ${pending === "all" ? sql`removals + old_removals > 0` : sql`FALSE`})
      `
      : nothing,
    between
      ? sql`
        SELECT ${event.xid} AS xid, min(coalesce(${event.lsn}, 0)) AS lsn, count(_coldtier_act) > 0 AS is_kept
        FROM ${history} LEFT JOIN ${notedTransactions(subject)} ON ${isNoted(event.xid, event.lsn)}
        WHERE ${event.position} > ${at(between.from)} AND ${event.position} <= ${at(between.to)}
        GROUP BY 1
        HAVING sum(${subject.event.sign}) < 0 OR sum(CASE WHEN ${isCold} THEN ${subject.event.sign} END) < 0
      `
      : nothing,
  ];
  const steps = isLate
    ? archivedSteps(subject, span.entry, sql`SELECT * FROM ${archive}`)
    : pendingSteps(subject, span);
  return [
    ...(pending ? [...steps, ...transactionSteps(subject, span, isCold, { isLate })] : []),
    step(
      sql`chosen`,
      sql`
        SELECT xid AS _coldtier_xid, min(lsn) AS _coldtier_lsn, bool_and(is_kept) AS _coldtier_was_kept
        FROM (
          ${join(chosen, "\nUNION ALL\n")}
        ) AS either
        GROUP BY xid
      `,
    ),
    step(
      sql`judged`,
      sql`
        SELECT * FROM (
          SELECT
            _coldtier_xid AS xid, coalesce(${event.lsn}, 0) AS lsn, ${event.place} AS place, ${span.isNew} AS is_new, _coldtier_was_kept AS was_kept,
            ${rowHash ?? sql`0`} AS row_hash, ${rowHash ? isHot(subject, guard.hot) : sql`FALSE`} AS asked,
            ${isNetDelete(subject)} AS is_net
          FROM ${history} AS e JOIN chosen ON ${isOfTransaction(subject)}
          WHERE ${span.isRead}
        ) AS own
        WHERE is_net AND ${isLate ? sql`TRUE` : sql`(is_new OR NOT was_kept)`}
      `,
    ),
  ];
}

const text = (value: Sql) => cast(value, "STRING");

/** One row for each transaction that may have a row to keep. */
export function transactionsQuery(subject: Subject, span: Span, choice: Choice): Sql {
  return withSteps(
    judgedSteps(subject, span, choice),
    sql`
      SELECT
        ${text(sql`xid`)} AS xid, ${text(sql`min(lsn)`)} AS first_lsn, ${text(sql`max(lsn)`)} AS last_lsn, ${text(sql`NOT bool_and(is_new)`)} AS applied,
        ${text(sql`bool_or(was_kept)`)} AS was_kept, ${text(sql`count_if(NOT asked)`)} AS kept, ${text(sql`count_if(asked)`)} AS asked
      FROM judged
      GROUP BY xid
    `,
  );
}

/**
 * One share of the deletes to ask about, oldest first. Equal rows are in one share. `ties` is how many deletes have the
 * same place: without `_sort_by`, several may.
 */
export function askedQuery(subject: Subject, span: Span, choice: Choice, share: number, shares: number): Sql {
  return withSteps(
    judgedSteps(subject, span, choice),
    sql`
      SELECT ${text(sql`xid`)} AS xid, ${text(sql`place`)} AS place, ${text(sql`row_hash`)} AS row_hash, ${text(sql`ties`)} AS ties
      FROM (SELECT *, count(*) OVER (PARTITION BY xid, place) AS ties FROM judged) AS deletes
      WHERE asked AND row_hash % ${literal(shares)} = ${literal(share)}
      ORDER BY deletes.place
    `,
  );
}
