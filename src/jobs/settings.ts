import type { Config, Schedule } from "../config/config.ts";
import { longestGap } from "../config/schedule.ts";
import { EMAIL, UUID } from "../config/schema.ts";
import type { JobSettings, Notifications, Principal, Task } from "../databricks/jobs.ts";
import { identityTags, jobName } from "./identity.ts";

export type Level = "CAN_VIEW" | "CAN_MANAGE_RUN" | "CAN_MANAGE";

/** One job, as both a bundle and `deploy-jobs` describe it. */
export interface JobDefinition {
  key: string;
  settings: JobSettings;
  /** Undefined where the configuration leaves permissions to the workspace. */
  permissions: { principal: Principal; level: Level }[] | undefined;
}

interface Particulars extends Pick<JobSettings, "description" | "parameters" | "environments"> {
  /** A job without one runs on demand. */
  schedule?: Schedule;
  /** The tables whose changes start it, if the schedule goes by those. */
  watched?: string[];
  /** Another job pages in its place. */
  isSilent?: boolean;
  defaultTimeoutHours: number;
  tasks: Task[];
}

/** Re-heats lock the chunks that they load, so several may run at once. */
const CONCURRENT_ON_DEMAND = 4;

export const DEFAULT_RETRIES = 2;

/** Adds what all jobs share. */
export function defineJob(config: Config, key: string, particulars: Particulars): JobDefinition {
  const { description, schedule, watched = [], isSilent, defaultTimeoutHours, tasks, ...rest } = particulars;
  const { tags, retries = DEFAULT_RETRIES, timeoutSeconds = defaultTimeoutHours * 3600 } = config.jobs ?? {};
  const settings: JobSettings = {
    name: jobName(config, key),
    description,
    tags: { ...tags, ...identityTags(config, key) },
    ...(schedule && startOf(schedule, watched)),
    // A scheduled run that finds another going is skipped: the next one covers its work. After a
    // table's last change there is no next one.
    max_concurrent_runs: schedule ? 1 : CONCURRENT_ON_DEMAND,
    queue: { enabled: !schedule || Boolean(schedule.onUpdate) },
    timeout_seconds: timeoutSeconds,
    ...(!isSilent && notificationsOf(config)),
    notification_settings: { no_alert_for_skipped_runs: true },
    ...(config.runAs && { run_as: principalOf(config.runAs) }),
    ...rest,
    tasks: tasks.map((task) => ({
      ...task,
      max_retries: task.max_retries ?? retries,
      min_retry_interval_millis: 30_000,
    })),
  };
  return { key, settings, permissions: permissionsOf(config) };
}

function startOf(
  { cron, timezone, paused, onUpdate }: Schedule,
  table_names: string[],
): Pick<JobSettings, "schedule" | "trigger"> {
  // An explicit UNPAUSED would override a bundle's development mode.
  const pause = paused && ({ pause_status: "PAUSED" } as const);
  if (!onUpdate) return { schedule: { quartz_cron_expression: cron, timezone_id: timezone, ...pause } };
  const min_time_between_triggers_seconds = longestGap(cron);
  return {
    trigger: { table_update: { table_names, condition: "ANY_UPDATED", min_time_between_triggers_seconds }, ...pause },
  };
}

interface PythonTask {
  key: string;
  file: string;
  environment: string;
  dependencies: readonly string[];
  /** The arguments before the job's `parameters`. */
  words: string[];
  /** With their defaults. */
  parameters?: Record<string, string> | undefined;
}

/** The one task of a job on serverless compute, with its environment and the job's parameters. */
export function pythonTask({ key, file, environment, dependencies, words, parameters }: PythonTask) {
  // In one argument with its flag, a value cannot be taken for another flag.
  const flags = Object.keys(parameters ?? {}).map((name) => `--${name}={{job.parameters.${name}}}`);
  const task: Task = {
    task_key: key,
    spark_python_task: { python_file: file, source: "WORKSPACE", parameters: [...words, ...flags] },
    environment_key: environment,
    // Or serverless compute would add retries of its own.
    disable_auto_optimization: true,
  };
  const spec = { environment_version: "4", dependencies: [...dependencies] };
  return {
    ...(parameters && { parameters: Object.entries(parameters).map(([name, value]) => ({ name, default: value })) }),
    environments: [{ environment_key: environment, spec }],
    tasks: [task],
  };
}

export function notificationsOf({ jobs: { notify = [] } = {} }: Config): Notifications {
  const emails = notify.filter((each) => !UUID.test(each));
  const destinations = notify.filter((each) => UUID.test(each)).map((id) => ({ id }));
  return {
    ...(emails.length > 0 && { email_notifications: { on_failure: emails } }),
    ...(destinations.length > 0 && { webhook_notifications: { on_failure: destinations } }),
  };
}

export function principalOf(name: string): Principal {
  if (UUID.test(name)) return { service_principal_name: name };
  return EMAIL.test(name) ? { user_name: name } : { group_name: name };
}

/** Someone who is listed twice gets the higher level. */
function permissionsOf({ jobs }: Config): JobDefinition["permissions"] {
  if (!jobs?.permissions) return undefined;
  const levels = new Map<string, Level>();
  for (const name of jobs.permissions.view ?? []) levels.set(name, "CAN_VIEW");
  for (const name of jobs.permissions.run ?? []) levels.set(name, "CAN_MANAGE_RUN");
  for (const name of jobs.permissions.manage ?? []) levels.set(name, "CAN_MANAGE");
  return [...levels].map(([name, level]) => ({ principal: principalOf(name), level }));
}
