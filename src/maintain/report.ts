import type { Problem } from "../errors.ts";
import type { Finding } from "../health/doctor/check.ts";
import type { GateChange } from "../lakets/gating.ts";
import type { MirrorChange } from "../lakets/mirroring.ts";

const COUNTS = [
  "eventsRead",
  "backfilled",
  "outdated",
  "cleared",
  "returned",
  "sealed",
  "recovered",
  "pruned",
  "expired",
  "expiredRows",
  "evicted",
  "audited",
] as const;

/** What a pass did to one table, or with `dryRun` would do as things stand. */
export interface MaintainedTable {
  table: string;
  /**
   * `waiting` has work left that a later pass will do. `stopped` needs a person, and `failed` met an error. Both have
   * `problems`.
   */
  outcome: "ok" | "waiting" | "stopped" | "failed";
  /** As `deploy-views` would put it. Null if it did not get through. */
  deployment: "created" | "migrated" | "updated" | "unchanged" | null;
  gate: GateChange;
  mirror: MirrorChange;
  eventsRead: number;
  /** Rows added to the shadow. */
  backfilled: number;
  /** Rows of an earlier history that left the archive, as their live chunk no longer has them. */
  outdated: number;
  /** Chunks cleared for retention, late partitions handed back to it, and chunks sealed. */
  cleared: number;
  returned: number;
  sealed: number;
  /** Rows taken back from the history after someone else's prune, and rows deleted from the shadow. */
  recovered: number;
  pruned: number;
  /** Chunks that left the archive for good, and their rows. */
  expired: number;
  expiredRows: number;
  /** Leases that had ended, and seals that were found whole. */
  evicted: number;
  audited: number;
  waiting: string[];
  /** Those of `doctor`. */
  warnings: Finding[];
  problems: Problem[];
}

export function blankReport(table: string): MaintainedTable {
  const counts = Object.fromEntries(COUNTS.map((name) => [name, 0])) as Record<(typeof COUNTS)[number], number>;
  return {
    table,
    outcome: "ok",
    deployment: null,
    gate: "none",
    mirror: "none",
    ...counts,
    waiting: [],
    warnings: [],
    problems: [],
  };
}

export const isChange = (change: GateChange | MirrorChange) => change === "installed" || change === "removed";

/** Two passes as one: the work of both, and how the later one ended. */
export function afterAnother(earlier: MaintainedTable, later: MaintainedTable): MaintainedTable {
  return {
    ...later,
    ...Object.fromEntries(COUNTS.map((name) => [name, earlier[name] + later[name]])),
    deployment: later.deployment === "unchanged" ? (earlier.deployment ?? "unchanged") : later.deployment,
    gate: isChange(earlier.gate) ? earlier.gate : later.gate,
    mirror: isChange(earlier.mirror) ? earlier.mirror : later.mirror,
  };
}
