import { z } from "zod";

// The Jobs API 2.2 as documented, with its limits. A field that is not here is refused.
const { strictObject: object, string, boolean, int, array } = z;
const absolutePath = string().startsWith("/");
const principal = { user_name: string(), service_principal_name: string() };

const notifications = {
  email_notifications: object({ on_failure: array(string()) }).optional(),
  webhook_notifications: object({ on_failure: array(object({ id: string() })).max(3) }).optional(),
};
const pause_status = z.enum(["PAUSED", "UNPAUSED"]).optional();

const task = object({
  ...notifications,
  notification_settings: object({ alert_on_last_attempt: boolean() }).optional(),
  task_key: string().regex(/^[\w-]{1,100}$/),
  description: string().max(1000).optional(),
  run_if: z.literal("ALL_SUCCESS").optional(),
  depends_on: array(object({ task_key: string() })).optional(),
  sql_task: object({
    warehouse_id: string(),
    parameters: z.record(string(), string()).optional(),
    file: object({ path: absolutePath, source: z.literal("WORKSPACE") }),
  }).optional(),
  spark_python_task: object({
    python_file: absolutePath,
    source: z.literal("WORKSPACE"),
    parameters: array(string()),
  }).optional(),
  environment_key: string().optional(),
  max_retries: int().min(-1).optional(),
  min_retry_interval_millis: int().optional(),
  retry_on_timeout: boolean().optional(),
  disable_auto_optimization: boolean().optional(),
  timeout_seconds: int().optional(),
}).refine((each) => !each.spark_python_task || each.environment_key, "A serverless task needs environment_key");

export const jobSettings = object({
  name: string().max(4096),
  description: string().max(27_700),
  tags: z.record(string(), string().max(256)).refine((tags) => Object.keys(tags).length <= 25, "At most 25 tags"),
  schedule: object({
    quartz_cron_expression: string().regex(/^\S+( \S+){5,6}$/),
    timezone_id: string(),
    pause_status,
  }),
  trigger: object({
    table_update: object({
      table_names: array(string()).min(1).max(10),
      condition: z.enum(["ANY_UPDATED", "ALL_UPDATED"]),
      min_time_between_triggers_seconds: int().min(60),
    }),
    pause_status,
  }),
  max_concurrent_runs: int().max(1000),
  queue: object({ enabled: boolean() }),
  timeout_seconds: int(),
  ...notifications,
  notification_settings: object({
    no_alert_for_skipped_runs: boolean(),
    no_alert_for_canceled_runs: boolean(),
  }).partial(),
  run_as: object(principal).partial(),
  parameters: array(object({ name: string().regex(/^[\w.-]+$/), default: string() })),
  environments: array(
    object({
      environment_key: string(),
      spec: object({ environment_version: string(), dependencies: array(string()) }),
    }),
  ),
  tasks: array(task)
    .max(1000)
    .refine((tasks) => new Set(tasks.map((each) => each.task_key)).size === tasks.length, "Duplicate task key"),
}).partial();

export const accessControl = (...levels: string[]) =>
  array(
    object({ ...principal, group_name: string() })
      .partial()
      .extend({ permission_level: z.enum(levels) }),
  );

export const jobAccess = accessControl("IS_OWNER", "CAN_MANAGE", "CAN_MANAGE_RUN", "CAN_VIEW");
