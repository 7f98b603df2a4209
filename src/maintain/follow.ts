import { refresh } from "../archive/refresh.ts";
import type { Problem } from "../errors.ts";
import { updateMigratedJobs } from "../jobs/update-sql.ts";
import { listPartitions } from "../lakets/chunks.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Care } from "../lifecycle/care.ts";
import type { DeployedTable } from "../migrate/deploy.ts";
import { deployViews } from "../migrate/deploy.ts";
import { backfill } from "../sync/backfill.ts";
import { findGaps } from "../verify/gaps.ts";
import type { MaintainedTable } from "./report.ts";

// The first step of a pass: keeps the archive on the present history, and the shadow level with the table.

/** Deploys, migrates and refreshes, or if not `mayMigrate` only refreshes. Returns what stopped it. */
export async function followHistory(
  { project, dryRun }: Care,
  report: MaintainedTable,
  mayMigrate: boolean,
): Promise<Problem | undefined> {
  const tables = [report.table];
  if (!mayMigrate) {
    const [refreshed] = (await refresh(project, { tables, dryRun })).tables;
    report.eventsRead += refreshed?.eventsRead ?? 0;
    return refreshed?.problem;
  }
  const deployed = (await deployViews(project, { tables, dryRun })).tables[0] as DeployedTable;
  if (!dryRun) await updateMigratedJobs(project, [deployed]);
  report.eventsRead += deployed.eventsRead;
  if (deployed.outcome !== "stopped" && deployed.outcome !== "failed") report.deployment = deployed.outcome;
  return deployed.problem;
}

/** Backfills a shadow that lacks rows, and returns how many. The backfill itself refuses where that could double one. */
export async function followTable({ project, dryRun }: Care, source: Mirrored): Promise<number> {
  const isHeld = (await inPostgres(project, (connection) => listPartitions(connection, source))).some(
    ({ held }) => held,
  );
  if (!isHeld && !(await findGaps(project, source)).some(({ missing }) => missing > 0)) return 0;
  return (await backfill(project, { table: source.relation, dryRun })).rows;
}
