import { outputsOf } from "../../archive/definition.ts";
import { isStop, STOPS, stopHint } from "../../archive/stops.ts";
import { hasCode, messageOf } from "../../errors.ts";
import { chooseHistory } from "../../history/choose.ts";
import type { Project } from "../../project.ts";
import { databricks } from "../../sql/dialect.ts";
import { displayName, id, qualified, type Sql, sql } from "../../sql/fragment.ts";
import { missingPrivileges } from "../privileges.ts";
import type { Check, Finding } from "./check.ts";

export const notDeployed: Check = ({ histories, state, problem, name }) => {
  if (!histories || state || problem) return undefined;
  return {
    code: "NOT_DEPLOYED",
    severity: "error",
    message: "It has a history, and its views and archive have never been deployed.",
    consequence: "The history is the only copy of its dropped chunks in the lakehouse, and the feed may overwrite it.",
    fix: `coldtier deploy-views ${name}`,
  };
};

export const changedHistory: Check = async ({ project, backlog, histories, name }) => {
  if (backlog?.changed) {
    const { code, message, hint } = backlog.changed;
    const migrates = code === "HISTORY_CHANGED";
    const consequence =
      "Every refresh stops, or reads a history that gets no more events, so the archive falls behind.";
    return {
      code,
      severity: "error",
      message,
      consequence,
      fix: `# ${hint}${migrates ? `\ncoldtier deploy-views ${name}` : ""}`,
    };
  }
  const choice = histories && histories.candidates.length > 1 ? await chooseHistory(project, histories) : undefined;
  const warning = choice?.warnings[0];
  if (!warning) return undefined;
  return {
    code: "HISTORY_SUPERSEDED",
    severity: choice.isStale ? "error" : "warning",
    message: warning,
    consequence: "Events in the newer history do not reach the archive.",
    fix: `# Remove any \`history:\` of this table from the configuration, then:\ncoldtier deploy-views ${name}`,
  };
};

export const stoppedRefresh: Check = ({ project, table, lastRun, backlog, name }) => {
  if (!lastRun || !["stopped", "failed"].includes(lastRun.outcome) || !backlog?.events) return undefined;
  const stop = isStop(lastRun.reason)
    ? { ...STOPS[lastRun.reason], hint: stopHint(project, table, lastRun.reason) }
    : undefined;
  return {
    code: "REFRESH_STOPPED",
    severity: "error",
    message: `The last refresh ${lastRun.outcome}. ${lastRun.detail ?? stop?.cause ?? ""}`.trim(),
    consequence: "The archive falls behind until a refresh goes through.",
    fix: `${stop ? `# ${stop.hint}\n` : ""}coldtier refresh ${name}`,
  };
};

export const notScheduled: Check = ({ overview, state, job }) => {
  if (!state || !overview.read.includes("workspace")) return undefined;
  const consequence =
    "The archive moves only when someone runs `coldtier refresh`, and a changed history may outlast time travel.";
  if (job?.schedule && !job.paused) {
    if (!job.lastRun || job.lastRun.succeeded) return undefined;
    const message = `The last run of the job ${job.name} ended in ${job.lastRun.state}.`;
    return {
      code: "JOB_FAILING",
      severity: "error",
      message,
      consequence,
      fix: `# See ${job.lastRun.url}, then:\ncoldtier refresh --remote`,
    };
  }
  const deploy = job?.deployedBy === "bundle" ? "coldtier generate\ndatabricks bundle deploy" : "coldtier deploy-jobs";
  return {
    code: "NOT_SCHEDULED",
    severity: "error",
    message: job ? `Its job, ${job.name}, is paused or has no schedule.` : "It is deployed, and no job refreshes it.",
    consequence,
    fix: `${job ? "# Take `paused` out of the schedule in the configuration, then:\n" : ""}${deploy}`,
  };
};

export const postgresPrivileges: Check = async ({ source, inPostgres }) => {
  const missing = source ? await inPostgres((connection) => missingPrivileges(connection, source)) : [];
  if (missing.length === 0) return undefined;
  return {
    code: "LAKEBASE_DENIED",
    severity: "error",
    message: `In Postgres this role ${missing.map((each) => each.lack).join(", and ")}.`,
    consequence: "It cannot run reheat, evict, sync or verify --repair on this table.",
    fix: missing.map((each) => each.grant).join("\n"),
  };
};

/** Unity Catalog checks privileges when it plans a statement, so EXPLAIN asks without writing. */
export const lakehousePrivileges: Check = async ({ project, table, histories, state, problem }) => {
  const { lakehouse } = project.config;
  if (!("warehouseId" in lakehouse) || !(histories || state || problem)) return undefined;
  const history = histories && { ...lakehouse.historySchema, name: String(histories.candidates.at(-1)) };
  const { archive, log } = outputsOf(lakehouse, table);
  const probes = [
    ...(history ? [sql`SELECT * FROM ${qualified(history)}`] : []),
    ...(state ? [archive, log].map((each) => sql`DELETE FROM ${qualified(each)} WHERE FALSE`) : []),
  ];
  let denial = problem?.code === "LAKEHOUSE_DENIED" ? problem.message : undefined;
  for (const probe of probes) denial ??= await denialOf(project, probe);
  return denial === undefined ? undefined : lakehouseDenied(project, denial);
};

async function denialOf(project: Project, statement: Sql): Promise<string | undefined> {
  try {
    const [row] = await (await project.lakehouse()).query(sql`EXPLAIN ${statement}`, project);
    return /.*(PERMISSION_DENIED|INSUFFICIENT_PERMISSIONS).*/.exec(row?.plan ?? "")?.[0];
  } catch (error) {
    return hasCode(error, "LAKEHOUSE_DENIED") ? messageOf(error) : undefined;
  }
}

export async function lakehouseDenied(project: Project, denial: string): Promise<Finding> {
  const { historySchema, outputSchema } = project.config.lakehouse;
  const user = id(
    await project
      .workspace()
      .then((workspace) => workspace.userName())
      .catch(() => "your principal"),
  );
  const grants = [
    ...[...new Set([historySchema.catalog, outputSchema.catalog])].map(
      (catalog) => sql`GRANT USE CATALOG ON CATALOG ${id(catalog)} TO ${user};`,
    ),
    sql`GRANT USE SCHEMA, SELECT ON SCHEMA ${qualified(historySchema)} TO ${user};`,
    sql`GRANT USE SCHEMA, CREATE TABLE, SELECT, MODIFY ON SCHEMA ${qualified(outputSchema)} TO ${user};`,
  ];
  return {
    code: "LAKEHOUSE_DENIED",
    severity: "error",
    message: denial,
    consequence: `With these credentials nothing can be read from ${displayName(historySchema)} into the archives.`,
    fix: grants.map((grant) => grant.render(databricks)).join("\n"),
  };
}
