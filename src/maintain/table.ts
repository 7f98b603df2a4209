import { readFeeder, standingOf } from "../archive/feeder.ts";
import { lastPass, logPass } from "../archive/passes.ts";
import type { Seal } from "../archive/seals.ts";
import type { ArchiveState } from "../archive/state.ts";
import { findState, readLog } from "../archive/state.ts";
import { settingsOf } from "../config/config.ts";
import type { Problem } from "../errors.ts";
import { toProblem } from "../errors.ts";
import type { TableOverview } from "../health/overview.ts";
import { discoverHistories } from "../history/discover.ts";
import { listSources, namesakesOf } from "../lakets/catalog.ts";
import { listChunks } from "../lakets/chunks.ts";
import { listLeases } from "../lakets/leases.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { columnsInStep, isMirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import { auditSeals } from "../lifecycle/audit.ts";
import type { Care } from "../lifecycle/care.ts";
import { clearChunks } from "../lifecycle/clear.ts";
import { setGate } from "../lifecycle/gate.ts";
import { pruneShadow } from "../lifecycle/prune.ts";
import { sealChunks } from "../lifecycle/seal.ts";
import type { Project } from "../project.ts";
import { evict } from "../reheat/evict.ts";
import { pg } from "../sql/postgres.ts";
import { finishResnapshot } from "../sync/resnapshot.ts";
import { sameName } from "../text.ts";
import type { Standing } from "../verify/standing.ts";
import { examine } from "./examine.ts";
import { followHistory, followTable } from "./follow.ts";
import type { MaintainedTable } from "./report.ts";
import { blankReport } from "./report.ts";
import type { Triage } from "./triage.ts";
import { createTriage } from "./triage.ts";

export interface PassOptions {
  dryRun: boolean;
  accept: boolean;
  hasPostgres: boolean;
}

/** One pass over one table. It reports whatever goes wrong, and throws only if it is interrupted. */
export async function maintainTable(
  project: Project,
  { table }: TableOverview,
  options: PassOptions,
): Promise<MaintainedTable> {
  const report = blankReport(table);
  const triage = createTriage();
  const care: Care = { project, ...options, object: triage.object, await: triage.await };
  const attempt: Attempt = (work) =>
    work().catch((error) => {
      project.signal?.throwIfAborted();
      triage.sort(toProblem(error, table));
      return undefined;
    });

  const steps = () => takeSteps(care, report, { ...options, triage, attempt });
  const taken = await attempt(() => (options.hasPostgres && !options.dryRun ? alone(care, table, steps) : steps()));
  await attempt(() => examine(project, report, triage, { ...options, ...taken }));

  const earlier = taken?.isDeployed ? await attempt(() => lastPass(project, table)) : undefined;
  const { problems, waiting, since } = triage.conclude(earlier?.waiting ?? {});
  if (taken?.isDeployed && !options.dryRun)
    await attempt(() => logPass(project, table, since, taken.audit ?? { whole: [], version: undefined }));
  const trouble = problems.some(({ kind }) => kind !== "check") ? "failed" : "stopped";
  return {
    ...report,
    outcome: problems.length > 0 ? trouble : waiting.length > 0 ? "waiting" : "ok",
    waiting,
    problems,
  };
}

/** Runs a step whose failure must not keep the next from running. */
type Attempt = <T>(work: () => Promise<T>) => Promise<T | undefined>;

/** Each step is safe beside another pass's. This only spares the second pass the work. */
async function alone<T>(
  { project, await: delay }: Care,
  table: string,
  work: () => Promise<T>,
): Promise<T | undefined> {
  const lakebase = await project.lakebase();
  if (!lakebase.hasSessions) return work();
  return lakebase.withConnection(async (connection) => {
    const [lock] = await connection.query(pg`SELECT pg_try_advisory_lock(hashtextextended($1, 0)) AS taken`, [
      `coldtier maintain ${table}`,
    ]);
    if (lock?.taken) return work();
    delay({ key: "BUSY", message: "Another pass is at work on it." });
    return undefined;
  });
}

/** The table in LakeTS, if it is there. `mirrored` also has a shadow that can be compared with it. */
async function findSource(project: Project, table: string) {
  const sources = await inPostgres(project, listSources);
  const namesakes = sources.filter((each) => each.table === table);
  const source = namesakes.find((each) => each.synced) ?? namesakes[0];
  const isFit =
    isMirrored(source) &&
    columnsInStep(source.columns, source.shadow.columns) &&
    namesakesOf(source, sources).length === 0;
  return { source, mirrored: isFit ? source : undefined };
}

async function takeSteps(
  care: Care,
  report: MaintainedTable,
  { hasPostgres, triage, attempt }: PassOptions & { triage: Triage; attempt: Attempt },
) {
  const { project, dryRun } = care;
  const { table } = report;
  const { source, mirrored } = hasPostgres ? await findSource(project, table) : {};
  // Following the history says what is wrong with the log, and mends it.
  const stateNow = () => findState(project, table).catch(() => undefined);
  async function standingNow(): Promise<Standing | undefined> {
    const feeder = (await readLog(project, table)).deployment?.feeder;
    if (!source) return undefined;
    const found = await inPostgres(project, (connection) => readFeeder(project, connection, source.shadow ?? source));
    return standingOf(feeder, found);
  }
  const standing = await standingNow();
  const isOwnDatabase = standing !== "other database";
  const hasChunks = source?.kind === "chronotable";

  const hasHistory = (await discoverHistories(project).catch(() => undefined))?.has(table);
  const before = await stateNow();
  if (hasChunks && (source.synced || before) && (isOwnDatabase || settingsOf(project.config, source).gate === false))
    report.gate = (await attempt(() => setGate(care, source))) ?? "none";
  async function sealCleared(): Promise<number> {
    if (!hasChunks || !mirrored || !before?.feeder || before.entry.outcome === "migrating" || !isOwnDatabase || dryRun)
      return 0;
    // An archive that cannot be read is reported by the refresh.
    const { sealed = 0 } = (await sealChunks(care, mirrored, { clearedOnly: true }).catch(() => undefined)) ?? {};
    report.sealed += sealed;
    return sealed;
  }
  await sealCleared();

  // Without Postgres' word, a migration would miss a rename, and forget which database feeds the archive.
  const mayMigrate = isOwnDatabase && (hasPostgres || !project.config.lakebase) && Boolean(hasHistory);
  let stop: Problem | undefined;
  if (mayMigrate || before) {
    const follow = () => followHistory(care, report, mayMigrate).catch((error) => toProblem(error, table));
    stop = await follow();
    // A chunk may have been dropped, and pruned by someone else, a moment ago.
    if (stop?.code === "REMOVALS" && (await sealCleared()) > 0) stop = await follow();
    if (stop) triage.sort(stop);
  }
  if (mirrored && isOwnDatabase) {
    // The guard has to see a prune before its rows are mirrored again.
    if (stop?.code !== "REMOVALS") report.backfilled = (await attempt(() => followTable(care, mirrored))) ?? 0;
    if (!dryRun && (await attempt(() => finishResnapshot(project, mirrored))))
      care.await({
        key: "RESNAPSHOT",
        message: "The feed has yet to finish the snapshots that sync resnapshot asked for.",
      });
  }
  if (report.backfilled > 0 && !dryRun)
    care.await({ key: "BACKFILL", message: "The backfilled rows are on their way to the archive." });

  const state = await stateNow();
  const standingAfter =
    stop || report.deployment !== "unchanged" || standing !== "feeder" ? await standingNow() : standing;
  const unfit = whyUnfit(mirrored, state, standingAfter, stop ?? (dryRun && report.deployment === "migrated"));
  let doubted: Seal[] = [];
  if (hasChunks && isOwnDatabase) Object.assign(report, await attempt(() => clearChunks(care, source, unfit)));
  if (hasChunks && mirrored && !unfit) {
    const sealed = await attempt(() => sealChunks(care, mirrored));
    report.sealed += sealed?.sealed ?? 0;
    report.recovered = sealed?.recovered ?? 0;
    doubted = sealed?.doubted ?? [];
    if (settingsOf(project.config, source).prune)
      report.pruned = (await attempt(() => pruneShadow(care, mirrored))) ?? 0;
  }
  if (hasChunks) report.evicted = (await attempt(() => evictEnded(care, table, triage))) ?? 0;

  const listed = () =>
    source ? inPostgres(project, (connection) => listChunks(connection, source)) : Promise.resolve([]);
  const canAudit = state && !["ARCHIVE_CHANGED", "ARCHIVE_MISSING"].includes(stop?.code ?? "");
  const audit = canAudit ? await attempt(() => auditSeals(care, table, listed, doubted)) : undefined;
  report.audited = audit?.whole.length ?? 0;
  return { isDeployed: state !== undefined, audit, mirrored, standing: standingAfter };
}

/** Why the archive cannot be held against Postgres now. */
function whyUnfit(
  mirrored: Mirrored | undefined,
  state: ArchiveState | undefined,
  standing: Standing | undefined,
  isBehind: unknown,
) {
  if (!mirrored) return "The table has no shadow of its own columns.";
  if (!state) return "The table has no archive yet.";
  if (isBehind) return "The archive is not refreshed.";
  if (standing !== "feeder") return "The archive is not known to be fed by this shadow.";
  const names = (columns: readonly { name: string }[]) => String(columns.map(({ name }) => name.toLowerCase()).sort());
  return names(mirrored.columns) === names(state.definition.columns)
    ? undefined
    : "The feed has yet to write a snapshot with the table's columns.";
}

async function evictEnded({ project, dryRun }: Care, table: string, triage: Triage): Promise<number> {
  const leases = await inPostgres(project, listLeases);
  if (!leases.some((lease) => lease.ended && sameName(lease.table, table))) return 0;
  const [evicted] = (await evict(project, { table, dryRun, wait: "10s" })).tables;
  for (const { problem } of evicted ? [evicted, ...evicted.chunks] : []) if (problem) triage.sort(problem);
  return evicted?.chunks.filter(({ action, problem }) => action === "evict" && !problem).length ?? 0;
}
