import { deployedTables } from "../../archive/state.ts";
import { requireDuration } from "../../duration.ts";
import { hasCode, toProblem } from "../../errors.ts";
import { listSources, pickSource, type Source } from "../../lakebase/lakets.ts";
import type { Project } from "../../project.ts";
import { parseRange } from "../../time.ts";
import { requireMirror } from "../mirror.ts";
import { inPostgres } from "../session.ts";
import { type CompareOptions, compareTiers } from "./compare.ts";
import { applyRepair, describeStep, guardRemovals, planRepair, type RepairStep, refuseKept } from "./repair.ts";
import { type TableReport, tableReport } from "./report.ts";

export interface VerifyOptions {
  /** Default: every synced table that the configuration covers. */
  tables?: readonly string[] | undefined;
  from?: string | undefined;
  to?: string | undefined;
  /** How long to wait for rows to reach the history. Those that have not by then are wrong, rather than pending. */
  wait?: string | undefined;
  /** Mend hot chunks from the ChronoTable. */
  repair?: boolean | undefined;
  allowRemovals?: boolean | undefined;
  dryRun?: boolean | undefined;
  /** Asked once a repair's plan has been announced. */
  confirm?: ((table: string) => Promise<boolean>) | undefined;
}

export interface VerifiedTable extends Omit<TableReport, "outcome"> {
  /** `stopped` and `failed` tables were not compared. */
  outcome: TableReport["outcome"] | "stopped" | "failed";
  /** With `repair`. Once it is applied, the rest of the result is of a second comparison. */
  repair?: { applied: boolean; steps: RepairStep[] } | undefined;
}

export interface VerifyResult {
  tables: VerifiedTable[];
}

/** Compares Postgres with the archive, chunk by chunk, without moving the rows. */
export async function verify(project: Project, options: VerifyOptions = {}): Promise<VerifyResult> {
  const comparing = { ...parseRange(options), waitSeconds: requireDuration("--wait", options.wait) };
  const sources = await inPostgres(project, listSources);
  const named = options.tables?.map((name) => pickSource(sources, name)) ?? [];
  const covered = sources.filter((source) => source.synced && !project.config.exclude.includes(source.table));
  const chosen = new Map((named.length > 0 ? named : covered).map((source) => [source.table, source]));
  if (named.length === 0) {
    for (const table of await deployedTables(project)) {
      if (chosen.has(table) || project.config.exclude.includes(table)) continue;
      project.notify({
        kind: "warning",
        table,
        message: "LakeTS does not sync it, so there is no shadow to compare with.",
      });
    }
    if (chosen.size === 0)
      project.notify({ kind: "warning", message: "No table is synced. Run `coldtier sync enable <table>`." });
  }

  const tables: VerifiedTable[] = [];
  for (const [table, source] of chosen) {
    try {
      tables.push(await verifyTable(project, source, sources, comparing, options));
    } catch (error) {
      project.signal?.throwIfAborted();
      const problem = toProblem(error, table);
      const nothing = { table, chunks: [], differences: [] };
      if (named.length === 0 && hasCode(error, "NOT_DEPLOYED")) {
        project.notify({ kind: "warning", table, message: `${problem.message} ${problem.hint}` });
        tables.push({ ...nothing, outcome: "unchecked" });
      } else tables.push({ ...nothing, outcome: problem.kind === "check" ? "stopped" : "failed", problem });
    }
  }
  return { tables };
}

async function verifyTable(
  project: Project,
  chosen: Source,
  sources: readonly Source[],
  comparing: CompareOptions,
  options: VerifyOptions,
): Promise<VerifiedTable> {
  const source = requireMirror(chosen, sources);
  const { table } = source;
  const compared = await compareTiers(project, source, comparing);
  const before = tableReport(table, compared.segments);
  if (!options.repair) return before;

  const steps = planRepair(compared);
  refuseKept(table, compared);
  const planned = { ...before, repair: { applied: false, steps } };
  if (steps.length === 0 || options.dryRun) return planned;
  project.notify({ kind: "step", table, message: ["the plan is to mend", ...steps.map(describeStep)].join("\n  - ") });
  if (!options.allowRemovals) guardRemovals(project, table, steps);
  if (options.confirm && !(await options.confirm(table))) return planned;
  await applyRepair(project, source, compared);
  const after = await compareTiers(project, source, comparing);
  return { ...tableReport(table, after.segments), repair: { applied: true, steps } };
}
