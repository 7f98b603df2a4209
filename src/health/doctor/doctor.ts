import { forEachTable } from "../../archive/tables.ts";
import { argument } from "../../command.ts";
import { requireDuration } from "../../duration.ts";
import { type Problem, toProblem } from "../../errors.ts";
import { feedEntryOf } from "../../lakebase/lakets.ts";
import type { Project } from "../../project.ts";
import { startTheFeed } from "../advice.ts";
import { type Delivery, readDelivery, WATCH_SECONDS } from "../delivery.ts";
import { isMirrored, type Mirrored } from "../mirror.ts";
import { type Overview, readOverview, type TableOverview } from "../overview.ts";
import { inPostgres } from "../session.ts";
import * as archive from "./archive.ts";
import type { Check, Finding, Patient } from "./check.ts";
import * as feed from "./feed.ts";
import * as retention from "./retention.ts";
import * as shadow from "./shadow.ts";

/** In the order in which a row travels, so that a cause is listed before its effects. */
const CHECKS: readonly Check[] = [
  archive.postgresPrivileges,
  shadow.unknownToLakets,
  retention.syncIsOff,
  shadow.sharedName,
  shadow.mirrorIsRunning,
  shadow.shadowColumns,
  shadow.triggerTypes,
  shadow.feedTypes,
  shadow.reservedNames,
  retention.unmirroredRows,
  shadow.replicaIdentity,
  feed.skipped,
  feed.noHistory,
  feed.feedKeepsUp,
  archive.lakehousePrivileges,
  archive.notDeployed,
  archive.changedHistory,
  archive.stoppedRefresh,
  archive.notScheduled,
  retention.stalledRetention,
  retention.overdueLeases,
  shadow.shadowSize,
];

export interface DoctorOptions {
  tables?: readonly string[] | undefined;
  /** How long to watch a feed that looks stuck. */
  wait?: string | undefined;
}

export interface DoctorResult {
  tables: string[];
  findings: Finding[];
  /** Why some checks could not run. */
  problems: Problem[];
}

/** Looks for what is set up wrongly, on both sides, and says how to mend it. It writes nothing. */
export async function doctor(project: Project, options: DoctorOptions = {}): Promise<DoctorResult> {
  const watchSeconds = requireDuration("--wait", options.wait) ?? WATCH_SECONDS;
  const overview = await readOverview(project, options.tables);
  if (!project.config.lakebase) {
    project.notify({
      kind: "warning",
      message: "The configuration has no `lakebase`, so only the lakehouse is checked.",
    });
  }
  const general = await generalFindings(project, overview);
  const tables = overview.tables.map(({ table }) => table);
  const examined = await forEachTable(tables, (table) => {
    const own = overview.tables.find((each) => each.table === table) as TableOverview;
    return examine(patientOf(project, overview, own, watchSeconds));
  });
  return {
    tables,
    findings: [...general, ...examined.flatMap((each) => each.findings)],
    problems: [
      ...overview.unreachable.filter(({ code }) => !general.some((finding) => finding.code === code)),
      ...examined.flatMap((each) => each.problems),
    ],
  };
}

function patientOf(project: Project, overview: Overview, own: TableOverview, watchSeconds: number): Patient {
  const mirrored = isMirrored(own.source) ? own.source : undefined;
  let delivery: Promise<Delivery> | undefined;
  return {
    ...own,
    project,
    overview,
    mirrored,
    watchSeconds,
    name: argument(own.table),
    entry: mirrored && overview.feed && feedEntryOf(overview.feed, mirrored),
    inPostgres: (work) => inPostgres(project, work),
    delivery() {
      delivery ??= readDelivery(project, mirrored as Mirrored, own);
      return delivery;
    },
  };
}

/** One check's failure does not hide what the others find. */
async function examine(patient: Patient) {
  const { table, project } = patient;
  const findings: Finding[] = [];
  const problems = new Map(patient.problem ? [[patient.problem.message, patient.problem]] : []);
  for (const check of CHECKS) {
    project.signal?.throwIfAborted();
    try {
      const finding = await check(patient);
      if (finding) findings.push({ ...finding, table });
    } catch (error) {
      const problem = toProblem(error, table);
      problems.set(problem.message, problem);
    }
  }
  const isExplained = ({ code }: Problem) => findings.some((finding) => finding.code === code);
  return { findings, problems: [...problems.values()].filter((problem) => !isExplained(problem)) };
}

/** Faults of the database or the lakehouse as a whole. */
async function generalFindings(
  project: Project,
  { feed: status, sources, unreachable, tables }: Overview,
): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const { code, message, hint } of unreachable) {
    if (code === "LAKEHOUSE_DENIED") findings.push(await archive.lakehouseDenied(project, message));
    if (code === "LAKETS_DENIED" || code === "LAKETS_UNSUPPORTED") {
      const consequence = "coldtier can check nothing in Postgres, and cannot re-heat.";
      findings.push({
        code,
        severity: "error",
        message,
        consequence,
        fix: code === "LAKETS_DENIED" ? `${hint}` : `# ${hint}`,
      });
    }
  }
  if (!sources.some((source) => source.synced)) return findings;
  if (status === "absent") {
    findings.push({
      code: "FEED_NOT_STARTED",
      severity: tables.some((table) => table.histories) ? "warning" : "error",
      message: "This database has no wal2delta.tables, so no feed has been started in it.",
      consequence: "No write reaches the lakehouse, and retention's gate stays shut.",
      fix: `# ${startTheFeed(project.config)}\ncoldtier deploy-views`,
    });
  } else if (status === "denied") {
    const [row] = await inPostgres(project, (each) => each.query("SELECT quote_ident(current_user) AS role"));
    findings.push({
      code: "FEED_STATUS_DENIED",
      severity: "error",
      message: `The role ${row?.role} may not read wal2delta.tables.`,
      consequence: "The feed's state cannot be checked, and retention that runs as this role never opens its gate.",
      fix: `GRANT USAGE ON SCHEMA wal2delta TO ${row?.role};\nGRANT SELECT ON wal2delta.tables TO ${row?.role};`,
    });
  }
  return findings;
}
