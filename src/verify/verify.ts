import { isSetBack } from "../archive/estranged.ts";
import { expiredIn } from "../archive/expiry.ts";
import { askEstrangement } from "../archive/pairing.ts";
import { deployedTables, findState } from "../archive/state.ts";
import { command } from "../command.ts";
import { requireDuration } from "../duration.ts";
import { ColdtierError, hasCode, type Problem, toProblem } from "../errors.ts";
import { upgradeArchive } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";
import { parseRange, type Range } from "../time.ts";
import { type Chosen, chooseTables } from "./choose.ts";
import { type Compared, type CompareOptions, compareTiers } from "./compare.ts";
import { withOutdatedLate } from "./late.ts";
import { mismatch } from "./mismatch.ts";
import { applyRepair, describeStep, guardRemovals, planRepair, type RepairStep, requireFeeder } from "./repair.ts";
import { sealsReport, type TableReport, tableReport } from "./report.ts";
import { verifySeals } from "./sealed.ts";
import { truncatedRows } from "./truncated.ts";
import { notArchived, notVerified, stoppedWrites } from "./watch.ts";

export interface VerifyOptions {
  /** Default: every synced table that the configuration covers, and every plain one that it lists. */
  tables?: readonly string[] | undefined;
  from?: string | undefined;
  to?: string | undefined;
  /**
   * How long to wait for rows to reach the history. Those that have not by then are wrong, rather than pending, and
   * whatever keeps writes from the archive is a problem, rather than a warning.
   */
  wait?: string | undefined;
  /** Whatever is pending or unchecked, or keeps writes from the archive, is a problem. */
  strict?: boolean | undefined;
  /** Mend hot chunks from the ChronoTable. */
  repair?: boolean | undefined;
  /** Let a repair remove more than `max_removed` rows, and rows that Postgres has lost. */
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
  const monitors = options.wait !== undefined || Boolean(options.strict);
  let chosen: Chosen[];
  try {
    chosen = await chooseTables(project, options.tables ?? []);
  } catch (error) {
    if (!hasCode(error, "LAKEBASE_NOT_CONFIGURED", "LAKEBASE_UNREACHABLE") || options.repair) throw error;
    return withoutPostgres(project, error, options, comparing);
  }
  if (chosen.length === 0) {
    const message = "No table is synced, so there is nothing to compare.";
    const hint = `\`${command(project, "doctor", undefined)}\` says what is missing.`;
    if (monitors) throw new ColdtierError({ code: "NOT_SYNCED", kind: "check", message, hint });
    warn(project, { message, hint });
  }

  const tables: VerifiedTable[] = [];
  for (const each of chosen) {
    try {
      if (options.repair && !options.dryRun) await upgradeArchive(project, each.table);
      tables.push(
        await verifyTable(project, each, { ...comparing, listsStale: options.repair }, { ...options, monitors }),
      );
    } catch (error) {
      project.signal?.throwIfAborted();
      const problem = toProblem(error, each.table);
      const sealed = await verifySealsOf(project, each.table, comparing).catch(() => undefined);
      const nothing = { table: each.table, chunks: sealed?.chunks ?? [], differences: [] };
      if (sealed?.problem) {
        warn(project, problem);
        tables.push(sealed);
        continue;
      }
      const isUnfed = hasCode(error, "NOT_DEPLOYED", "NOT_SYNCED", "NO_SOURCE");
      if (isUnfed && monitors) problem.kind = "check";
      if (isUnfed && !monitors && !options.tables?.length) {
        warn(project, problem);
        if (sealed) tables.push(sealed);
        else if (problem.code === "NOT_DEPLOYED") tables.push({ ...nothing, outcome: "unchecked" });
      } else tables.push({ ...nothing, outcome: problem.kind === "check" ? "stopped" : "failed", problem });
    }
  }
  return { tables };
}

/** Undefined if the table has no seal in the range. */
async function verifySealsOf(
  project: Project,
  table: string,
  range: Partial<Range>,
): Promise<VerifiedTable | undefined> {
  const state = await findState(project, table);
  const { checked = [], problem } = state ? await verifySeals(project, state, range) : {};
  const expired = state ? expiredIn(state, { from: range.from ?? null, to: range.to ?? null }) : [];
  return checked.length + expired.length > 0 ? { ...sealsReport(table, checked, expired), problem } : undefined;
}

/** Seals can be checked all the same. A Postgres that is configured and does not answer is still a failure. */
async function withoutPostgres(
  project: Project,
  cause: ColdtierError,
  options: VerifyOptions,
  range: Partial<Range>,
): Promise<VerifyResult> {
  const deployed = await deployedTables(project).catch((): string[] => []);
  const names = options.tables?.length
    ? options.tables.map((name) => name.toLowerCase())
    : deployed.filter((table) => !project.config.exclude.includes(table));
  const checked = new Map<string, VerifiedTable | undefined>();
  for (const table of names)
    checked.set(table, deployed.includes(table) ? await verifySealsOf(project, table, range) : undefined);
  if (![...checked.values()].some(Boolean)) throw cause;

  const isFailure = cause.code === "LAKEBASE_UNREACHABLE" || options.strict || options.wait !== undefined;
  if (!isFailure)
    warn(project, { message: "The configuration has no `lakebase`, so only sealed chunks are checked.", hint: "" });
  const tables = [...checked].map(([table, sealed]): VerifiedTable => {
    const problem =
      sealed?.problem ?? (isFailure || (!sealed && options.tables?.length) ? toProblem(cause, table) : undefined);
    return { table, outcome: "unchecked", chunks: [], differences: [], ...sealed, problem };
  });
  return { tables };
}

function warn(project: Project, { table, message, hint }: Pick<Problem, "table" | "message" | "hint">): void {
  project.notify({ kind: "warning", table, message: `${message} ${hint}`.trim() });
}

async function verifyTable(
  project: Project,
  { table, find }: Chosen,
  comparing: CompareOptions,
  options: VerifyOptions & { monitors: boolean },
): Promise<VerifiedTable> {
  const source = await find();
  const estrangement = await askEstrangement(project, table);
  if (estrangement && isSetBack(estrangement)) throw new ColdtierError(estrangement);
  const compare = async (asked: CompareOptions) =>
    withOutdatedLate(project, await compareTiers(project, source, asked));
  let compared = await compare(comparing);
  const repair = options.repair ? await repairTable(project, compared, options) : undefined;
  if (repair?.applied) compared = await compare({ ...comparing, listsStale: false });

  const seals = await verifySeals(project, compared.state, comparing);
  const report = tableReport(table, compared.segments, seals.checked);
  const wrong = seals.problem ?? (await mismatch(project, compared, options.repair));
  const stop = await stoppedWrites(project, compared);
  let problem = wrong;
  if (options.monitors) problem ??= stop ?? (await notArchived(project, report));
  if (options.strict) problem ??= notVerified(project, report);
  if (stop && stop !== problem && stop.hint !== wrong?.hint) warn(project, stop);
  return { ...report, problem, ...(repair && { repair }) };
}

async function repairTable(project: Project, compared: Compared, options: VerifyOptions) {
  const { table } = compared.source;
  const plan = planRepair(compared, options.allowRemovals);
  const steps = plan.map(({ step }) => step);
  const planned = { applied: false, steps };
  if (steps.length === 0) return planned;
  requireFeeder(project, compared, plan);
  if (plan.some(({ isTruncated }) => isTruncated)) throw truncatedRows(project, table);

  if (options.dryRun) return planned;
  project.notify({ kind: "step", table, message: ["the plan is to mend", ...steps.map(describeStep)].join("\n  - ") });
  if (!options.allowRemovals) guardRemovals(project, compared, plan);
  if (options.confirm && !(await options.confirm(table))) return planned;
  await applyRepair(project, compared, plan);
  return { applied: true, steps };
}
