import { formatDuration } from "../../duration.ts";
import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { asText, cast, hash, magnitude, typed } from "../../sql/functions.ts";
import { all, step } from "../../sql/query.ts";
import { inRange, type OpenRange } from "../../values/ranges.ts";
import { isNoted, KEPT, notedTransactions } from "./kinds.ts";
import { hasOlderForms } from "./older.ts";
import type { Span } from "./plan.ts";
import type { Guard, Subject } from "./subject.ts";
import { digestOf, OWN } from "./subject.ts";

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

/** What differs between the guards of job, CLI and view. */
export interface Weighing {
  /** A condition under which there is anything to weigh. */
  when?: Sql;
  /** The archived rows that a removal may meet, if they are fewer than `archived`. */
  met?: Sql;
  /** The events come from `with_keeps`, and a kept delete does not count. */
  keeps?: boolean;
  /** Events have turned up behind the cursor, so every transaction is weighed. `archived` must be the whole archive. */
  isLate?: boolean;
}

/**
 * The relation `transactions`, for those with pending events. A delete counts if it meets a mirrored row or a pending
 * insert, and no sealed row. A transaction that has such a delete counts whole, with the part that an earlier run applied.
 * It goes after `pendingSteps`.
 */
export function transactionSteps(
  subject: Subject,
  span: Span,
  old: Sql,
  { when = nothing, met = sql`archived`, keeps, isLate }: Weighing = {},
): Sql[] {
  const { history, event, time, alias } = subject;
  const digest = hash(subject.key ?? subject.columns);
  const isWeighed = isLate ? nothing : sql`(${span.isNew} OR ${span.isRecent})`;
  const newest = literal(Math.max(...subject.definition.columns.map(({ since }) => since)));
  const ifOlder = (part: Sql) => (hasOlderForms(subject) ? part : nothing);
  const meets = sql`max(stands) OVER (PARTITION BY digest)`;
  // A pending insert that takes over a sealed row of an older form is as sealed as that row.
  const target = hasOlderForms(subject)
    ? sql`CASE WHEN ${meets} = 1 AND bool_or(older_seal) OVER (PARTITION BY kin) THEN 3 ELSE ${meets} END`
    : meets;
  const removal = sql`removal < 0 OR target BETWEEN 1 AND 2 OR NOT is_new`;
  return [
    step(
      sql`weighed`,
      sql`
        SELECT *, ${target} AS target
        FROM (
          SELECT
            ${ifOlder(sql`${digestOf(subject)} AS kin, FALSE AS older_seal,`)}
            ${digest} AS digest, CASE WHEN ${event.adds} AND ${span.isNew} THEN 1 END AS stands,
            ${event.xid} AS xid, coalesce(${event.lsn}, 0) AS lsn, ${isLate ? sql`TRUE` : span.isNew} AS is_new,
            -${subject.event.sign} AS removal, ${time?.column ?? typed(null, "DATE")} AS row_time, ${old} AS is_old
          FROM ${keeps ? sql`with_keeps` : history}
          WHERE ${all(sql`TRUE`, when, isWeighed, span.isRead, keeps ? sql`NOT ${KEPT}` : nothing)}
          UNION ALL
          SELECT
            ${ifOlder(sql`${digestOf(subject)}, ${alias("kind")} = 'sealed' AND ${OWN.generation} < ${newest},`)}
            ${digest}, CASE WHEN ${OWN.run} IS NULL THEN 4 WHEN ${alias("kind")} = 'sealed' THEN 3 WHEN ${alias("kind")} = 'mirrored' THEN 2 END,
            NULL, NULL, NULL, NULL, NULL, NULL
          FROM ${met}
          WHERE ${all(sql`TRUE`, when)}
        ) AS both_sides
      `,
      sql`-- What an event meets: 1 a pending insert, 2 a mirrored row, 3 a sealed one, 4 an import that has no id yet.`,
    ),
    step(
      sql`transactions`,
      sql`
        SELECT
          xid, min(lsn) AS lsn, bool_or(target = 4) AS meets_import,
          bool_or(is_new AND removal > 0 AND target < 3) AS deletes,
          greatest(sum(removal), 0) AS removals, greatest(sum(CASE WHEN is_old THEN removal END), 0) AS old_removals,
          min(CASE WHEN removal > 0 THEN row_time END) AS low, max(CASE WHEN removal > 0 THEN row_time END) AS high,
          max(CASE WHEN removal > 0 AND is_old THEN row_time END) AS old_high
        FROM weighed
        WHERE xid IS NOT NULL AND (${removal} OR target = 4)
        GROUP BY xid
      `,
    ),
  ];
}

/** A first load is not held to `max_removed`, since its history may have years of deletes. */
export const isFirstLoad = (cursor: Sql, rows: Sql) => sql`${cursor} = -1 AND ${rows} = 0`;

/**
 * Ends in the one-row relation `guard`: whether it `stops` the run, its `objection` even if that does not, and whether
 * the events meet an import or a keep, which are for the CLI to settle.
 */
export function guardSteps(
  subject: Subject,
  span: Span,
  settings: Guarding,
  isFirst: Sql,
  weighing: Weighing = {},
): Sql[] {
  const { time, definition } = subject;
  const limit = settings.maxRemoved ?? (definition.kind === "plain" ? undefined : DEFAULT_MAX_REMOVED);
  const tooMany = limit === undefined ? sql`FALSE` : sql`removals > ${literal(limit)}`;
  const dated = (end: Sql) => asText(end, time?.type ?? "DATE");
  const counted = (figure: Sql) =>
    sql`CASE WHEN deletes AND ${weighing.keeps ? sql`coalesce(_coldtier_act, '') <> 'erasing'` : sql`_coldtier_act IS NULL`} THEN ${figure} END`;
  return [
    ...transactionSteps(subject, span, isOld(subject, settings), weighing),
    step(
      sql`counting`,
      sql`
        SELECT t.*, _coldtier_act AS act, ${counted(sql`removals`)} AS lost, ${counted(sql`old_removals`)} AS lost_old
        FROM transactions AS t
        LEFT JOIN ${notedTransactions(subject)} ON ${isNoted(sql`xid`, sql`lsn`)}
      `,
    ),
    step(
      sql`removed`,
      sql`
        SELECT
          coalesce(sum(lost), 0) AS removals, min(CASE WHEN lost > 0 THEN low END) AS low, max(CASE WHEN lost > 0 THEN high END) AS high,
          coalesce(sum(lost_old), 0) AS old_removals, min(CASE WHEN lost_old > 0 THEN low END) AS old_low, max(CASE WHEN lost_old > 0 THEN old_high END) AS old_high,
          count(CASE WHEN meets_import THEN 1 END) > 0 AS meets_import, count(CASE WHEN deletes AND act = 'kept' THEN 1 END) > 0 AS meets_keep
        FROM counting
      `,
    ),
    step(
      sql`guard`,
      sql`
        SELECT
          meets_import, meets_keep, old_removals > 0 OR ${tooMany} AND NOT (${isFirst}) AS stops,
          'The history removes ' || CASE
            WHEN ${tooMany} THEN concat_ws('', ${cast(sql`removals`, "STRING")}, ' row(s)', ', dated ' || ${dated(sql`low`)} || ' to ' || ${dated(sql`high`)}, ${literal(`, which is more than max_removed (${limit}).`)})
            WHEN old_removals > 0 THEN ${cast(sql`old_removals`, "STRING")} || ' row(s), dated ' || ${dated(sql`old_low`)} || ' to ' || ${dated(sql`old_high`)} || ${literal(olderThan(settings.retentionSeconds ?? 0))}
          END AS objection
        FROM removed
      `,
    ),
  ];
}
