import { literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, itemsOf, ordinal, tryCast, zonelessBound } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import type { Range } from "../../time.ts";
import { without } from "../../values/spans.ts";
import type { Basis } from "./basis.ts";
import { partOf } from "./log.ts";
import { OWN, type Subject } from "./subject.ts";

// Each `sealed` entry of the log is one chunk's seal, or ends the seals of a range, and no refresh reads those. Every
// entry with a deployment lists the ranges that have a rule in its `detail`, neighbours joined and without overlap:
//   from/to/run              Sealed.
//   from/to/expired          The history's events there count for nothing.
//   from/to/restored/cursor  An archived row stays until an event past the cursor removes it.

/** The rows of a range are sealed if this run, or an earlier one, added them. */
export interface SealedRange extends Range {
  run: number;
}

export interface RestoredRange extends Range {
  cursor: string;
  /** The cursor is this generation's. In a later one the rows are inherited, which protects them as well. */
  generation: number;
}

export interface RuledRanges {
  /** Expired ones are among them. */
  ranges: readonly SealedRange[];
  expired?: readonly Range[] | undefined;
  restored?: readonly RestoredRange[] | undefined;
}

/** Without a generation it has no restored range. */
export function rangesText({ ranges, expired = [], restored = [] }: RuledRanges, generation?: number): string {
  return [
    ...without(ranges, expired).map(({ from, to, run }) => `${from}/${to}/${run}`),
    ...expired.map(({ from, to }) => `${from}/${to}/expired`),
    ...restored.flatMap((each) =>
      each.generation === generation ? `${each.from}/${each.to}/restored/${each.cursor}` : [],
    ),
  ].join(",");
}

/** Reads a text without restored ranges. An expired one has no rows, and so counts as sealed at run 0. */
export function parseRanges(text: string | undefined): { ranges: SealedRange[]; expired: Range[] } {
  const items = (text ? text.split(",") : []).map((item) => item.split("/"));
  return {
    ranges: items.map(([from = "", to = "", rule]) => ({ from, to, run: rule === "expired" ? 0 : Number(rule) })),
    expired: items.flatMap(([from = "", to = "", rule]) => (rule === "expired" ? { from, to } : [])),
  };
}

export const IS_SEAL = sql`outcome = 'sealed'`;

/** How an entry's `detail` tells of the deletes that its run did not apply. */
export const IGNORED = "The seals ignore ";

export const canBeSealed = ({ time, definition }: Subject) => time !== undefined && definition.kind === "chronotable";

export const mayMeetSeals = (subject: Subject, { rules }: Basis) => canBeSealed(subject) && rules.seals;

/** The relation `sealed_ranges`, unless the run is known to need none. */
export function sealedSteps(subject: Subject, basis: Basis): Sql[] {
  const { time, log, givenRanges, positionType } = subject;
  if (!time || !mayMeetSeals(subject, basis)) return [];
  const part = (index: number) => sql`split_part(item, '/', ${literal(index)})`;
  const bound = (iso: Sql) =>
    time.type === "TIMESTAMP"
      ? tryCast(iso, time.type)
      : zonelessBound(tryCast(sql`replace(${iso}, 'Z', '')`, "TIMESTAMP_NTZ"), time.type);
  const newest =
    givenRanges !== undefined
      ? sql`SELECT ${literal(givenRanges)} AS detail`
      : sql`SELECT detail FROM ${log} WHERE deployment IS NOT NULL ORDER BY entry DESC LIMIT 1`;
  return [
    step(
      sql`sealed_ranges`,
      sql`
        SELECT
          ${bound(part(1))} AS _coldtier_from,
          ${bound(part(2))} AS _coldtier_to,
          ${tryCast(part(3), "BIGINT")} AS _coldtier_sealed_at,
          ${part(3)} = 'expired' AS _coldtier_expired,
          ${ordinal(tryCast(part(4), positionType), positionType)} AS _coldtier_restored_at
        FROM (
          SELECT ${itemsOf(sql`detail`)} AS item
          FROM (${newest}) AS newest
          ${basis.has ? sql`WHERE ${basis.has.seals}` : nothing}
        ) AS items
      `,
    ),
  ];
}

/** Follows a kind of join. Ranges do not overlap, so a row meets at most one. */
export const sealedRangeOf = (time: Sql) => sql`sealed_ranges ON ${time} >= _coldtier_from AND ${time} < _coldtier_to`;

/** Goes after a relation of events, and leaves out those of expired ranges. */
export function unlessExpired(subject: Subject, basis: Basis): Sql {
  if (!subject.time || !mayMeetSeals(subject, basis)) return nothing;
  return sql`ANTI JOIN ${sealedRangeOf(subject.time.column)} AND _coldtier_expired`;
}

/** Of an archived row, after that join. A row that was inserted by hand has no run. */
export const IS_SEALED = sql`coalesce(coalesce(${OWN.run}, 0) <= _coldtier_sealed_at, FALSE)`;

/** Aggregates over a log: how many seals it has, and how many the entry that lists their ranges tells of. */
export const SEAL_COUNTS = {
  found: sql`count(CASE WHEN ${IS_SEAL} THEN 1 END)`,
  listed: partOf(sql`max_by(revision, CASE WHEN deployment IS NOT NULL THEN entry END)`, "seals"),
};

/** Whether the log lacks a seal that an entry's `revision` tells of, or the entry that lists their ranges. */
export function sealsLost(revision: Sql, { found, listed }: typeof SEAL_COUNTS): Sql {
  const recorded = partOf(revision, "seals");
  return sql`
    ${recorded} <> '' AND (
      ${found} < ${cast(sql`nullif(${recorded}, '')`, "BIGINT")}
      OR coalesce(${listed}, '') <> ${recorded}
    )
  `;
}
