import { formatDuration } from "../../duration.ts";
import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { asText, cast, commaList, itemsOf, secondsAgo, typed } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import type { Guard, Subject } from "./subject.ts";

export const DEFAULT_MAX_REMOVED = 10_000;

/** Transaction ids wrap around, but only after far more than these 32 GiB of WAL. */
const SAME_TRANSACTION_LSNS = sql`34359738368`;

/** The items of one of the log's lists of transactions, over this generation. */
function listed({ log, definition }: Subject, list: Sql, needed: Sql): Sql {
  return sql`
    SELECT ${itemsOf(list)} AS item
    FROM ${log}
    WHERE ${needed} AND outcome = 'started' AND generation = ${literal(definition.generation)}
  `;
}

/** The relation `kept`: the transactions whose deletes `--keep-removed` has set aside. */
export function keptStep(subject: Subject, basis: Basis): Sql {
  if (basis.entry?.keeps === "false") return nothing;
  const part = (index: number) => cast(sql`split_part(item, ':', ${literal(index)})`, "BIGINT");
  return step(
    sql`kept_transactions`,
    sql`
      SELECT ${part(1)} AS xid, ${part(2)} AS lsn
      FROM (
        ${listed(subject, sql`kept`, sql`kept IS NOT NULL`)}
      ) AS items
    `,
  );
}

/** The history as the archive sees it, under the name `e`: without the deletes of kept transactions. */
export function countsForArchive({ event }: Subject, basis: Basis): Sql {
  if (basis.entry?.keeps === "false") return nothing;
  return sql`
    NOT EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e.${event.xid} AND e.${event.removes} AND abs(k.lsn - coalesce(e.${event.lsn}, 0)) < ${SAME_TRANSACTION_LSNS}
    )
  `;
}

/** The one-row relation `guard`: what the transactions with new events remove, and the objection to that, if any. */
export function guardSteps(subject: Subject, basis: Basis, settings: Guard): Sql[] {
  const { history, event, positionType, time, definition } = subject;
  const limit = settings.maxRemoved ?? (definition.kind === "plain" ? undefined : DEFAULT_MAX_REMOVED);
  const retention = time && settings.retentionSeconds;
  const isOld = retention ? sql`${time.column} < ${secondsAgo(retention, time.type)}` : sql`FALSE`;
  const tooMany = limit === undefined ? sql`FALSE` : sql`removals > ${literal(limit)}`;
  const removedAt = time ? sql`CASE WHEN ${event.removes} THEN ${time.column} END` : typed(null, "DATE");

  const objection = (rows: Sql, from: Sql, to: Sql, why: string) => {
    const range = time
      ? sql`coalesce(', dated ' || ${asText(from, time.type)} || ' to ' || ${asText(to, time.type)}, '')`
      : nothing;
    return join([sql`'The history removes ' || ${cast(rows, "STRING")} || ' row(s)'`, range, literal(why)], " || ");
  };
  const objections = [
    limit === undefined
      ? nothing
      : sql`WHEN ${tooMany} THEN ${objection(sql`removals`, sql`low`, sql`high`, `, which is more than max_removed (${limit}).`)}`,
    retention
      ? sql`WHEN old_removals > 0 THEN ${objection(sql`old_removals`, sql`old_low`, sql`old_high`, `, older than retention (${formatDuration(retention)}).`)}`
      : nothing,
  ];

  return [
    keptStep(subject, basis),
    step(
      sql`guarded_events`,
      sql`
        SELECT
          ${event.xid} AS xid,
          coalesce(${event.lsn}, 0) AS lsn,
          ${event.position} > ${basis.value("guard_from", positionType)} AS is_new,
          CASE WHEN ${event.removes} THEN 1 ELSE -1 END AS removal,
          ${removedAt} AS removed_at,
          ${isOld} AS is_old
        FROM ${history} AS e
        WHERE ${join(
          [
            sql`${event.xid} BETWEEN ${basis.value("first_xid")} AND ${basis.value("last_xid")}`,
            sql`coalesce(${event.lsn} > ${basis.value("first_lsn")} - ${SAME_TRANSACTION_LSNS}, TRUE)`,
            sql`${event.position} <= ${basis.value("read_to", positionType)}`,
            countsForArchive(subject, basis),
          ],
          "\nAND ",
        )}
      `,
      sql`-- A transaction counts whole, with the part of it that an earlier run applied.`,
    ),
    step(
      sql`transactions`,
      sql`
        SELECT
          concat_ws(':', xid, min(lsn), sum(removal)) AS item,
          greatest(sum(removal), 0) AS removals,
          greatest(sum(CASE WHEN is_old THEN removal ELSE 0 END), 0) AS old_removals,
          min(removed_at) AS low,
          max(removed_at) AS high,
          max(CASE WHEN is_old THEN removed_at END) AS old_high
        FROM guarded_events
        GROUP BY xid
        HAVING bool_or(is_new)
      `,
    ),
    step(
      sql`removed`,
      sql`
        SELECT
          sum(removals) AS removals,
          min(low) AS low,
          max(high) AS high,
          sum(old_removals) AS old_removals,
          min(CASE WHEN old_removals > 0 THEN low END) AS old_low,
          max(CASE WHEN old_removals > 0 THEN old_high END) AS old_high,
          ${commaList(sql`item`)} AS removing,
          ${commaList(sql`CASE WHEN old_removals > 0 THEN item END`)} AS removing_old
        FROM transactions AS t
        WHERE removals + old_removals > 0
        ${notYetPassed(subject, basis)}
      `,
    ),
    step(
      sql`guard`,
      sql`
        SELECT
          removing,
          CASE WHEN ${tooMany} THEN removing ELSE removing_old END AS offending,
          ${
            limit === undefined && !retention
              ? typed(null, "STRING")
              : sql`
                CASE
                  ${join(objections, "\n")}
                END
              `
          } AS objection
        FROM removed
      `,
    ),
  ];
}

/** Late events could be anywhere, so every transaction is looked at again, but for those that have passed as they are. */
function notYetPassed(subject: Subject, basis: Basis): Sql {
  if (basis.entry?.late === "false") return nothing;
  return sql`
    AND NOT EXISTS (
      SELECT 1 FROM (
        ${listed(subject, sql`removing`, basis.value("late"))}
      ) AS passed
      WHERE passed.item = t.item
    )
  `;
}
