import { readClock } from "../archive/clock.ts";
import { expireAfterOf } from "../archive/expiry.ts";
import { witness } from "../archive/pairing.ts";
import { withPassLock } from "../archive/pass-lock.ts";
import { lastPass, logPass } from "../archive/passes.ts";
import { readState } from "../archive/state.ts";
import { settingsOf } from "../config/config.ts";
import { toProblem } from "../errors.ts";
import { BRIEF_SECONDS } from "../lakebase/yielding.ts";
import { listChunks } from "../lakets/chunks.ts";
import { listLeases } from "../lakets/leases.ts";
import { inPostgres } from "../lakets/session.ts";
import { type Audit, auditSeals } from "../lifecycle/audit.ts";
import { sealBuckets } from "../lifecycle/buckets.ts";
import { clearChunks } from "../lifecycle/clear.ts";
import { findDue } from "../lifecycle/due.ts";
import { expireChunks } from "../lifecycle/expire.ts";
import { removeOutdated } from "../lifecycle/outdated.ts";
import { pruneShadow } from "../lifecycle/prune.ts";
import { sealChunks } from "../lifecycle/seal.ts";
import type { Project } from "../project.ts";
import { evict } from "../reheat/evict.ts";
import { haveSameNames, sameName } from "../text.ts";
import type { Range } from "../time.ts";
import { examine } from "./examine.ts";
import { follow } from "./follow.ts";
import { blankReport, type MaintainedTable } from "./report.ts";
import { type Located, locate, type Round } from "./round.ts";
import { changesSince } from "./since.ts";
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
  const startedAt = new Date().toISOString();
  // A log that cannot be read may be mended on the way.
  let earlier = await lastPass(project, table).catch(() => null);
  const round = {
    project,
    ...options,
    ...triage,
    report,
    attempt,
    startedAt,
    since: changesSince(project, earlier?.notes),
  };

  const steps = async (held: Project) =>
    takeSteps({ ...round, project: held, now: await readClock(held, options.hasPostgres) });
  async function busy() {
    triage.await({ key: "BUSY", message: "Another pass, or another command, is at work on it." });
    return undefined;
  }
  const isLocked = options.hasPostgres && !options.dryRun;
  const audit = await attempt(() => (isLocked ? withPassLock(project, table, steps, busy) : steps(project)));
  await attempt(() => examine(round));

  if (audit && earlier === null) earlier = await attempt(() => lastPass(project, table));
  const { problems, waiting, since: times } = triage.conclude((audit && earlier?.waiting) || {});
  const entry = { waiting: times, notes: round.since.notes };
  if (audit && !options.dryRun) await attempt(() => logPass(project, table, entry, audit));
  const trouble = problems.some(({ kind }) => kind !== "check") ? "failed" : "stopped";
  return {
    ...report,
    outcome: problems.length > 0 ? trouble : waiting.length > 0 ? "waiting" : "ok",
    waiting,
    problems,
  };
}

/** Returns what was audited, or undefined if the table has no log to tell of the pass. */
async function takeSteps(round: Round): Promise<Audit | undefined> {
  const { project, report, attempt, since } = round;
  const before = await locate(round);
  // Whatever keeps this from being counted is met again below, and until then nothing expires.
  const planned = before.state ? await findDue(round, before.source, before.state).catch(() => []) : [];
  const { stop, located } = await follow(round, before);
  const { source, mirrored, state, standing } = located;
  const isEstranged = standing?.is === "estranged";
  /** Postgres must know of a seal before it gives up its own copy. */
  const record = async () =>
    round.dryRun || (round.hasPostgres && (await attempt(() => witness(project, report.table))));

  let doubted: Range[] = [];
  let isSettled = true;
  const unfit = whyUnfit(located, stop !== undefined || (round.dryRun && report.deployment === "migrated"));
  if (mirrored && state && !unfit) report.outdated = (await attempt(() => removeOutdated(round, mirrored, state))) ?? 0;
  if (source?.kind === "chronotable") {
    const clear = () => clearChunks(round, source, { state, unfit, touched: since.touched() });
    const { cleared = 0, returned = 0, ...clearing } = (!isEstranged && (await attempt(clear))) || { isSettled: false };
    Object.assign(report, { cleared, returned });
    isSettled = clearing.isSettled;
    if (mirrored && !unfit) {
      const sealed = await attempt(() => sealChunks(round, mirrored));
      report.sealed += sealed?.sealed ?? 0;
      report.recovered = sealed?.recovered ?? 0;
      doubted = sealed?.doubted ?? [];
      if ((await record()) && settingsOf(project.config, source).prune)
        report.pruned = (await attempt(() => pruneShadow(round, mirrored))) ?? 0;
      since.shadowChanged(mirrored, { removed: report.pruned });
    }
    report.evicted = (await attempt(() => evictEnded(round))) ?? 0;
  }
  if (mirrored?.kind === "rollup" && !unfit) {
    report.sealed = (await attempt(() => sealBuckets(round, mirrored))) ?? 0;
    await record();
  }
  if (!state) return undefined;

  // Its leases go first, so Postgres has to answer if there is one.
  const mayExpire = !stop && (round.hasPostgres ? !isEstranged : !project.config.lakebase);
  if (mayExpire && (expireAfterOf(project, state) || state.expireAfter || state.sealing?.expired)) {
    const confirms = round.allowRemovals;
    Object.assign(report, await attempt(() => expireChunks(round, report.table, source, { planned, confirms })));
    if (report.expired > 0) await record();
  }

  const chunks = async () => (source ? inPostgres(project, (connection) => listChunks(connection, source)) : []);
  const isReadable = !isEstranged && stop?.code !== "ARCHIVE_CHANGED" && stop?.code !== "ARCHIVE_MISSING";
  async function check(): Promise<Audit> {
    const last = await readState(project, report.table);
    const audit = await auditSeals(round, last, chunks, [...doubted, ...(since.notes.doubted ?? [])]);
    if (isSettled) since.settle(last, audit.broken);
    return audit;
  }
  const audit = isReadable ? await attempt(check) : undefined;
  report.audited = audit?.whole.length ?? 0;
  return audit ?? { whole: [], version: undefined, broken: [] };
}

/** Why the archive cannot be held against Postgres now. */
function whyUnfit({ mirrored, state, standing }: Located, isBehind: boolean): string | undefined {
  if (!mirrored) return "The table has no shadow of its own columns.";
  if (!state) return "The table has no archive yet.";
  if (isBehind) return "The archive is not refreshed.";
  if (standing?.is !== "feeder") return "The archive is not known to be fed by this shadow.";
  return haveSameNames(mirrored.columns, state.definition.columns)
    ? undefined
    : "The feed has yet to write a snapshot with the table's columns.";
}

async function evictEnded({ project, dryRun, report: { table }, sort }: Round): Promise<number> {
  const leases = await inPostgres(project, listLeases);
  if (!leases.some((lease) => lease.ended && sameName(lease.table, table))) return 0;
  const [evicted] = (await evict(project, { table, dryRun, wait: `${BRIEF_SECONDS}s` })).tables;
  for (const { problem } of evicted ? [evicted, ...evicted.chunks] : []) if (problem) sort(problem);
  return evicted?.chunks.filter(({ action, problem }) => action === "evict" && !problem).length ?? 0;
}
