import type { Config, Schedule } from "../config/config.ts";
import { EMAIL, UUID } from "../config/schema.ts";
import type { JobSettings, Principal, Task } from "../databricks/jobs.ts";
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
  defaultTimeoutHours: number;
  tasks: Task[];
}

/** Re-heats lock the chunks that they load, so several may run at once. */
const CONCURRENT_ON_DEMAND = 4;

/** Adds what all jobs share. */
export function defineJob(config: Config, key: string, particulars: Particulars): JobDefinition {
  const { description, schedule, defaultTimeoutHours, tasks, ...rest } = particulars;
  const { tags, notify = [], retries = 2, timeoutSeconds = defaultTimeoutHours * 3600 } = config.jobs ?? {};
  const emails = notify.filter((each) => EMAIL.test(each));
  const destinations = notify.filter((each) => UUID.test(each)).map((id) => ({ id }));
  const settings: JobSettings = {
    name: jobName(config, key),
    description,
    tags: { ...tags, ...identityTags(config, key) },
    ...(schedule && {
      schedule: {
        quartz_cron_expression: schedule.cron,
        timezone_id: schedule.timezone,
        // An explicit UNPAUSED would override a bundle's development mode.
        ...(schedule.paused && { pause_status: "PAUSED" }),
      },
    }),
    // A scheduled run that finds another going is skipped: the next one covers its work.
    max_concurrent_runs: schedule ? 1 : CONCURRENT_ON_DEMAND,
    queue: { enabled: !schedule },
    timeout_seconds: timeoutSeconds,
    ...(emails.length > 0 && { email_notifications: { on_failure: emails } }),
    ...(destinations.length > 0 && { webhook_notifications: { on_failure: destinations } }),
    notification_settings: { no_alert_for_skipped_runs: true },
    ...(config.runAs && { run_as: principalOf(config.runAs) }),
    ...rest,
    tasks: tasks.map((task) => ({ ...task, max_retries: retries, min_retry_interval_millis: 30_000 })),
  };
  return { key, settings, permissions: permissionsOf(config) };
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
