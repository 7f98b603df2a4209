import type { Definition } from "../archive/definition.ts";
import { readLock } from "../archive/lock.ts";
import { downloadFile, uploadFile } from "../databricks/files.ts";
import { messageOf } from "../errors.ts";
import type { DeployedTable } from "../migrate/deploy.ts";
import type { Project } from "../project.ts";
import { moverFile } from "../reheat/job-file.ts";
import { bundleCommands, deployCommand } from "./advice.ts";
import { sqlFile, withoutExcluded } from "./definitions.ts";
import { type DeployedJob, findJobs, refreshTaskOf } from "./deployed.ts";
import { filesOf, refuseNewerFormat } from "./plan.ts";

/**
 * After `deploy-views` has changed tables, replaces the SQL that their jobs run, or says which command will.
 * It never throws: the migration stands, and a job with the old SQL stops before it writes.
 */
export async function updateDeployedSql(project: Project, definitions: readonly Definition[]): Promise<void> {
  if (definitions.length === 0 || !("warehouseId" in project.config.lakehouse)) return;
  try {
    const jobs = await findJobs(await project.workspace(), project.config);
    if (jobs.length > 0) for (const definition of definitions) await updateTable(project, definition, jobs);
    for (const job of jobs) if (job.key === "reheat" && job.origin === "owned") await checkMover(project, job);
  } catch (error) {
    const remedy = `If jobs refresh these tables, run ${deployCommand(project)}, or ${bundleCommands(project)}.`;
    project.notify({ kind: "warning", message: `Could not update the jobs' SQL: ${messageOf(error)} ${remedy}` });
  }
}

async function updateTable(project: Project, definition: Definition, jobs: readonly DeployedJob[]): Promise<void> {
  const { table } = definition;
  const workspace = await project.workspace();
  const warn = (message: string) => project.notify({ kind: "warning", table, message });
  const scheduling = jobs.filter((job) => refreshTaskOf(job, table));
  if (scheduling.length === 0) {
    const bundled = jobs.some(({ origin }) => origin === "bundle");
    warn(`No job refreshes it yet. Run ${bundled ? bundleCommands(project) : deployCommand(project)}.`);
  }

  for (const job of scheduling) {
    const path = refreshTaskOf(job, table)?.sql_task?.file?.path;
    const stale = `The job "${job.settings.name}" has the old SQL, and fails for this table until`;
    if (job.origin === "owned" && path) {
      refuseNewerFormat(job);
      const text = sqlFile(project.config, definition);
      if ((await downloadFile(workspace, path)) === text) continue;
      await uploadFile(workspace, path, text);
      project.notify({ kind: "step", table, message: `Updated the SQL of the job "${job.settings.name}".` });
    } else if (job.origin === "bundle") {
      // The bundle's next deployment would undo an upload.
      warn(`${stale} you run ${bundleCommands(project)}.`);
    } else {
      warn(`${stale} its owner deploys it again, from the configuration that it came from.`);
    }
  }
}

/** The Python file is not replaced here, since it may need a Postgres schema that only `deploy-jobs` installs. */
async function checkMover(project: Project, { settings }: DeployedJob): Promise<void> {
  const [path = ""] = filesOf(settings);
  const wanted = moverFile(project.config, withoutExcluded(project.config, readLock(project.config)));
  if ((await downloadFile(await project.workspace(), path)) === wanted) return;
  const message = `The re-heat job may misjudge whether an archive is behind until you run ${deployCommand(project)}.`;
  project.notify({ kind: "warning", message });
}

/** The same for the tables that a deployment has changed. */
export async function updateMigratedJobs(
  project: Project,
  tables: readonly Pick<DeployedTable, "table" | "steps">[],
): Promise<void> {
  const changed = tables.filter(({ steps }) => steps.length > 0).map(({ table }) => table);
  if (changed.length === 0) return;
  await updateDeployedSql(
    project,
    readLock(project.config).filter(({ table }) => changed.includes(table)),
  );
}
