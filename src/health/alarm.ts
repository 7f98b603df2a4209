import { command, type Place } from "../command.ts";
import type { Config } from "../config/config.ts";
import { formatDuration, roughly } from "../duration.ts";
import type { Problem } from "../errors.ts";
import type { FindingCode } from "../finding-codes.ts";
import { count } from "../text.ts";
import { findStall, QUIET_SECONDS } from "./delivery.ts";
import * as archive from "./doctor/archive.ts";
import type { Check, Patient } from "./doctor/check.ts";
import * as columns from "./doctor/columns.ts";
import * as feed from "./doctor/feed.ts";
import * as mirror from "./doctor/mirror.ts";
import { missingChunks } from "./doctor/missing.ts";
import type { Overview } from "./overview.ts";

/** The doctor's checks of whatever keeps writes from the archive, causes first. None compares rows. */
const STOPPAGES: readonly Check[] = [
  archive.estranged,
  mirror.unknownToLakets,
  (patient) => (patient.source ? undefined : mirror.renamedTable(patient)),
  mirror.syncIsOff,
  mirror.sharedName,
  mirror.mirrorIsRunning,
  columns.shadowColumns,
  columns.virtualColumn,
  feed.replicaIdentity,
  feed.skipped,
  ({ project, overview, mirrored, histories, ...own }) =>
    mirrored || histories?.kind === "plain"
      ? feed.feedFault(project, { ...overview, tables: [{ ...own, histories }] })
      : undefined,
  feed.notCarried,
  feed.noHistory,
  feed.ownHistory,
  archive.notDeployed,
  async (patient) => {
    const found = await archive.changedHistory(patient);
    return found?.severity === "error" ? found : undefined;
  },
  // A run that failed, or gave way to another, is made up for by the next.
  (patient) =>
    patient.lastRun?.outcome === "stopped" && patient.lastRun.reason !== "OVERTAKEN"
      ? archive.stoppedRefresh(patient)
      : undefined,
  missingChunks,
];

/** Monitors match on the code that these have always had. */
const AS_LAGGING: readonly FindingCode[] = ["NOT_DEPLOYED", "FEED_SKIPPED", "NO_REPLICA_IDENTITY"];

export const maxLagOf = ({ maintain }: Config) => maintain?.maxLagSeconds ?? 2 * 3600;

export type Behind = { events: number; seconds: number } | null;

const lagging = (table: string, message: string, hint: string): Problem => ({
  code: "LAGGING",
  kind: "check",
  table,
  message,
  hint,
});

export function describeLag(place: Place, table: string, behind: Behind, maxLag: number): Problem | undefined {
  if (!behind || behind.seconds <= maxLag) return undefined;
  return lagging(
    table,
    `The archive is ${roughly(behind.seconds)} behind (${count(behind.events, "event")}), which is more than ${formatDuration(maxLag)}.`,
    `Run \`${command(place, "refresh", table)}\`, and \`${command(place, "doctor", table)}\` to see why the job did not.`,
  );
}

/** Why a monitor should object to a table. */
export async function alarmOf(patient: Patient, behind: Behind, maxLag: number): Promise<Problem | undefined> {
  const { project, table, mirrored, entry, delivery, watchSeconds, suggest } = patient;
  for (const check of STOPPAGES) {
    const found = await check(patient);
    if (!found) continue;
    const { code, message, fix } = found;
    const kind = code === "FEED_STATUS_DENIED" ? "failed" : "check";
    return { code: AS_LAGGING.includes(code) ? "LAGGING" : code, kind, table, message, hint: fix };
  }

  const lag = describeLag(project, table, behind, maxLag);
  if (lag || !mirrored || !entry) return lag;
  // A stalled feed leaves the archive level with its history, and ever further from the table.
  const quietSeconds = Math.max(maxLag, QUIET_SECONDS);
  const stall = await findStall(project, {
    source: mirrored,
    entry,
    appliedAt: patient.state?.progress.newest_at,
    delivery,
    quietSeconds,
    watchSeconds,
  });
  return (
    stall &&
    lagging(
      table,
      `The feed has writes to deliver, and has not moved within ${formatDuration(maxLag)}.`,
      `Run \`${suggest("doctor")}\`.`,
    )
  );
}

/** A monitor with no table would pass for ever. */
export function nothingToWatch({ tables, unreachable }: Overview): Problem | undefined {
  if (tables.length > 0 || unreachable.some(({ side }) => side !== "workspace")) return undefined;
  return {
    code: "NO_TABLES",
    kind: "check",
    message: "No table is synced or archived.",
    hint: "Check `lakebase`, `lakehouse` and `exclude` in the configuration. docs/getting-started.md shows how to sync a table.",
  };
}
