import pLimit from "p-limit";
import type { Definition } from "../archive/definition.ts";
import { readLock } from "../archive/lock.ts";
import { revisionCheck } from "../archive/script.ts";
import { olderThan } from "../archive/statements/guard.ts";
import { settingsOf } from "../config/config.ts";
import { downloadFile, uploadFile } from "../databricks/files.ts";
import { messageOf } from "../errors.ts";
import type { DeployedTable } from "../migrate/deploy.ts";
import type { Project } from "../project.ts";
import { followedMoverFile } from "../reheat/job-file.ts";
import { databricks } from "../sql/dialect.ts";
import { bundleCommands, deployCommand } from "./advice.ts";
import { type DeployedJob, findJobs, refreshTaskOf } from "./deployed.ts";
import { isGenerated } from "./generated.ts";
import { slug } from "./identity.ts";
import { filesOf, refuseNewerFormat } from "./plan.ts";
import { sqlFiles, surveyOf, surveyPath } from "./refresh-tasks.ts";
import { followTrigger } from "./trigger.ts";

/** Tables share the re-heat job's file, and a job's trigger. */
const inTurn = pLimit(1);

/**
 * Brings the deployed jobs up to these definitions, or says which command will. For the `unchanged` tables it mends
 * only what could not run as it is, as after a kill, or a deployment from a stale lock file.
 * It never throws: the migration stands, and a job with the old SQL stops before it writes.
 */
export async function updateDeployedSql(
  project: Project,
  definitions: readonly Definition[],
  unchanged: readonly string[] = [],
): Promise<void> {
  if (definitions.length === 0 || !("warehouseId" in project.config.lakehouse)) return;
  try {
    const jobs = await findJobs(await project.workspace(), project.config);
    for (const definition of jobs.length > 0 ? definitions : [])
      await updateTable(project, definition, jobs, !unchanged.includes(definition.table));
    for (const job of jobs)
      if (job.key === "reheat" && mayUpdate(project, job)) await inTurn(updateMover, project, job, definitions);
  } catch (error) {
    const remedy = `If jobs refresh these tables, run ${deployCommand(project)}, or ${bundleCommands(project)}.`;
    project.notify({ kind: "warning", message: `Could not update the jobs' SQL: ${messageOf(error)} ${remedy}` });
  }
}

/** A bundle's next deployment may undo an upload, and only a maintenance job would put that right. */
const mayUpdate = ({ config }: Project, { origin, sameTarget }: DeployedJob) =>
  origin === "owned" || (origin === "bundle" && sameTarget && config.maintain !== undefined);

async function updateTable(
  project: Project,
  definition: Definition,
  jobs: readonly DeployedJob[],
  changed: boolean,
): Promise<void> {
  const { table } = definition;
  const workspace = await project.workspace();
  const warn = (message: string) => changed && project.notify({ kind: "warning", table, message });
  const say = (message: string) => project.notify({ kind: "step", table, message });
  const scheduling = jobs.filter((job) => refreshTaskOf(job, table));
  if (scheduling.length === 0) {
    const bundled = jobs.some(({ origin }) => origin === "bundle");
    const meanwhile = project.config.maintain ? "Only maintenance refreshes it so far." : "No job refreshes it yet.";
    warn(`${meanwhile} Run ${bundled ? bundleCommands(project) : deployCommand(project)}.`);
  }

  for (const job of scheduling) {
    const path = refreshTaskOf(job, table)?.sql_task?.file?.path;
    const { name } = job.settings;
    // The SQL cannot run without its survey task, which the first release's jobs lack.
    if (!path || !mayUpdate(project, job) || !surveyOf(job.settings, slug(table))) {
      const cure =
        job.origin === "other"
          ? "its owner deploys it again, from the configuration that it came from"
          : `you run ${job.origin === "bundle" ? bundleCommands(project) : deployCommand(project)}`;
      const present = path && changed ? await downloadFile(workspace, path).catch(() => undefined) : undefined;
      if (present?.includes(revisionMark(definition))) continue;
      warn(`The job "${name}" has the old SQL, and fails for this table until ${cure}.`);
      continue;
    }
    refuseNewerFormat(job);
    const [present, wanted] = [await downloadFile(workspace, path), sqlFiles(project.config, definition)];
    if (changed ? present !== wanted.apply : !marksOf(project, definition).every((mark) => present?.includes(mark))) {
      // The table's own file comes last, since it needs the rest and is the one that is compared.
      await uploadFile(workspace, surveyPath(path), wanted.survey);
      await uploadFile(workspace, path, wanted.apply);
      const then =
        job.origin === "bundle"
          ? " When convenient, commit the new lock file and bundle: docs/unattended.md says how."
          : "";
      say(`Updated the SQL of the job "${name}".${then}`);
    }
    if (await inTurn(followTrigger, project, job, definition))
      say(`The job "${name}" now watches ${definition.history}.`);
  }
}

const revisionMark = (definition: Definition) => revisionCheck(definition).render(databricks);

/** What SQL from a stale lock file, or from an earlier release, would lack: the revision, and the guard that follows LakeTS' policy. */
function marksOf({ config }: Project, definition: Definition): string[] {
  const { policySeconds } = definition;
  const followsPolicy = policySeconds && settingsOf(config, definition).retentionSeconds === policySeconds;
  const revision = revisionMark(definition);
  return followsPolicy ? [revision, olderThan(policySeconds)] : [revision];
}

async function updateMover(project: Project, job: DeployedJob, definitions: readonly Definition[]): Promise<void> {
  refuseNewerFormat(job);
  const [path = ""] = filesOf(job.settings);
  const workspace = await project.workspace();
  const present = await downloadFile(workspace, path);
  if (!present || !isGenerated(present)) return;
  const followed = followedMoverFile(present, project.config, definitions);
  if (followed !== present) await uploadFile(workspace, path, followed);
}

/** The same for the tables of a deployment. Of one that stopped before any step, the lock file may be stale. */
export async function updateJobsAfter(
  project: Project,
  tables: readonly Pick<DeployedTable, "table" | "steps" | "problem">[],
): Promise<void> {
  const known = tables.filter(({ steps, problem }) => steps.length > 0 || !problem);
  if (known.length === 0) return;
  const definitions = readLock(project.config).filter(({ table }) => known.some((each) => each.table === table));
  const unchanged = known.filter(({ steps }) => steps.length === 0).map(({ table }) => table);
  await updateDeployedSql(project, definitions, unchanged);
}
