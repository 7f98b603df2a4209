import { hasRunAsJob } from "../../archive/log.ts";
import { lastPass } from "../../archive/passes.ts";
import { argument, command } from "../../command.ts";
import { roughly } from "../../duration.ts";
import { findJobs, ON_UPDATE, type TableJob } from "../../jobs/deployed.ts";
import { isUnattended, secondsUntilMissed } from "../../jobs/maintenance.ts";
import type { Project } from "../../project.ts";
import { isoTime, secondsSince } from "../../time.ts";
import type { Check, Found, Patient } from "./check.ts";
import { comment, lines } from "./steps.ts";

/** Once a day, and an hour to spare. */
const RECENT_PASS_SECONDS = 25 * 3600;
/** A run may start some minutes late. */
const LATENESS_SECONDS = 15 * 60;

const consequence = "The archive moves only when someone refreshes it, and a changed history may outlast time travel.";

export const notScheduled: Check = async (patient) => {
  const { project, table, overview, state, job } = patient;
  if (!state || !overview.read.includes("workspace")) return undefined;
  if (job?.schedule && !job.paused) return overdue(patient, job) ?? failing(patient, job);

  const message = job
    ? `Its job, ${job.name}, is paused or has no schedule.`
    : "It is deployed, and no job refreshes it.";
  // A job that was paused in the UI looks current to deploy-jobs.
  const fix = job
    ? lines("# Take any `paused` out of the schedule in the configuration, then:", deployJobs(project, job, "--force"))
    : lines(deployJobs(project, job));
  if (project.config.maintain && (await isMissed(patient))) {
    const meant = "# If it is meant to rest, write `paused: true` in its schedule first.";
    return {
      code: "JOB_STOPPED",
      severity: "error",
      message,
      consequence: STOPPED,
      fix: lines(meant, deployJobs(project, job, "--force")),
    };
  }
  const pass = await lastPass(project, table);
  if (pass && secondsSince(pass.at) < RECENT_PASS_SECONDS) return undefined;
  return { code: "NOT_SCHEDULED", severity: "error", message, consequence, fix };
};

const STOPPED = "The archive moves only when someone refreshes or maintains it.";

/** The configuration wants a job to run that does not. A table that is newer than the jobs is no such case. */
async function isMissed({ project, table, job }: Patient): Promise<boolean> {
  const { config } = project;
  const own = config.tables.get(table)?.schedule;
  if ((own ?? config.schedule)?.paused) return false;
  if (job) return true;
  if (!(await hasRunAsJob(project, table))) return false;
  const jobs = await findJobs(await project.workspace(), config);
  return own !== undefined || !jobs.some(({ key }) => key === "refresh");
}

/** It has missed two turns. A job that runs on update has a turn only when its history changes. */
function overdue({ state, suggest }: Patient, job: TableJob): Found | undefined {
  const newest = state?.progress.newest_at;
  const dueAt = job.schedule !== ON_UPDATE ? Date.now() : newest ? Date.parse(isoTime(newest)) : 0;
  if ((dueAt - Date.parse(job.idleSince)) / 1000 <= 2 * job.intervalSeconds + LATENESS_SECONDS) return undefined;
  return {
    code: "JOB_STOPPED",
    severity: "error",
    message: `Its job, ${job.name}, has not started for ${roughly(secondsSince(job.idleSince))}.`,
    consequence: STOPPED,
    fix: lines(comment(`See ${job.url}, then:`), suggest("refresh", "--remote")),
  };
}

function failing({ suggest }: Patient, { name, lastRun }: TableJob): Found | undefined {
  if (!lastRun || lastRun.succeeded) return undefined;
  return {
    code: "JOB_FAILING",
    severity: "error",
    message: `The last run of the job ${name} ended in ${lastRun.state}.`,
    consequence,
    fix: lines(comment(`See ${lastRun.url}, then:`), suggest("refresh", "--remote")),
  };
}

export const notMaintained: Check = async ({ project, table, state, job, suggest }) => {
  const pass = state && isUnattended(project.config) ? await lastPass(project, table) : undefined;
  if (!pass || secondsSince(pass.at) < secondsUntilMissed(project.config)) return undefined;
  const hasJobs = "warehouseId" in project.config.lakehouse;
  return {
    code: "NOT_MAINTAINED",
    severity: "error",
    message: `No pass of maintain has ended in ${roughly(secondsSince(pass.at))}.`,
    consequence: "No change is followed and no chunk cleared, and nobody is paged.",
    fix: hasJobs ? lines(deployJobs(project, job, "--force"), suggest("maintain", "--remote")) : suggest("maintain"),
  };
};

/** Jobs belong to the whole project, so these name no table. */
export function deployJobs(project: Project, job: TableJob | undefined, ...flags: string[]): string[] {
  if (job?.deployedBy !== "bundle") return [command(project, "deploy-jobs", undefined, ...flags)];
  const where = Object.entries({ target: project.config.target, profile: project.opened?.profile });
  const options = where.flatMap(([flag, value]) => (value ? [`--${flag}`, argument(value)] : []));
  return [command(project, "generate", undefined), ["databricks bundle deploy", ...options].join(" ")];
}
