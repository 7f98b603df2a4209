import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { getRun, type Id, JOBS_API, jobUrl, progressOf, type TaskRun } from "../databricks/jobs.ts";
import { pollDelay } from "../databricks/warehouses.ts";
import type { Workspace } from "../databricks/workspace.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import type { Project } from "../project.ts";
import type { DeployedJob } from "./deployed.ts";

export interface RunRequest {
  job: DeployedJob;
  /** Task keys. Default: all tasks. */
  only?: string[] | undefined;
  parameters?: Record<string, string> | undefined;
}

export interface StartedRun {
  runId: string;
  url: string;
}

export interface EndedTask {
  key: string;
  state: string;
  /** The task's own error, where the run's message is generic. */
  error: string | undefined;
  logs: string | undefined;
}

export async function startRun(project: Project, { job, only, parameters }: RunRequest): Promise<StartedRun> {
  project.signal?.throwIfAborted();
  // Once the request is out, Ctrl-C waits for the reply: only that tells whether there is a run.
  const workspace = (await project.workspace()).uninterrupted();
  const { run_id } = await workspace.post<{ run_id: Id }>(`${JOBS_API}/run-now`, {
    job_id: BigInt(job.id),
    job_parameters: parameters,
    only,
    idempotency_token: randomUUID(),
    // Waits for a scheduled run that is going, where it would otherwise be skipped.
    queue: { enabled: true },
  });
  const url = jobUrl(workspace, job.id, run_id);
  project.notify({ kind: "step", message: `Started "${job.settings.name}": ${url}` });
  return { runId: String(run_id), url };
}

/** Waits for a run to end. `withLogs` fetches the output of tasks that succeeded too. */
export async function followRun(project: Project, { runId }: StartedRun, { withLogs = false } = {}) {
  const workspace = await project.workspace();
  let shown: string | undefined;
  for (let attempt = 0; ; attempt++) {
    const run = await getRun(workspace, runId);
    const { ended, state, message } = progressOf(run);
    if (ended) {
      const tasks: EndedTask[] = [];
      for (const task of run.tasks ?? []) tasks.push(await outcomeOf(workspace, task, withLogs));
      return { state, message, tasks };
    }
    if (state !== shown)
      project.notify({ kind: "step", message: `The run is ${state.toLowerCase()}. ${message}`.trim() });
    shown = state;
    await sleep(pollDelay(attempt), undefined, { signal: project.signal });
  }
}

async function outcomeOf(workspace: Workspace, task: TaskRun, withLogs: boolean): Promise<EndedTask> {
  const { state, message } = progressOf(task);
  const wanted = state === "SUCCESS" ? withLogs : !["EXCLUDED", "DISABLED"].includes(state);
  type Output = { error?: string; logs?: string };
  // A task that never started has no output, and the run's outcome stands without it.
  const output: Output = wanted
    ? await workspace.get<Output>(`${JOBS_API}/runs/get-output`, { run_id: task.run_id }).catch(() => ({}))
    : {};
  return { key: task.task_key, state, error: output.error || message || undefined, logs: output.logs };
}

/** The error for having stopped following runs that were started. Nothing here cancels one. */
export function leftRunning(project: Project, runs: readonly StartedRun[], cause: unknown): ColdtierError {
  const interrupted = project.signal?.aborted;
  const goesOn = runs.length === 1 ? "The run goes on" : "The runs go on";
  return new ColdtierError({
    code: interrupted ? "INTERRUPTED" : "RUN_NOT_FOLLOWED",
    message: `${interrupted ? "Stopped following." : messageOf(cause)} ${goesOn} in Databricks.`,
    hint: `Follow it or cancel it at ${runs.map(({ url }) => url).join(" and ")}`,
    cause,
  });
}
