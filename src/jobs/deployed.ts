import pMap from "p-map";
import type { Config } from "../config/config.ts";
import { longestGap } from "../config/schedule.ts";
import {
  getJob,
  getRun,
  JOBS_API,
  type JobRun,
  type JobSettings,
  jobUrl,
  listJobs,
  progressOf,
} from "../databricks/jobs.ts";
import type { Workspace } from "../databricks/workspace.ts";
import type { Project } from "../project.ts";
import { identityOf, identityTags, jobName, slug, TAGS } from "./identity.ts";

export const PARALLEL_CALLS = 4;

/** A job in the workspace that works on this configuration's output schema. */
export interface DeployedJob {
  id: string;
  key: string;
  url: string;
  /** `owned`: by `deploy-jobs`, for this project and target. `other`: for another one, or a clone, or renamed. */
  origin: "owned" | "bundle" | "other";
  /** It carries this project's name and this target's. */
  sameTarget: boolean;
  /** In milliseconds. */
  createdAt: number | undefined;
  settings: JobSettings;
}

/** Oldest first. */
export async function findJobs(workspace: Workspace, config: Config): Promise<DeployedJob[]> {
  const { output } = identityOf(config);
  const tagged = (await listJobs(workspace))
    .filter(({ settings }) => settings?.tags?.[TAGS.output] === output)
    .sort((a, b) => (a.created_time ?? 0) - (b.created_time ?? 0));

  const describe = async (id: string): Promise<DeployedJob> => {
    const { settings, created_time: createdAt } = await getJob(workspace, id);
    const { name, tags = {}, deployment } = settings;
    const key = tags[TAGS.job] ?? "";
    const sameTarget = Object.entries(identityTags(config, key)).every(([tag, value]) => tags[tag] === value);
    // A clone made in the UI has the same tags, under another name.
    const owned = sameTarget && TAGS.digest in tags && name === jobName(config, key);
    const origin = deployment?.kind === "BUNDLE" ? "bundle" : owned ? "owned" : "other";
    return { id, key, url: jobUrl(workspace, id), origin, sameTarget, createdAt, settings };
  };
  return pMap(new Set(tagged.map((job) => String(job.job_id))), describe, { concurrency: PARALLEL_CALLS });
}

export function refreshTaskOf({ key, settings }: DeployedJob, table: string) {
  return key.startsWith("refresh") ? settings.tasks?.find((task) => task.task_key === slug(table)) : undefined;
}

export function isPaused({ settings: { schedule, trigger } }: DeployedJob): boolean {
  return ![schedule, trigger].some((start) => start && start.pause_status !== "PAUSED");
}

/** The job to rely on among several that would do: this target's own before any other. */
export function preferred(jobs: DeployedJob[]): DeployedJob | undefined {
  const rank = (job: DeployedJob) => Number(!job.sameTarget) * 2 + Number(job.origin === "other");
  return jobs.toSorted((a, b) => rank(a) - rank(b))[0];
}

export const ON_UPDATE = "on update";

export interface TableJob {
  jobId: string;
  name: string;
  url: string;
  deployedBy: "deploy-jobs" | "bundle";
  /** A Quartz expression and its zone, or `on update`. */
  schedule: string | undefined;
  /** The longest time between two runs, or for one that runs on update the shortest. */
  intervalSeconds: number;
  paused: boolean;
  /** No run has started since, in ISO 8601. */
  idleSince: string;
  /** The last run that ended, and how this table's task fared in it. */
  lastRun: { startedAt: string; state: string; succeeded: boolean; url: string } | undefined;
}

/** The job that refreshes each table. A table that no job refreshes is left out. */
export async function tableJobs(project: Project, tables: readonly string[]): Promise<Map<string, TableJob>> {
  const workspace = await project.workspace();
  const jobs = await findJobs(workspace, project.config);
  const runs = new Map<DeployedJob, Awaited<ReturnType<typeof runsOf>>>();
  const found = new Map<string, TableJob>();
  for (const table of tables) {
    const job = preferred(jobs.filter((each) => refreshTaskOf(each, table)));
    if (!job) continue;
    const known = runs.get(job) ?? (await runsOf(workspace, job));
    runs.set(job, known);
    const { lastEnded: run, idleSince } = known;
    const task = run?.tasks?.find((each) => each.task_key === slug(table));
    // A run that failed to start has no tasks. One that left this table out says nothing about it.
    const state = run && progressOf(task ?? run).state;
    const { name, schedule, trigger } = job.settings;
    found.set(table, {
      jobId: job.id,
      name,
      url: job.url,
      deployedBy: job.origin === "bundle" ? "bundle" : "deploy-jobs",
      schedule: schedule ? `${schedule.quartz_cron_expression} ${schedule.timezone_id}` : trigger && ON_UPDATE,
      intervalSeconds: schedule
        ? longestGap(schedule.quartz_cron_expression)
        : (trigger?.table_update?.min_time_between_triggers_seconds ?? 0),
      paused: isPaused(job),
      idleSince,
      lastRun:
        run && state && !["DISABLED", "EXCLUDED"].includes(state) && (task || state !== "SUCCESS")
          ? {
              startedAt: new Date(run.start_time ?? 0).toISOString(),
              state,
              succeeded: state === "SUCCESS",
              url: run.run_page_url ?? jobUrl(workspace, job.id, run.run_id),
            }
          : undefined,
    });
  }
  return found;
}

/** For how long Databricks keeps a run. */
const RUNS_KEPT_MS = 60 * 86_400_000;

async function runsOf(workspace: Workspace, job: DeployedJob) {
  const { runs = [] } = await workspace.get<{ runs?: JobRun[] }>(`${JOBS_API}/runs/list`, {
    job_id: job.id,
    limit: 25,
  });
  const ended = runs.filter((run) => progressOf(run).ended);
  // A scheduled run is skipped while the one before it is still going, which says nothing about any table.
  const last = ended.find((run) => run.state?.life_cycle_state !== "SKIPPED") ?? ended[0];
  const idleSince = runs[0]?.start_time ?? Math.max(job.createdAt ?? Date.now(), Date.now() - RUNS_KEPT_MS);
  return { lastEnded: last && (await getRun(workspace, last.run_id)), idleSince: new Date(idleSince).toISOString() };
}
