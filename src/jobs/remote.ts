import { stopIn } from "../archive/stops.ts";
import { requireDuration } from "../duration.ts";
import { ColdtierError, type Problem } from "../errors.ts";
import type { Project } from "../project.ts";
import { suggestion } from "../text.ts";
import { bundleCommands, completeCommands, deployCommand } from "./advice.ts";
import { warehouseOf } from "./deploy.ts";
import { type DeployedJob, findJobs, preferred } from "./deployed.ts";
import { slug } from "./identity.ts";
import { maintainParameters, type ReheatParameters, reheatParameters } from "./parameters.ts";
import { ownTasks, surveyOf, tableTasks, withSurveys } from "./refresh-tasks.ts";
import { type EndedTask, followRun, leftRunning, type RunRequest, type StartedRun, startRun } from "./run.ts";

/** Unity Catalog's limit. */
const LONGEST_NAME = 255;

export interface RemoteTask {
  task: string;
  state?: string | undefined;
  /** What the task printed, less its result. */
  output?: string | undefined;
  /** The job's own JSON: `{tables: [{table, chunks, warnings}]}` for a re-heat, and what `maintain` returns for a pass. */
  result?: unknown;
  problem?: Problem | undefined;
  /** All of a pass's problems. `problem` is the first. */
  problems?: Problem[] | undefined;
}

export interface RemoteRun {
  job: string;
  jobId: string;
  /** Absent in a dry run, as is `state`. */
  runId?: string | undefined;
  url: string;
  /** As Databricks names it: `SUCCESS`, `FAILED`, `TIMEDOUT`, `CANCELED` and so on. */
  state?: string | undefined;
  parameters?: Record<string, string> | undefined;
  /** One for each table of a refresh; one for a re-heat or a pass. */
  tasks: RemoteTask[];
  /** Why the run failed, where no task did. */
  problem?: Problem | undefined;
}

export interface RemoteResult {
  dryRun: boolean;
  runs: RemoteRun[];
}

/** Starts the refresh jobs, for some tables or for all, and waits for them. */
export async function runRefreshJobs(
  project: Project,
  { tables = [], dryRun = false }: { tables?: readonly string[] | undefined; dryRun?: boolean | undefined } = {},
): Promise<RemoteResult> {
  const jobs = (await jobsOf(project)).filter(({ key }) => key.startsWith("refresh"));
  const scheduled = new Set(jobs.flatMap(({ settings }) => tableTasks(settings)));
  if (scheduled.size === 0) throw noJob(project, "There is no refresh job.");

  const keys = new Map<DeployedJob, Set<string>>();
  for (const key of tables.length > 0 ? tables.map((table) => slug(table.toLowerCase())) : scheduled) {
    const job = preferred(jobs.filter(({ settings }) => settings.tasks?.some((task) => task.task_key === key)));
    if (!job) throw noJob(project, `No job refreshes ${key}.${suggestion(key, scheduled)}`);
    keys.set(job, (keys.get(job) ?? new Set<string>()).add(key));
  }
  const requests = [...keys].map(([job, only]) => ({
    job,
    only: only.size === ownTasks(job.settings).length ? undefined : withSurveys(job.settings, [...only]),
  }));
  return runAll(project, requests, dryRun);
}

/** Starts the re-heat job and waits for it. */
export async function runReheatJob(
  project: Project,
  { dryRun = false, ...given }: ReheatParameters & { dryRun?: boolean | undefined },
): Promise<RemoteResult> {
  const parameters = reheatParameters(given);
  const job = preferred((await jobsOf(project)).filter(({ key }) => key === "reheat"));
  if (!job) throw noJob(project, "There is no re-heat job. It needs `lakebase.endpoint` in the configuration.");
  return runAll(project, [{ job, parameters }], dryRun);
}

/** Starts the maintenance job, for some tables or for all, and waits for it. */
export async function runMaintenanceJob(
  project: Project,
  {
    tables = [],
    wait,
    dryRun = false,
  }: { tables?: readonly string[] | undefined; wait?: string | undefined; dryRun?: boolean | undefined } = {},
): Promise<RemoteResult> {
  requireDuration("--wait", wait);
  const parameters = maintainParameters(tables, wait);
  const job = preferred((await jobsOf(project)).filter(({ key }) => key === "maintain"));
  if (!job) throw noJob(project, "There is no maintenance job. It takes a `lakebase.endpoint`, or `maintain: true`.");
  return runAll(project, [{ job, parameters }], dryRun);
}

/** Another target's jobs may share the archive, but they write to another Lakebase, as another identity. */
async function jobsOf(project: Project): Promise<DeployedJob[]> {
  warehouseOf(project.config);
  const jobs = await findJobs(await project.workspace(), project.config).catch((error) => {
    throw project.signal?.aborted ? notStarted() : error;
  });
  return jobs.filter(({ sameTarget }) => sameTarget);
}

const notStarted = () => new ColdtierError({ code: "INTERRUPTED", message: "Interrupted. No run was started." });

function noJob(project: Project, message: string): ColdtierError {
  const hint = `Run ${deployCommand(project)}, or ${bundleCommands(project)}. Or leave out --remote.`;
  return new ColdtierError({ code: "JOB_NOT_DEPLOYED", kind: "usage", message, hint });
}

async function runAll(project: Project, requests: readonly RunRequest[], dryRun: boolean): Promise<RemoteResult> {
  const runs = requests.map(({ job, only, parameters }): RemoteRun => {
    const keys = ownTasks(job.settings).filter((key) => only?.includes(key) ?? true);
    return { job: job.settings.name, jobId: job.id, url: job.url, parameters, tasks: keys.map((task) => ({ task })) };
  });
  if (dryRun) return { dryRun, runs };

  const going: StartedRun[] = [];
  try {
    for (const request of requests) going.push(await startRun(project, request));
    for (const [index, run] of runs.entries()) {
      const { state, message, tasks } = await followRun(project, going[0] as StartedRun, {
        withLogs: !!run.parameters,
      });
      Object.assign(run, going.shift(), { state });
      const { settings } = (requests[index] as RunRequest).job;
      run.tasks = run.tasks.map(({ task }) => {
        const [survey, own] = [surveyOf(settings, task), task].map((wanted) => tasks.find(({ key }) => key === wanted));
        return describeTask(project, run, task, survey && survey.state !== "SUCCESS" ? survey : own);
      });
      if (state !== "SUCCESS" && !run.tasks.some(({ problem }) => problem)) run.problem = failure(run, state, message);
    }
  } catch (error) {
    if (going.length > 0) throw leftRunning(project, going, error);
    throw project.signal?.aborted ? notStarted() : error;
  }
  return { dryRun, runs };
}

function describeTask(project: Project, run: RemoteRun, key: string, task: EndedTask | undefined): RemoteTask {
  if (task && run.parameters?.tables !== undefined) return describePass(project, run, task);
  const table = run.parameters?.table ?? tableIn(task?.error ?? "", key) ?? key;
  const relay = (text: string | undefined) => text && completeCommands(project, text);
  const { result, output } = splitResult(task?.logs);
  const described = { task: key, state: task?.state, result, output: relay(output) };
  if (!task || task.state === "SUCCESS") return described;
  const problem = stopIn(project, table, task.error ?? "") ?? failure(run, task.state, relay(task.error));
  return { ...described, problem: { ...problem, table } };
}

/** A pass that crashed, or whose log was cut, has only the task's error. */
function describePass(project: Project, run: RemoteRun, { key, state, logs, error }: EndedTask): RemoteTask {
  const relay = (text: string | undefined) => text && completeCommands(project, text);
  const { result, output } = splitResult(logs);
  type Troubled = { problems?: Problem[] };
  const pass = (result ?? {}) as Troubled & { tables?: Troubled[] };
  const found = [pass, ...(pass.tables ?? [])].flatMap(({ problems = [] }) => problems);
  const problems = found.map((problem) => ({ ...problem, hint: relay(problem.hint) }));
  if (state !== "SUCCESS" && problems.length === 0)
    problems.push({ hint: undefined, ...failure(run, state, relay(error)) });
  return { task: key, state, result, output: relay(output), problem: problems[0], problems };
}

/** A task's key is only a digest of an awkward name. The job's own error starts with the name itself. */
function tableIn(error: string, key: string): string | undefined {
  const candidates = [...error.matchAll(/: /g)].flatMap(({ index }) =>
    Array.from({ length: Math.min(index, LONGEST_NAME) }, (_, length) => error.slice(index - length - 1, index)),
  );
  return candidates.find((name) => slug(name) === key);
}

function splitResult(logs: string | undefined): Pick<RemoteTask, "output" | "result"> {
  const resultLine = /^\{"tables": .*\n?/gm;
  try {
    // A pass that was tried again has printed several.
    return { result: JSON.parse(logs?.match(resultLine)?.at(-1) ?? ""), output: logs?.replace(resultLine, "") };
  } catch {
    // The task failed before it had a result, or the log was cut.
    return { output: logs };
  }
}

function failure({ url }: RemoteRun, state: string, error: string | undefined): Problem {
  const message = `The job ended as ${state}${error ? `: ${error}` : "."}`;
  return { code: "JOB_FAILED", kind: "failed", message, hint: `See the run at ${url}` };
}
