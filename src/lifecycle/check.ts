import { type Claim, takeClaims } from "../archive/claims.ts";
import { lastWholeRun } from "../archive/seals.ts";
import { type ArchiveState, readState } from "../archive/state.ts";
import type { Obstacle } from "../lakets/gate.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import type { Range } from "../time.ts";
import { total } from "../total.ts";
import { covers, inside, isBounded, joined, overlaps } from "../values/spans.ts";
import { type ComparedSegment, compareTiers } from "../verify/compare.ts";
import { matchShadow } from "../verify/held.ts";
import { FAULTS, type Fault, type Verdict } from "../verify/judge.ts";
import { readLevels } from "../verify/level.ts";
import { mismatch, outrankedIn } from "../verify/mismatch.ts";
import type { Care } from "./care.ts";

/** The archive holds a partition's rows. `absorbed` are late ones that equal sealed rows. */
export interface Agreement {
  claim: Claim;
  absorbed: number;
}

const ON_THEIR_WAY: Obstacle = { differs: false, reason: "Changes are on their way to the archive." };

/** What `--accept` lets pass: the archive has rows that the table does not. */
const EXCESS: readonly Fault[] = ["not-in-table", "stale-inherited", "surplus-in-history"];

/** Compares table, shadow and archive for partitions that have ended, which are in order. */
export async function checkEnded(
  { project, accept, object }: Care,
  source: Mirrored,
  partitions: readonly Range[],
): Promise<(Agreement | Obstacle)[]> {
  const verdicts: (Agreement | Obstacle)[] = [];
  for (const stretch of joined(partitions)) {
    const own = partitions.filter((each) => covers(stretch, each));
    const compared = await compareTiers(project, source, stretch);
    const { segments, state, standing } = compared;
    // Nothing but a person can say which of two rows with one key is right.
    const outranked = outrankedIn(compared).length > 0 && (await mismatch(project, compared));
    if (outranked) object(outranked);
    const run = lastWholeRun(await readState(project, source.table));
    const claims = await takeClaims(
      project,
      state.definition,
      own.map(({ from, to }) => ({ from, to, run })),
    );
    const late = segments.flatMap(({ segment }) => (segment.late && isBounded(segment) ? segment : []));
    const levels = await readLevels(project, source, state, late);
    // The table is no witness to a late chunk's deletes, so they must all have been applied.
    const unsettled = late.filter((_, index) => !levels[index]?.isLevel);

    for (const claim of claims) {
      const parts = segments.filter(({ segment }) => overlaps(segment, claim));
      const rowsWith = (verdict: Verdict) => total(parts, ({ counts }) => counts[verdict]);
      const faults = (Object.keys(FAULTS) as Fault[]).filter((fault) => rowsWith(fault) > 0);
      const isPending =
        rowsWith("unapplied") + rowsWith("undelivered") > 0 || unsettled.some((each) => overlaps(each, claim));
      const isAccepted =
        accept &&
        faults.length > 0 &&
        faults.every((fault) => EXCESS.includes(fault)) &&
        (await matchShadow(project, source, state, [claim]))[0]?.unheld === 0;

      if (standing.is !== "feeder") verdicts.push({ differs: false, reason: "This shadow does not feed the archive." });
      else if (faults.length > 0 && !isAccepted) {
        const found = faults.map((fault) => `${count(rowsWith(fault), "row")} ${FAULTS[fault]}`);
        verdicts.push({ differs: true, reason: `The tiers differ: ${found.join("; ")}.` });
      } else if (isPending || claim.rows !== total(parts, ({ rows }) => rows.archive)) verdicts.push(ON_THEIR_WAY);
      else verdicts.push({ claim, absorbed: await countAbsorbed(project, state, parts) });
    }
    project.notify({
      kind: "progress",
      label: `${source.table}: clearing`,
      done: verdicts.length,
      total: partitions.length,
      unit: "chunks",
    });
  }
  return verdicts;
}

async function countAbsorbed(
  project: Project,
  state: ArchiveState,
  parts: readonly ComparedSegment[],
): Promise<number> {
  const sealed = parts.filter(({ segment, rows }) => segment.isSealed && !segment.isExpired && rows.table > 0);
  const ranges = inside(
    state.sealing?.ranges ?? [],
    sealed.map(({ segment }) => segment),
  );
  const before = total(await takeClaims(project, state.definition, ranges), ({ rows }) => rows);
  return Math.max(0, total(sealed, ({ rows }) => rows.table - rows.archive) + before);
}
