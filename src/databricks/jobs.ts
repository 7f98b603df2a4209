import type { Query, Workspace } from "./workspace.ts";

export const JOBS_API = "/api/2.2/jobs";

/** A 64-bit id, which arrives as text where a `number` would round it. */
export type Id = string | number;

export interface Notifications {
  email_notifications?: { on_failure?: string[] };
  webhook_notifications?: { on_failure?: { id: string }[] };
}

export interface Task extends Notifications {
  task_key: string;
  description?: string;
  depends_on?: { task_key: string }[];
  sql_task?: {
    warehouse_id: string;
    file?: { path: string; source?: "WORKSPACE" };
    parameters?: Record<string, string>;
  };
  spark_python_task?: { python_file: string; source?: "WORKSPACE"; parameters: string[] };
  environment_key?: string;
  max_retries?: number;
  min_retry_interval_millis?: number;
  retry_on_timeout?: boolean;
  disable_auto_optimization?: boolean;
  notification_settings?: { alert_on_last_attempt?: boolean };
}

export type Principal = { user_name: string } | { service_principal_name: string } | { group_name: string };

/** The part of the Jobs API's settings that coldtier uses. */
export interface JobSettings extends Notifications {
  name: string;
  description?: string;
  tags?: Record<string, string>;
  schedule?: { quartz_cron_expression: string; timezone_id: string; pause_status?: "PAUSED" | "UNPAUSED" };
  trigger?: {
    table_update?: { table_names: string[]; condition?: "ANY_UPDATED"; min_time_between_triggers_seconds?: number };
    pause_status?: "PAUSED" | "UNPAUSED";
  };
  max_concurrent_runs?: number;
  queue?: { enabled: boolean };
  timeout_seconds?: number;
  notification_settings?: { no_alert_for_skipped_runs?: boolean; no_alert_for_canceled_runs?: boolean };
  run_as?: Principal;
  parameters?: { name: string; default: string }[];
  environments?: { environment_key: string; spec: { environment_version: string; dependencies: string[] } }[];
  tasks?: Task[];
  deployment?: { kind: string };
}

export interface Job {
  job_id: Id;
  created_time?: number;
  settings: JobSettings;
}

export interface RunState {
  state?: { life_cycle_state?: string; result_state?: string; state_message?: string };
  status?: { state?: string; termination_details?: { code?: string; message?: string } };
}

export interface TaskRun extends RunState {
  run_id: Id;
  task_key: string;
  attempt_number?: number;
}

export interface JobRun extends RunState {
  run_id: Id;
  run_page_url?: string;
  start_time?: number;
  tasks?: TaskRun[];
}

/** Without their tasks. The API has no filter by tag. */
export function listJobs(workspace: Workspace, name?: string): Promise<Job[]> {
  return workspace.list<Job>(`${JOBS_API}/list`, "jobs", { limit: 100, name });
}

export function getJob(workspace: Workspace, job_id: Id): Promise<Job> {
  return withAllTasks<Job, Task>(workspace, "get", { job_id }, (job) => job.settings);
}

/** With the latest attempt of each task. */
export async function getRun(workspace: Workspace, run_id: Id): Promise<JobRun> {
  const run = await withAllTasks<JobRun, TaskRun>(workspace, "runs/get", { run_id }, (page) => page);
  const attempts = (run.tasks ?? []).sort((a, b) => (a.attempt_number ?? 0) - (b.attempt_number ?? 0));
  return { ...run, tasks: [...new Map(attempts.map((task) => [task.task_key, task])).values()] };
}

/** Tasks arrive 100 to a page. */
async function withAllTasks<T, Item>(
  workspace: Workspace,
  call: string,
  query: Query,
  holderOf: (page: T) => { tasks?: Item[] } | undefined,
): Promise<T> {
  const get = (page_token?: string) =>
    workspace.get<T & { next_page_token?: string }>(`${JOBS_API}/${call}`, { ...query, page_token });
  const first = await get();
  for (let page = first; page.next_page_token; ) {
    page = await get(page.next_page_token);
    holderOf(first)?.tasks?.push(...(holderOf(page)?.tasks ?? []));
  }
  return first;
}

const FINAL_STATES = ["TERMINATED", "SKIPPED", "INTERNAL_ERROR"];

/** Reads the older `state` or the newer `status`. A state that is not known here counts as still running. */
export function progressOf({ state, status }: RunState): { ended: boolean; state: string; message: string } {
  const phase = state?.life_cycle_state ?? status?.state ?? "PENDING";
  const ended = FINAL_STATES.includes(phase);
  return {
    ended,
    state: (ended && (state?.result_state ?? status?.termination_details?.code)) || phase,
    message: state?.state_message || status?.termination_details?.message || "",
  };
}

export function jobUrl({ host, workspaceId }: Workspace, jobId: Id, runId?: Id): string {
  return `${host}/jobs/${jobId}${runId ? `/runs/${runId}` : ""}${workspaceId ? `?o=${workspaceId}` : ""}`;
}
