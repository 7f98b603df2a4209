import { expireAfterOf } from "../archive/expiry.ts";
import { lastPass, logPass } from "../archive/passes.ts";
import type { Seal } from "../archive/seals.ts";
import { settingsOf } from "../config/config.ts";
import { toProblem } from "../errors.ts";
import { listChunks } from "../lakets/chunks.ts";
import { listLeases } from "../lakets/leases.ts";
import { inPostgres } from "../lakets/session.ts";
import { type Audit, auditSeals } from "../lifecycle/audit.ts";
import { type Care, PATIENCE_SECONDS } from "../lifecycle/care.ts";
import { clearChunks } from "../lifecycle/clear.ts";
import { expireChunks } from "../lifecycle/expire.ts";
import { withPassLock } from "../lifecycle/pass-lock.ts";
import { pruneShadow } from "../lifecycle/prune.ts";
import { sealChunks } from "../lifecycle/seal.ts";
import type { Project } from "../project.ts";
import { evict } from "../reheat/evict.ts";
import { haveSameNames, sameName } from "../text.ts";
import { examine } from "./examine.ts";
import { follow } from "./follow.ts";
import { blankReport, type MaintainedTable } from "./report.ts";
import { type Located, locate, type Round } from "./round.ts";
import { createTriage } from "./triage.ts";

interface PassOptions {
  dryRun: boolean;
  accept: boolean;
  allowRemovals: boolean;
  maxLagSeconds: number;
  /** Postgres is configured, and has answered. */
  hasPostgres: boolean;
}

/** One pass over one table. It reports whatever goes wrong, and throws only if it is interrupted. */
export async function maintainTable(project: Project, table: string, options: PassOptions): Promise<MaintainedTable> {
  const report = blankReport(table);
  const triage = createTriage(options.maxLagSeconds);
  const attempt: Round["attempt"] = (work) =>
    work().catch((error) => {
      project.signal?.throwIfAborted();
      triage.sort(toProblem(error, table));
      return undefined;
    });
  const round: Round = { project, ...options, ...triage, report, attempt, startedAt: new Date().toISOString() };

  const steps = () => takeSteps(round);
  const audit = await attempt(() => (options.hasPostgres && !options.dryRun ? alone(round, table, steps) : steps()));
  await attempt(() => examine(round));

  const earlier = audit && (await attempt(() => lastPass(project, table)));
  const { problems, waiting, since } = triage.conclude(earlier?.waiting ?? {});
  if (audit && !options.dryRun) await attempt(() => logPass(project, table, since, audit));
  const trouble = problems.some(({ kind }) => kind !== "check") ? "failed" : "stopped";
  return {
    ...report,
    outcome: problems.length > 0 ? trouble : waiting.length > 0 ? "waiting" : "ok",
    waiting,
    problems,
  };
}

/** Each step is safe beside another pass's. This only spares the second pass the work. */
async function alone<T>(
  { project, await: delay }: Care,
  table: string,
  work: () => Promise<T>,
): Promise<T | undefined> {
  return withPassLock<T | undefined>(project, table, work, async () => {
    delay({ key: "BUSY", message: "Another pass, a restore or an erasure is at work on it." });
    return undefined;
  });
}

/** Returns what was audited, or undefined if the table has no log to tell of the pass. */
async function takeSteps(round: Round): Promise<Audit | undefined> {
  const { project, report, attempt } = round;
  const stop = await follow(round, await locate(round));
  const now = await locate(round);
  const { source, mirrored, state, standing } = now;

  let doubted: Seal[] = [];
  if (source?.kind === "chronotable") {
    const unfit = whyUnfit(now, stop !== undefined || (round.dryRun && report.deployment === "migrated"));
    if (standing !== "other database") Object.assign(report, await attempt(() => clearChunks(round, source, unfit)));
    if (mirrored && !unfit) {
      const sealed = await attempt(() => sealChunks(round, mirrored));
      report.sealed += sealed?.sealed ?? 0;
      report.recovered = sealed?.recovered ?? 0;
      doubted = sealed?.doubted ?? [];
      if (settingsOf(project.config, source).prune)
        report.pruned = (await attempt(() => pruneShadow(round, mirrored))) ?? 0;
    }
    report.evicted = (await attempt(() => evictEnded(round))) ?? 0;
  }
  if (!state) return undefined;

  // Its leases go first, so Postgres has to answer if there is one.
  const mayExpire = !stop && (round.hasPostgres ? standing !== "other database" : !project.config.lakebase);
  if (mayExpire && (expireAfterOf(project, state) || state.expireAfter || state.sealing?.expired))
    Object.assign(report, await attempt(() => expireChunks(round, report.table, source, round.allowRemovals)));

  const chunks = async () => (source ? inPostgres(project, (connection) => listChunks(connection, source)) : []);
  const isReadable = stop?.code !== "ARCHIVE_CHANGED" && stop?.code !== "ARCHIVE_MISSING";
  const audit = isReadable ? await attempt(() => auditSeals(round, report.table, chunks, doubted)) : undefined;
  report.audited = audit?.whole.length ?? 0;
  return audit ?? { whole: [], version: undefined };
}

/** Why the archive cannot be held against Postgres now. */
function whyUnfit({ mirrored, state, standing }: Located, isBehind: boolean): string | undefined {
  if (!mirrored) return "The table has no shadow of its own columns.";
  if (!state) return "The table has no archive yet.";
  if (isBehind) return "The archive is not refreshed.";
  if (standing !== "feeder") return "The archive is not known to be fed by this shadow.";
  return haveSameNames(mirrored.columns, state.definition.columns)
    ? undefined
    : "The feed has yet to write a snapshot with the table's columns.";
}

async function evictEnded({ project, dryRun, report: { table }, sort }: Round): Promise<number> {
  const leases = await inPostgres(project, listLeases);
  if (!leases.some((lease) => lease.ended && sameName(lease.table, table))) return 0;
  const [evicted] = (await evict(project, { table, dryRun, wait: `${PATIENCE_SECONDS}s` })).tables;
  for (const { problem } of evicted ? [evicted, ...evicted.chunks] : []) if (problem) sort(problem);
  return evicted?.chunks.filter(({ action, problem }) => action === "evict" && !problem).length ?? 0;
}
