import { describeLag } from "../health/alarm.ts";
import { asProblem, type Finding } from "../health/doctor/check.ts";
import { diagnose } from "../health/doctor/doctor.ts";
import { readOverview, type TableOverview } from "../health/overview.ts";
import { behindOf } from "../health/status.ts";
import { ON_UPDATE } from "../jobs/deployed.ts";
import { feedEntryOf, readFeedStatus } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { secondsSince } from "../time.ts";
import { locate, type Reporting } from "./round.ts";
import { PASSING_SECONDS } from "./triage.ts";

/** What a dry run would have mended. */
const MENDED_BY_A_PASS = [
  "NOT_DEPLOYED",
  "HISTORY_CHANGED",
  "LOG_DAMAGED",
  "GATE_MISSING",
  "SHADOW_OUT_OF_STEP",
  "UNMIRRORED_ROWS",
  "LEASE_OVERDUE",
  "WRITERS_MAY_RACE",
];

/** The pass is itself the schedule. */
const SETTLED_BY_RUNNING = ["NOT_SCHEDULED", "NOT_MAINTAINED"];

/** The last step of a pass: `doctor`'s checks. */
export async function examine(round: Reporting): Promise<void> {
  const { project, dryRun, report, sort } = round;
  // The pass has given doctor's own warnings already.
  const quiet: Project = { ...project, notify: (notice) => notice.kind !== "warning" && project.notify(notice) };
  const overview = await readOverview(quiet, [report.table]);
  const own = overview.tables[0] as TableOverview;
  const { findings, problems } = await diagnose(quiet, overview, { shortcuts: round.since.shortcuts });
  for (const problem of problems) if (problem.table) sort(problem);
  for (const finding of findings) {
    if (SETTLED_BY_RUNNING.includes(finding.code) || (dryRun && MENDED_BY_A_PASS.includes(finding.code))) continue;
    // Only a pass can tell for how long a snapshot has been due.
    if (finding.severity === "warning" && finding.code !== "SNAPSHOT_PENDING") report.warnings.push(finding);
    else if (finding.code === "JOB_FAILING") awaitNextRun(round, own, finding);
    else sort(asProblem(finding), await mayPass(round, own, finding));
  }

  // Lag that the pass could not make up. What arrived during a long pass is for the next.
  const allowed = Math.max(round.maxLagSeconds, secondsSince(round.startedAt) + 1);
  const lag = !dryRun && !round.isStopped() && describeLag(project, report.table, behindOf(own), Math.ceil(allowed));
  if (lag) round.object(lag);
}

/**
 * The job fails from a change of history until a pass has replaced its SQL, and its next run may be a day away. So it
 * counts as failing once a run has failed that began after a pass first saw that.
 */
function awaitNextRun(round: Reporting, { job }: TableOverview, finding: Finding): void {
  const seconds = Math.max(PASSING_SECONDS, secondsSince(String(job?.lastRun?.startedAt)));
  round.await({ key: finding.code, message: finding.message, overdue: { seconds, problem: asProblem(finding) } });
}

/** Undefined where the code alone decides. */
async function mayPass(round: Reporting, { job }: TableOverview, { code }: Finding): Promise<boolean | undefined> {
  // The feed may have written a first history during the pass.
  if (code === "NOT_DEPLOYED") return true;
  if (code === "NO_HISTORY") return round.report.backfilled > 0;
  if (code === "OTHER_FEEDER") return (await locate(round)).standing?.is !== "estranged";
  // A trigger takes a minute to notice that a quiet table has woken.
  if (code === "JOB_STOPPED") return job?.schedule === ON_UPDATE && !job.paused;
  if (code !== "FEED_STUCK") return undefined;
  // On a quiet table, the pass's own writes are the first in a long time.
  if (round.report.pruned + round.report.backfilled > 0) return true;
  const { source } = await locate(round);
  const { lastWriteAt } = (source && feedEntryOf(await inPostgres(round.project, readFeedStatus), source)) ?? {};
  // Stalls of hours have ended by themselves, and lose nothing. Where the feed gives no time, the passes time it.
  return !lastWriteAt || secondsSince(lastWriteAt) < round.maxLagSeconds;
}
