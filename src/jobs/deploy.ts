import { posix } from "node:path";
import pMap from "p-map";
import type { Definition } from "../archive/definition.ts";
import { readLock } from "../archive/lock.ts";
import { command } from "../command.ts";
import { type Config, wantsGate } from "../config/config.ts";
import { EMAIL } from "../config/schema.ts";
import { deleteFile, downloadFile, makeFoldersFor, shareFolder, uploadFile } from "../databricks/files.ts";
import { jobUrl } from "../databricks/jobs.ts";
import type { Workspace } from "../databricks/workspace.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import { type InstallResult, install } from "../lakebase/install.ts";
import { listSources } from "../lakets/catalog.ts";
import { readGate } from "../lakets/gate.ts";
import { UNGATED } from "../lakets/gating.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { sameName } from "../text.ts";
import { applyStep, letManage } from "./apply.ts";
import { type Deployment, defineDeployment } from "./definitions.ts";
import { type DeployedJob, findJobs, PARALLEL_CALLS } from "./deployed.ts";
import type { FileChange } from "./generate.ts";
import { isGenerated } from "./generated.ts";
import { identityOf } from "./identity.ts";
import { filesOf, type JobStep, planJobs, refuseDoubleSchedule } from "./plan.ts";
import { principalOf } from "./settings.ts";

export interface DeployJobsOptions {
  dryRun?: boolean | undefined;
  /** Deletes the jobs and their files. Views, archives, leases and the Postgres schema stay. */
  remove?: boolean | undefined;
  /** Writes the settings of jobs that look current too, which undoes edits made in the UI. */
  force?: boolean | undefined;
}

export interface JobChange {
  key: string;
  name: string;
  action: JobStep["action"];
  /** Text, since ids have 64 bits. Absent for a job that a dry run would create. */
  jobId?: string | undefined;
  url?: string | undefined;
}

export interface DeployJobsResult {
  dryRun: boolean;
  workspace: string;
  jobs: JobChange[];
  files: FileChange[];
  /** The Postgres schema that the re-heat and evict jobs call. */
  install?: InstallResult | undefined;
}

const NOTHING: Deployment = { jobs: [], files: new Map(), warnings: [] };

/** Makes the workspace's jobs match the configuration and the lock file. Only jobs that it created are changed. */
export async function deployJobs(project: Project, options: DeployJobsOptions = {}): Promise<DeployJobsResult> {
  const { config } = project;
  const { dryRun = false } = options;
  const warehouseId = warehouseOf(config);
  const definitions = options.remove ? undefined : readLock(config);
  const workspace = await project.workspace();
  const folder = await folderFor(workspace, config);
  const pathOf = (file: string) => posix.join(folder, file);
  const wanted = definitions
    ? defineDeployment(project, definitions, {
        warehouseId,
        deployer: await deployerOf(workspace, config),
        pathOf,
        fullPathOf: pathOf,
      })
    : NOTHING;
  for (const message of wanted.warnings) project.notify({ kind: "warning", message });

  if (definitions) await warnOfUngated(project, definitions);

  const deployed = await findJobs(workspace, config);
  refuseDoubleSchedule(wanted.jobs, deployed, project);
  for (const { origin, sameTarget, settings, url } of deployed) {
    if (origin === "owned" || !sameTarget) continue;
    project.notify({
      kind: "warning",
      message: `Leaving "${settings.name}" (${url}) alone: deploy-jobs does not own it.`,
    });
  }
  const steps = planJobs(wanted.jobs, deployed, options.force);
  const texts = new Map([...wanted.files].map(([file, text]) => [pathOf(file), text]));
  const files = await planFiles(workspace, texts, deployed);

  // Whatever a job needs is in place before the job, and stays until the job is gone.
  const installed = wanted.jobs.some(({ key }) => key === "reheat") ? await install(project, { dryRun }) : undefined;
  const ids = new Map<JobStep, string>();
  if (!dryRun) {
    const uploads = files.filter(({ action }) => action === "create" || action === "update").map(({ path }) => path);
    await makeFoldersFor(workspace, uploads);
    await pMap(uploads, (path) => uploadFile(workspace, path, texts.get(path) as string), {
      concurrency: PARALLEL_CALLS,
    });
    const changesJobs = steps.some(({ action }) => action === "create" || action === "update");
    const runner = config.runAs && !sameName(config.runAs, await workspace.userName()) ? config.runAs : undefined;
    // The maintenance job watches the other jobs, and replaces their SQL and their triggers.
    if (changesJobs && runner)
      await shareFolder(workspace, folder, principalOf(runner), config.maintain ? "CAN_MANAGE" : "CAN_READ");
    for (const step of steps) {
      const id = await applyStep(workspace, step);
      ids.set(step, id);
      if (runner && config.maintain && step.action !== "delete") await letManage(workspace, id, runner);
    }
    for (const { path, action } of files) if (action === "delete") await deleteFile(workspace, path);
  }

  const jobs = steps.map((step): JobChange => {
    const { key, settings } = "job" in step ? step.job : step.deployed;
    const jobId = "deployed" in step ? step.deployed.id : ids.get(step);
    return { key, name: settings.name, action: step.action, jobId, url: jobId && jobUrl(workspace, jobId) };
  });
  return { dryRun, workspace: workspace.host, jobs, files, install: installed && { ...installed, script: undefined } };
}

export function warehouseOf({ lakehouse }: Config): string {
  if ("warehouseId" in lakehouse) return lakehouse.warehouseId;
  throw new ColdtierError({
    code: "NO_WAREHOUSE",
    kind: "usage",
    message: "Jobs run on Databricks, and this lakehouse is a DuckDB file.",
    hint: "Set `lakehouse.warehouse_id`, or choose a target that has one.",
  });
}

async function warnOfUngated(project: Project, definitions: readonly Definition[]): Promise<void> {
  const { config } = project;
  const wanted = definitions.filter((each) => wantsGate(config, each) && !config.exclude.includes(each.table));
  if (!config.lakebase || wanted.length === 0) return;
  await inPostgres(project, async (connection) => {
    for (const source of await listSources(connection)) {
      const { table } = source;
      if (!wanted.some((each) => each.table === table) || (await readGate(connection, source))?.works) continue;
      const message = `${UNGATED} Run \`${command(project, "deploy-views", table)}\` as the table's owner.`;
      project.notify({ kind: "warning", table, message });
    }
  }).catch((error) =>
    project.notify({ kind: "warning", message: `Cannot tell which tables have a gate. ${messageOf(error)}` }),
  );
}

/** A service principal has no mailbox. */
async function deployerOf(workspace: Workspace, { jobs }: Config): Promise<string> {
  const deployer = await workspace.userName();
  if (jobs?.notify || EMAIL.test(deployer)) return deployer;
  throw new ColdtierError({
    code: "NOBODY_TO_NOTIFY",
    kind: "usage",
    message: `Failures go to the deployer, and ${deployer} has no mailbox. Nothing is deployed.`,
    hint: "Under `jobs`, write `notify:` with an e-mail address or a notification destination, or `notify: []` for nobody.",
  });
}

async function folderFor(workspace: Workspace, config: Config): Promise<string> {
  const { project, target, output } = identityOf(config);
  const root = config.jobs?.folder ?? `/Workspace/Users/${await workspace.userName()}/.coldtier`;
  return posix.join(root, project, target, output);
}

async function planFiles(
  workspace: Workspace,
  texts: ReadonlyMap<string, string>,
  deployed: readonly DeployedJob[],
): Promise<FileChange[]> {
  const compare = async ([path, text]: [string, string]): Promise<FileChange> => {
    const present = await downloadFile(workspace, path);
    return { path, action: present === undefined ? "create" : present === text ? "keep" : "update" };
  };
  const pathsOf = (jobs: DeployedJob[]) => new Set(jobs.flatMap(({ settings }) => filesOf(settings)));
  const usedByOthers = pathsOf(deployed.filter(({ origin }) => origin !== "owned"));
  const unused = [...pathsOf(deployed.filter(({ origin }) => origin === "owned"))].filter(
    (path) => !texts.has(path) && !usedByOthers.has(path),
  );
  // Someone may have added a task of their own to one of our jobs.
  const generated = await pMap(
    unused,
    async (path) => (isGenerated(await downloadFile(workspace, path)) ? [path] : []),
    {
      concurrency: PARALLEL_CALLS,
    },
  );
  const deletions = generated.flat().map((path): FileChange => ({ path, action: "delete" }));
  return [...(await pMap(texts, compare, { concurrency: PARALLEL_CALLS })), ...deletions];
}
