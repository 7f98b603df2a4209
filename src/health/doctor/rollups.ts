import { pg, quoteText } from "../../sql/postgres.ts";
import { count } from "../../text.ts";
import { describeRange } from "../../time.ts";
import type { Check } from "./check.ts";
import { type DirtyRollup, dirtyRollups } from "./dropping.ts";
import { inTransaction } from "./steps.ts";

export const dirtyBuckets: Check = async (patient) => {
  const rollups = await dirtyRollups(patient);
  if (rollups.length === 0) return undefined;
  const describe = (rollup: DirtyRollup) =>
    `The RollUp ${rollup.name} has ${count(rollup.buckets, "dirty bucket")} (${describeRange(rollup)}) in chunks that ` +
    `${rollup.lost.length === rollup.buckets ? "are dropped" : "retention is about to drop"}.`;
  return {
    code: "DIRTY_BUCKETS",
    severity: "error",
    message: rollups.map(describe).join(" "),
    consequence: "A refresh after the drop recomputes them from the rows that are left, so they shrink or vanish.",
    fix: inTransaction(rollups.flatMap(clean)),
  };
};

const DROPPED_UNTIL = pg`(SELECT max(range_end) FROM lakets._chunk_metadata WHERE chronotable_id = source_chronotable_id AND status = 'dropped')`;

function clean({ id, name, buckets, lost }: DirtyRollup): string[] {
  const forget = [
    "-- These buckets have lost rows already. They keep their values, without the writes that dirtied them.",
    pg`DELETE FROM lakets._rollup_invalidation_log WHERE id IN (${lost});`,
  ];
  const refresh = [
    "-- This skips refresh_lag once, and keeps the refresh out of dropped chunks.",
    pg`UPDATE lakets._rollup_registry SET last_refreshed_at = NULL, watermark = greatest(watermark, bucket_interval + ${DROPPED_UNTIL}) WHERE id = ${id};`,
    pg`SELECT lakets.refresh_rollup(${quoteText(name)});`,
  ];
  return [...(lost.length > 0 ? forget : []), ...(buckets > lost.length ? refresh : [])];
}
