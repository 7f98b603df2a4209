import { doctor } from "../health/doctor/doctor.ts";
import { feedEntryOf, readFeedStatus } from "../lakets/catalog.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import type { Standing } from "../verify/standing.ts";
import type { MaintainedTable } from "./report.ts";
import type { Triage } from "./triage.ts";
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

interface Seen {
  dryRun: boolean;
  mirrored?: Mirrored | undefined;
  standing?: Standing | undefined;
}

/** The last step of a pass: `doctor`'s checks. */
export async function examine(
  project: Project,
  report: MaintainedTable,
  triage: Triage,
  { dryRun, mirrored, standing }: Seen,
): Promise<void> {
  // The pass has given doctor's own warnings already.
  const quiet: Project = { ...project, notify: (notice) => notice.kind !== "warning" && project.notify(notice) };
  const { findings, problems } = await doctor(quiet, { tables: [report.table] });
  for (const problem of problems) {
    if (problem.table) triage.sort(problem);
  }
  for (const finding of findings) {
    const { code, severity } = finding;
    // The pass is itself the schedule.
    if (code === "NOT_SCHEDULED" || (dryRun && MENDED_BY_A_PASS.includes(code))) continue;
    if (severity === "warning") report.warnings.push(finding);
    else if (code === "FEED_STUCK" && mirrored) {
      const entry = feedEntryOf(await inPostgres(project, readFeedStatus), mirrored);
      triage.sort(asProblem(finding), isRecentStall(entry));
    } else if (code === "OTHER_FEEDER") triage.sort(asProblem(finding), standing === "other shadow");
    // The feed may have written a first history during the pass.
    else if (code === "NOT_DEPLOYED") triage.sort(asProblem(finding), true);
    else if (code === "NO_HISTORY") triage.sort(asProblem(finding), report.backfilled > 0);
    else triage.sort(asProblem(finding));
  }
}
