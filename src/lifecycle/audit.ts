import { sealsBroken } from "../archive/broken-seals.ts";
import { checkClaims } from "../archive/claims.ts";
import { gapsIn, nameOfSeal, readSeals, type Seal, sealAsTheyStand, sealsAround, versionOf } from "../archive/seals.ts";
import type { ArchiveState } from "../archive/state.ts";
import { describeRanges, type Range } from "../time.ts";
import { total } from "../total.ts";
import type { OpenRange } from "../values/ranges.ts";
import { inOrder, inside } from "../values/spans.ts";
import type { Care } from "./care.ts";

/** What one pass audits: so many seals, or fewer once they have so many rows. */
export const AUDIT_BUDGET = { seals: 10, rows: 10_000_000 };

export interface Audit {
  /** The seals that were found whole, and in which version of the archive. */
  whole: Seal[];
  version: number | undefined;
  /** The ranges of those that were not. */
  broken: Range[];
}

/**
 * Holds the archive against the seals that were checked longest ago, and against all in the `doubted` ranges. Past the budget, it
 * takes every seal after a change from outside, while time travel can still undo that. `chunks` cut a lost seal's range.
 */
export async function auditSeals(
  care: Care,
  state: ArchiveState,
  chunks: () => Promise<readonly OpenRange[]>,
  doubted: readonly Range[],
): Promise<Audit> {
  const { project, accept, dryRun } = care;
  const { definition, sealing } = state;
  const { table } = definition;
  if (!sealing || state.isMigrating)
    return { whole: [], version: undefined, broken: state.isMigrating ? [...doubted] : [] };

  const oldest = await readSeals(project, state, { limit: AUDIT_BUDGET.seals });
  const every = accept || sealing.hasGaps || oldest[0]?.isInDoubt ? await readSeals(project, state) : [];
  const inBudget = oldest.filter((_, index) => total(oldest.slice(0, index), ({ rows }) => rows) < AUDIT_BUDGET.rows);
  const due = [
    ...(await sealsAround(project, state, doubted)),
    ...inBudget,
    ...every.filter(({ isInDoubt }) => accept || isInDoubt),
  ];

  const version = await versionOf(project, definition);
  const checked = await checkClaims(project, definition, [
    ...new Map(due.map((seal) => [nameOfSeal(seal), seal])).values(),
  ]);
  const broken = inOrder(
    checked.filter(({ holds }) => !holds).map((each) => ({ ...each, ...each.claim, rows: each.rows })),
  );
  if (broken.length > 0 && !accept) care.object((await sealsBroken(project, state, broken)).toJSON());

  const gaps = sealing.hasGaps ? gapsIn(sealing, every, await chunks()) : [];
  const again = checked.filter(({ claim, holds, isOutdated, rows }) =>
    holds ? isOutdated && rows === claim.rows : accept,
  );
  const ranges = [
    ...gaps,
    ...inside(
      sealing.ranges,
      again.map(({ claim }) => claim),
    ),
  ];
  if (!dryRun && (ranges.length > 0 || sealing.hasGaps)) await sealAsTheyStand(project, state, ranges);
  const warn = (message: string) => project.notify({ kind: "warning", table, message });
  if (gaps.length > 0)
    warn(`The ledger has no count of ${describeRanges(gaps)} that are sealed, so they are sealed again as they stand.`);
  if (broken.length > 0 && accept)
    warn(`${describeRanges(broken)} differ from their seals, and are sealed again as they stand, as --accept asks.`);
  return {
    whole: checked.flatMap(({ claim, holds }) => (holds ? claim : [])),
    version,
    broken: accept ? [] : broken.map(({ from, to }) => ({ from, to })),
  };
}
