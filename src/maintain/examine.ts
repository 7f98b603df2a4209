import type { Finding } from "../health/doctor/check.ts";
import { doctor } from "../health/doctor/doctor.ts";
import { feedEntryOf, readFeedStatus } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import type { Round } from "./round.ts";
import { locate } from "./round.ts";
import { asProblem, isRecentStall } from "./triage.ts";

/** What a dry run would have mended. */
const MENDED_BY_A_PASS = [
  "NOT_DEPLOYED",
  "HISTORY_CHANGED",
  "LOG_DAMAGED",
  "GATE_MISSING",
  "UNMIRRORED_ROWS",
  "LEASE_OVERDUE",
  "WRITERS_MAY_RACE",
];

/** The last step of a pass: `doctor`'s checks. */
export async function examine(round: Round): Promise<void> {
  const { project, dryRun, report, sort } = round;
  // The pass has given doctor's own warnings already.
  const quiet: Project = { ...project, notify: (notice) => notice.kind !== "warning" && project.notify(notice) };
  const { findings, problems } = await doctor(quiet, { tables: [report.table] });
  for (const problem of problems) if (problem.table) sort(problem);
  for (const finding of findings) {
    // The pass is itself the schedule.
    if (finding.code === "NOT_SCHEDULED" || (dryRun && MENDED_BY_A_PASS.includes(finding.code))) continue;
    if (finding.severity === "warning") report.warnings.push(finding);
    else sort(asProblem(finding), await mayPass(round, finding));
  }
}

/** Undefined where the code alone decides. */
async function mayPass(round: Round, { code }: Finding): Promise<boolean | undefined> {
  // The feed may have written a first history during the pass.
  if (code === "NOT_DEPLOYED") return true;
  if (code === "NO_HISTORY") return round.report.backfilled > 0;
  if (code === "OTHER_FEEDER") return (await locate(round)).standing !== "other database";
  if (code !== "FEED_STUCK") return undefined;
  // On a quiet table, the pass's own writes are the first in a long time.
  if (round.report.pruned + round.report.backfilled > 0) return true;
  const { source } = await locate(round);
  return isRecentStall(source && feedEntryOf(await inPostgres(round.project, readFeedStatus), source));
}
