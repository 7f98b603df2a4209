import { sealsBroken } from "../archive/broken-seals.ts";
import { type Checked, checkClaims } from "../archive/claims.ts";
import { readFlows } from "../archive/flow.ts";
import { readSeals, type Seal } from "../archive/seals.ts";
import type { ArchiveState } from "../archive/state.ts";
import type { Problem } from "../errors.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import type { Project } from "../project.ts";
import type { Range } from "../time.ts";
import { inOrder } from "../values/spans.ts";
import { matchShadow } from "./held.ts";
import type { Verdict } from "./judge.ts";
import { readLevels } from "./level.ts";
import type { Comparison, Findings } from "./narrow.ts";
import { whenDelivered } from "./patience.ts";

/**
 * What is wrong or pending in a sealed segment, its seal aside: the late rows that the archive lacks. `shadowRows` are
 * the shadow's in the snapshot.
 */
export async function judgeSealed(
  project: Project,
  source: Mirrored,
  comparison: Comparison,
  range: Range,
  shadowRows: number,
): Promise<Findings["counts"]> {
  const { state } = comparison;
  const [held] = await matchShadow(project, source, state, [range]);
  if (!held?.unheld) return {};
  const look = async (everything: boolean): Promise<Verdict> => {
    const [flow] = await readFlows(project, state, [range]);
    if (flow?.unapplied) return "unapplied";
    if (held.rows !== shadowRows) return "undelivered";
    if ((await readLevels(project, source, state, [range]))[0]?.isLevel) return "archive-differs";
    return everything ? "not-delivered" : "undelivered";
  };
  return { [await whenDelivered(comparison, look, (verdict) => verdict === "undelivered")]: held.unheld };
}

export interface SealReport {
  checked: Checked<Seal>[];
  problem: Problem | undefined;
}

/** Holds the archive against each seal that overlaps the range, whole. It needs no Postgres. */
export async function verifySeals(project: Project, state: ArchiveState, range: Partial<Range>): Promise<SealReport> {
  const seals = state.isMigrating ? [] : inOrder(await readSeals(project, state, range));
  const checked = await checkClaims(project, state.definition, seals);
  const broken = checked.filter(({ holds }) => !holds);
  return { checked, problem: broken.length > 0 ? (await sealsBroken(project, state, broken)).toJSON() : undefined };
}
