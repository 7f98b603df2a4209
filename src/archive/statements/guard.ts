import { formatDuration } from "../../duration.ts";
import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { asText, cast, commaList, hash, magnitude, typed } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import { inRange, type OpenRange } from "../../values/ranges.ts";
import type { Basis } from "./basis.ts";
import { isBeyondKeeps, listed, SAME_TRANSACTION_LSNS } from "./kept.ts";
import { IGNORED, IS_SEALED, mayMeetSeals, sealedRangeOf, unlessExpired } from "./sealed.ts";
import type { Guard, Subject } from "./subject.ts";

export const DEFAULT_MAX_REMOVED = 10_000;

/** The guard's settings, and the ranges in which Postgres is known to have the chunks still. */
export type Guarding = Guard & { hot?: readonly OpenRange[] | undefined };

export const olderThan = (seconds: number) => `, older than retention (${formatDuration(seconds)}).`;

/** Never NULL. */
export function isHot({ definition }: Subject, hot: readonly OpenRange[] = []): Sql {
  const time = definition.columns.find(({ name }) => name === definition.time);
  if (!time || hot.length === 0) return sql`FALSE`;
  return sql`coalesce(${join(
    hot.map((range) => inRange(time, range)),
    "\nOR ",
  )}, FALSE)`;
}

/** Of an event: its row was past its retention when the event arrived. */
export function isOld(subject: Subject, { retentionSeconds, hot }: Guarding): Sql {
  const { time, event, definition } = subject;
  if (!time || !retentionSeconds) return sql`FALSE`;
  const arrived = magnitude(event.timestamp, definition.timestampType);
  const isPast = sql`${magnitude(time.column, time.type)} < ${arrived} - ${literal(retentionSeconds)}`;
  return hot ? sql`${isPast} AND NOT ${isHot(subject, hot)}` : isPast;
}

/**
 * The relation `removing`: the transactions with new events that remove rows, or rows of which `old` holds.
 * It goes after `keptSteps` and `sealedSteps`. The events of sealed rows change nothing, and do not count.
 */
export function removingSteps(subject: Subject, basis: Basis, old: Sql): Sql[] {
  const { history, event, positionType, time } = subject;
  const removedAt = time ? sql`CASE WHEN ${event.removes} THEN ${time.column} END` : typed(null, "DATE");
  const meetsSeals = time && mayMeetSeals(subject, basis);
  return [
    step(
      meetsSeals ? sql`transacted` : sql`guarded_events`,
      sql`
        SELECT
          ${event.xid} AS xid,
          coalesce(${event.lsn}, 0) AS lsn,
          ${event.position} > ${basis.value("guard_from", positionType)} AS is_new,
          CASE WHEN ${event.removes} THEN 1 ELSE -1 END AS removal,
          ${removedAt} AS removed_at,
          ${meetsSeals ? sql`${digestOf(subject)} AS digest,` : nothing}
          ${old} AS is_old
        FROM ${history} AS e
        ${unlessExpired(subject, basis)}
        WHERE ${join(
          [
            sql`${event.xid} BETWEEN ${basis.value("first_xid")} AND ${basis.value("last_xid")}`,
            sql`coalesce(${event.lsn} > ${basis.value("first_lsn")} - ${SAME_TRANSACTION_LSNS}, TRUE)`,
            sql`${event.position} <= ${basis.value("read_to", positionType)}`,
            basis.rules.keeps ? isBeyondKeeps(subject, basis) : nothing,
          ],
          "\nAND ",
        )}
      `,
      sql`-- A transaction counts whole, with the part of it that an earlier run applied.`,
    ),
    ...(meetsSeals ? unsealedSteps(subject, time.column) : []),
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
      sql`removing`,
      sql`
        SELECT * FROM transactions AS t
        WHERE removals + old_removals > 0
        ${notYetPassed(subject, basis)}
      `,
    ),
  ];
}

const digestOf = ({ scope, time }: Subject) => hash(scope.length > 0 ? scope : [time?.column ?? nothing]);

/** Splits `transacted` into `guarded_events`, and those of rows whose archived copies are all sealed. */
function unsealedSteps(subject: Subject, time: Sql): Sql[] {
  return [
    step(
      sql`sealed_span`,
      sql`SELECT min(removed_at) AS low, max(removed_at) AS high FROM transacted JOIN ${sealedRangeOf(sql`removed_at`)}`,
    ),
    step(
      sql`sealed_rows`,
      sql`
        SELECT ${digestOf(subject)} AS digest
        FROM ${subject.archive}
        JOIN ${sealedRangeOf(time)}
        WHERE ${time} BETWEEN (SELECT low FROM sealed_span LIMIT 1) AND (SELECT high FROM sealed_span LIMIT 1)
        GROUP BY 1
        HAVING bool_and(${IS_SEALED})
      `,
    ),
    step(
      sql`marked_events`,
      sql`SELECT e.*, s.digest IS NOT NULL AS is_sealed FROM transacted AS e LEFT JOIN sealed_rows AS s ON s.digest = e.digest`,
    ),
    step(sql`guarded_events`, sql`SELECT * FROM marked_events WHERE NOT is_sealed`),
  ];
}

/**
 * The one-row relation `guard`: what the transactions with new events remove, the objection to that, if any, and a
 * sentence on the deletes that seals have `ignored`.
 */
export function guardSteps(subject: Subject, basis: Basis, settings: Guarding): Sql[] {
  const none = typed(null, "STRING");
  if (basis.entry?.first_xid === null)
    return [
      step(sql`guard`, sql`SELECT ${none} AS items, ${none} AS ignored, ${none} AS objection, FALSE AS removes_old`),
    ];
  const { time, definition } = subject;
  const limit = settings.maxRemoved ?? (definition.kind === "plain" ? undefined : DEFAULT_MAX_REMOVED);
  const retention = time && settings.retentionSeconds;
  const tooMany = limit === undefined ? sql`FALSE` : sql`removals > ${literal(limit)}`;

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
      ? sql`WHEN old_removals > 0 THEN ${objection(sql`old_removals`, sql`old_low`, sql`old_high`, olderThan(retention))}`
      : nothing,
  ];

  const ignored = sql`
    (
      SELECT ${literal(IGNORED)} || ${cast(sql`nullif(count(*), 0)`, "STRING")} || ' delete(s).'
      FROM marked_events WHERE is_sealed AND is_new AND removal = 1
    )
  `;
  return [
    ...removingSteps(subject, basis, isOld(subject, settings)),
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
          ${commaList(sql`item`)} AS items
        FROM removing
      `,
    ),
    step(
      sql`guard`,
      sql`
        SELECT
          items,
          coalesce(old_removals, 0) > 0 AS removes_old,
          ${mayMeetSeals(subject, basis) ? ignored : none} AS ignored,
          ${
            limit === undefined && !retention
              ? none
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
        ${listed(subject, sql`removing`, basis.entry ? nothing : basis.value("late"))}
      ) AS passed
      WHERE passed.item = t.item
    )
  `;
}
