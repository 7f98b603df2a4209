import type { Sql } from "../../sql/fragment.ts";
import { literal, sql } from "../../sql/fragment.ts";
import { cast, itemsOf, zonelessBound } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import type { Range } from "../../time.ts";
import type { Basis } from "./basis.ts";
import { partOf } from "./log.ts";
import type { Subject } from "./subject.ts";
import { OWN } from "./subject.ts";

// Each `sealed` entry of the log is one chunk's seal, and no refresh reads those. Every entry with a deployment lists
// the sealed ranges in its `detail`, neighbours joined.

/** The rows of a range are sealed if this run, or an earlier one, added them. */
export interface SealedRange extends Range {
  run: number;
}

export const rangesText = (ranges: readonly SealedRange[]) =>
  ranges.map(({ from, to, run }) => `${from}/${to}/${run}`).join(",");

export function parseRanges(text: string | undefined): SealedRange[] {
  return (text?.split(",") ?? []).map((item) => {
    const [from = "", to = "", run] = item.split("/");
    return { from, to, run: Number(run) };
  });
}

export const IS_SEAL = sql`outcome = 'sealed'`;

/** How an entry's `detail` tells of the deletes that its run did not apply. */
export const IGNORED = "The seals ignore ";

export const canBeSealed = ({ time, definition }: Subject) => time !== undefined && definition.kind === "chronotable";

export const mayMeetSeals = (subject: Subject, { rules }: Basis) => canBeSealed(subject) && rules.seals;

/** The relation `sealed_ranges`, unless the run is known to need none. */
export function sealedSteps(subject: Subject, basis: Basis): Sql[] {
  const { time, log, unloggedSeals } = subject;
  if (!time || !mayMeetSeals(subject, basis)) return [];
  const part = (index: number) => sql`split_part(item, '/', ${literal(index)})`;
  const bound = (iso: Sql) =>
    time.type === "TIMESTAMP"
      ? cast(iso, time.type)
      : zonelessBound(cast(sql`replace(${iso}, 'Z', '')`, "TIMESTAMP_NTZ"), time.type);
  const newest = unloggedSeals
    ? sql`SELECT ${literal(unloggedSeals)} AS detail`
    : sql`SELECT detail FROM ${log} WHERE deployment IS NOT NULL ORDER BY entry DESC LIMIT 1`;
  return [
    step(
      sql`sealed_ranges`,
      sql`
        SELECT
          ${bound(part(1))} AS _coldtier_from,
          ${bound(part(2))} AS _coldtier_to,
          ${cast(part(3), "BIGINT")} AS _coldtier_sealed_at
        FROM (
          SELECT ${itemsOf(sql`detail`)} AS item
          FROM (${newest}) AS newest
        ) AS items
      `,
    ),
  ];
}

/** Follows a kind of join. Ranges do not overlap, so a row meets at most one. */
export const sealedRangeOf = (time: Sql) => sql`sealed_ranges ON ${time} >= _coldtier_from AND ${time} < _coldtier_to`;

/** Of an archived row, after that join. A row that was inserted by hand has no run. */
export const IS_SEALED = sql`coalesce(coalesce(${OWN.run}, 0) <= _coldtier_sealed_at, FALSE)`;

/** Whether the log lacks a seal that an entry's `revision` tells of, or the entry that lists their ranges. */
export function sealsLost(log: Sql, revision: Sql): Sql {
  const recorded = partOf(revision, "seals");
  const listing = sql`SELECT max(${partOf(sql`revision`, "seals")}) FROM (SELECT revision FROM ${log} WHERE deployment IS NOT NULL ORDER BY entry DESC LIMIT 1) AS newest`;
  return sql`
    ${recorded} <> '' AND (
      (SELECT count(*) FROM ${log} WHERE ${IS_SEAL}) < ${cast(sql`nullif(${recorded}, '')`, "BIGINT")}
      OR coalesce((${listing}), '') <> ${recorded}
    )
  `;
}
