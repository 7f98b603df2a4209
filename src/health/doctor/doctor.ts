import { forEachTable } from "../../archive/tables.ts";
import { requireDuration } from "../../duration.ts";
import { type Problem, toProblem } from "../../errors.ts";
import type { Project } from "../../project.ts";
import { WATCH_SECONDS } from "../delivery.ts";
import { type Overview, readOverview, type TableOverview } from "../overview.ts";
import * as archive from "./archive.ts";
import type { Check, Finding, Found, Patient, Shortcuts } from "./check.ts";
import * as columns from "./columns.ts";
import * as feed from "./feed.ts";
import { smallFiles } from "./files.ts";
import { gateMissing, gateShut, unsealedPrune } from "./gate.ts";
import { notMaintained, notScheduled } from "./jobs.ts";
import * as mirror from "./mirror.ts";
import { missingChunks } from "./missing.ts";
import { patientOf } from "./patient.ts";
import * as retention from "./retention.ts";
import { dirtyBuckets } from "./rollups.ts";
import * as rows from "./rows.ts";
import { noStamps } from "./stamps.ts";

/** In the order in which a row travels, so that a cause is listed before its effects. */
const CHECKS: readonly Check[] = [
  archive.estranged,
  archive.postgresPrivileges,
  mirror.hiddenRows,
  mirror.unknownToLakets,
  mirror.renamedTable,
  mirror.renamedTime,
  mirror.syncIsOff,
  mirror.oldShadow,
  mirror.sharedName,
  mirror.mirrorIsRunning,
  mirror.writersDenied,
  columns.shadowColumns,
  columns.virtualColumn,
  columns.triggerTypes,
  columns.feedTypes,
  columns.reservedNames,
  rows.unmirroredRows,
  rows.lostRows,
  feed.replicaIdentity,
  feed.skipped,
  feed.notCarried,
  feed.noHistory,
  feed.ownHistory,
  feed.owedSnapshot,
  feed.feedKeepsUp,
  archive.lakehousePrivileges,
  archive.notDeployed,
  archive.changedHistory,
  archive.stoppedRefresh,
  archive.unconverted,
  archive.openErasure,
  archive.racingWriters,
  smallFiles,
  missingChunks,
  unsealedPrune,
  notScheduled,
  notMaintained,
  dirtyBuckets,
  gateMissing,
  gateShut,
  noStamps,
  retention.stalledRetention,
  retention.neverDropped,
  retention.overdueLeases,
  rows.shadowSize,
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
  return diagnose(project, await readOverview(project, options.tables), { watchSeconds });
}

export async function diagnose(
  project: Project,
  overview: Overview,
  { watchSeconds = WATCH_SECONDS, shortcuts }: { watchSeconds?: number; shortcuts?: Shortcuts | undefined } = {},
): Promise<DoctorResult> {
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
    return examine(patientOf(project, overview, own, watchSeconds, shortcuts));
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

/** One check's failure does not hide what the others find. */
async function examine(patient: Patient) {
  const { table, project } = patient;
  const findings: Finding[] = [];
  const problems = new Map(patient.problem ? [[patient.problem.message, patient.problem]] : []);
  for (const check of CHECKS) {
    project.signal?.throwIfAborted();
    try {
      const finding = await check(patient);
      if (finding && !findings.some(({ code }) => code === finding.code)) findings.push({ ...finding, table });
    } catch (error) {
      const problem = toProblem(error, table);
      problems.set(problem.message, problem);
    }
  }
  const isExplained = ({ code }: Problem) => findings.some((finding) => finding.code === code);
  return { findings, problems: [...problems.values()].filter((problem) => !isExplained(problem)) };
}

/** Faults of the database or the lakehouse as a whole. */
async function generalFindings(project: Project, overview: Overview): Promise<Found[]> {
  const findings: Found[] = [];
  for (const { code, message, hint } of overview.unreachable) {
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
  const fault = await feed.feedFault(project, overview);
  return fault ? [...findings, fault] : findings;
}
