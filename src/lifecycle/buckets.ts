import { findChangedBuckets, rewriteBuckets } from "../archive/buckets.ts";
import { type ArchiveState, readState } from "../archive/state.ts";
import { listPartitions } from "../lakets/chunks.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import type { Partition } from "../lakets/partitions.ts";
import { countDifferences } from "../lakets/reconcile.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { sameName } from "../text.ts";
import { describeRanges, type Range } from "../time.ts";
import { inOrder, inside, without } from "../values/spans.ts";
import { readLevels } from "../verify/level.ts";
import { within } from "../verify/postgres-side.ts";
import type { Care } from "./care.ts";

/** Seals a RollUp's cold buckets, and lifts the seals of those that are whole again. Returns how many ranges it has sealed. */
export async function sealBuckets(care: Care, rollup: Mirrored): Promise<number> {
  const { project, dryRun } = care;
  const state = await readState(project, rollup.table);
  if (!rollup.time || !sameName(rollup.time, state.definition.time ?? "")) return 0;
  const { cold, whole, drops } = await findChangedBuckets(project, rollup, state);
  const settled = await amongSettled(project, rollup, state, inOrder([...cold, ...whole]));
  const waiting = without([...cold, ...whole], settled);
  if (waiting.length > 0) {
    const message = `The archive has yet to agree with the RollUp on ${describeRanges(inOrder(waiting))}, whose chunks were dropped or restored.`;
    care.await({ key: "NOT_SEALED", message });
  }
  const [sealing, lifting] = [inside(cold, settled), inside(whole, settled)];
  if (settled.length > 0 && !dryRun) await rewriteBuckets(project, state, { cold: sealing, whole: lifting, drops });
  return sealing.length;
}

/** Those of these ranges in which RollUp, shadow and applied history have the same rows. */
async function amongSettled(project: Project, rollup: Mirrored, state: ArchiveState, ranges: readonly Range[]) {
  const levels = await readLevels(project, rollup, state, ranges);
  const settled: Range[] = [];
  for (const range of ranges.filter((_, index) => levels[index]?.isLevel)) {
    const { missing, surplus } = await inPostgres(project, async (connection) => {
      const [partition] = (await listPartitions(connection, rollup)) as [Partition];
      return countDifferences(connection, { source: rollup, partition, only: within(rollup, range), exact: true });
    });
    if (missing + surplus === 0) settled.push(range);
  }
  return settled;
}
