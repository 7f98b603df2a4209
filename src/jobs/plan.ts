import { posix } from "node:path";
import type { JobSettings } from "../databricks/jobs.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { bundleCommands } from "./advice.ts";
import { type DeployedJob, isPaused } from "./deployed.ts";
import { digestOf, JOBS_FORMAT, TAGS } from "./identity.ts";
import { BUNDLED, LAUNCHER } from "./maintenance.ts";
import { tableTasks } from "./refresh-tasks.ts";
import type { JobDefinition } from "./settings.ts";

export type JobStep =
  | { action: "create"; job: JobDefinition }
  | { action: "update" | "keep"; job: JobDefinition; deployed: DeployedJob }
  | { action: "delete"; deployed: DeployedJob };

/** The workspace fills in defaults and reorders lists, so a digest in a tag tells whether a job is current. */
function withDigest(job: JobDefinition): JobDefinition {
  const tags = { ...job.settings.tags, [TAGS.digest]: `${JOBS_FORMAT}-${digestOf(JSON.stringify(job), 16)}` };
  return { ...job, settings: { ...job.settings, tags } };
}

/** What turns the deployed jobs into the wanted ones. Of two twins, the older stays. */
export function planJobs(wanted: readonly JobDefinition[], deployed: readonly DeployedJob[], force = false): JobStep[] {
  const owned = deployed.filter(({ origin }) => origin === "owned");
  for (const job of owned) refuseNewerFormat(job);

  const steps = wanted.map(withDigest).map((job): JobStep => {
    const present = owned.find(({ key }) => key === job.key);
    if (!present) return { action: "create", job };
    const current = !force && present.settings.tags?.[TAGS.digest] === job.settings.tags?.[TAGS.digest];
    return { action: current ? "keep" : "update", job, deployed: present };
  });
  const obsolete = owned.filter((job) => !steps.some((step) => "deployed" in step && step.deployed === job));
  return [...steps, ...obsolete.map((job): JobStep => ({ action: "delete", deployed: job }))];
}

export function refuseNewerFormat({ settings, url }: DeployedJob): void {
  if (Number.parseInt(settings.tags?.[TAGS.digest] ?? "", 10) > JOBS_FORMAT) {
    throw new ColdtierError({
      code: "NEWER_FORMAT",
      kind: "usage",
      message: `A newer coldtier deployed the job "${settings.name}" (${url}).`,
      hint: "Upgrade coldtier.",
    });
  }
}

/** A paused bundle counts, since its next deployment may start it. A paused clone does not. */
export function refuseDoubleSchedule(
  wanted: readonly JobDefinition[],
  deployed: readonly DeployedJob[],
  project: Project,
) {
  const tablesOf = (settings: JobSettings) =>
    settings.tasks?.some((task) => task.sql_task) ? tableTasks(settings) : [];
  const tables = new Set(wanted.flatMap(({ settings }) => tablesOf(settings)));
  for (const job of deployed.filter(
    (each) => each.origin === "bundle" || (each.origin === "other" && !isPaused(each)),
  )) {
    const shared = tablesOf(job.settings).filter((table) => tables.has(table));
    if (shared.length === 0) continue;
    const whose = job.origin === "bundle" ? "A bundle's job" : `A job that ${project.config.path} does not own`;
    throw new ColdtierError({
      code: "ALREADY_SCHEDULED",
      kind: "check",
      message: `${whose}, "${job.settings.name}" (${job.url}), already schedules ${shared.join(", ")}. Nothing was deployed.`,
      hint:
        job.origin === "bundle"
          ? `Keep to the bundle, with ${bundleCommands(project)}, or take that job out of it first.`
          : "If it was renamed, give it its name back. Otherwise pause it, or delete it.",
    });
  }
}

export function filesOf({ tasks = [] }: JobSettings): string[] {
  return tasks
    .flatMap((task) => task.sql_task?.file?.path ?? task.spark_python_task?.python_file ?? [])
    .flatMap((path) => (posix.basename(path) === LAUNCHER ? [path, posix.join(posix.dirname(path), BUNDLED)] : path));
}
