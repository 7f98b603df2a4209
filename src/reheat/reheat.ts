import { describeExpired, isExpired } from "../archive/expiry.ts";
import { type ArchiveState, readState } from "../archive/state.ts";
import { ColdtierError, hasCode, type Problem } from "../errors.ts";
import { ensureInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { upgradeArchive } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";
import { retrying } from "../retry.ts";
import { total } from "../total.ts";
import { carry, withClaim } from "./carry.ts";
import { freshen } from "./freshen.ts";
import { type Call, callerOn, type PlannedChunk, trialCaller } from "./functions.ts";
import { severalValues } from "./match-advice.ts";
import { type Asked, parseOptions, type ReheatOptions, refuseMoreRows } from "./options.ts";
import { pinArchive, requireLoadable, survey } from "./pinned.ts";
import { extentQuery } from "./queries.ts";
import { withSealedTotals } from "./sealed.ts";

export interface ReheatedChunk {
  from: string;
  to: string;
  /** `evict` ends a lease whose rows the archive no longer has, and needs `force`. */
  action: "load" | "reload" | "renew" | "evict" | "skip";
  reason: string;
  /** The rows that the lease holds, those of earlier re-heats included. */
  rows: number;
  estimatedBytes: number;
  /** The lease holds only part of the chunk. */
  partial: boolean;
  expiresAt?: string | undefined;
  /** The action did not go through. */
  problem?: Problem | undefined;
}

export interface ReheatResult {
  table: string;
  from: string;
  to: string;
  dryRun: boolean;
  /** The rows under the range's leases. */
  rows: number;
  /** About how much of Postgres they take, with their indexes. */
  estimatedBytes: number;
  /** The Delta version that was read. */
  archiveVersion?: number | undefined;
  chunks: ReheatedChunk[];
  warnings: string[];
}

const PASSES = 3;
/** Failures that a new plan, with new connections, credentials and result links, can get past. */
const TRANSIENT =
  /^(LAKEHOUSE_(UNREACHABLE|STALLED|FAILED|DENIED)|VERSION_GONE|STORAGE_UNREACHABLE|LAKEBASE_UNREACHABLE|LOCK_BUSY|CHECKSUM_MISMATCH)$/;

/** Puts a cold range back into its ChronoTable. A chunk that fails has a `problem`, and the others go on. */
export async function reheat(project: Project, options: ReheatOptions): Promise<ReheatResult> {
  const asked = parseOptions(options);
  const lakebase = await project.lakebase();
  if (!asked.dryRun) await upgradeArchive(project, asked.table);
  const state = await readState(project, asked.table);
  const { table } = state.definition;
  const warnings = new Set<string>();
  const sayOnce = (said: Set<string>) => (message: string) => {
    if (!said.has(message)) project.notify({ kind: "warning", table, message });
    said.add(message);
  };
  const [warn, note] = [sayOnce(warnings), sayOnce(new Set())];

  await lakebase.withConnection((connection) => prepare(project, connection, state, asked));
  const expired = describeExpired(state, asked);
  if (expired) warn(expired);
  await freshen(project, state, asked, warn);

  const finished = new Map<string, PlannedChunk>();
  async function pass(number: number): Promise<ReheatResult> {
    const { chunks, version } = await lakebase.withConnection((connection) =>
      runPass(project, connection, state, asked, { warn, note, trustsSeals: number === 1 }),
    );
    for (const chunk of chunks) if (chunk.loads && !chunk.problem) finished.set(chunk.from, chunk);
    const passing = chunks.find(({ problem }) => problem && TRANSIENT.test(problem.code))?.problem;
    if (passing && number < PASSES) throw new ColdtierError(passing);
    const all = chunks
      .map((chunk) => present((chunk.action === "renew" && finished.get(chunk.from)) || chunk))
      .map((chunk) => (chunk.action === "skip" && isExpired(state, chunk) ? { ...chunk, reason: "expired" } : chunk));
    const estimatedBytes = total(all, (chunk) => (chunk.problem ? 0 : chunk.estimatedBytes));
    const rows = all.reduce((sum, chunk) => sum + (chunk.problem ? 0 : chunk.rows), 0);
    const advice = all.every(({ action }) => action === "skip" || action === "renew") && severalValues(asked.match);
    if (advice) warn(advice);
    const { from, to, dryRun } = asked;
    return {
      table,
      from,
      to,
      dryRun,
      rows,
      estimatedBytes,
      archiveVersion: version,
      chunks: all,
      warnings: [...warnings],
    };
  }
  function shouldRetry({ error }: { error: Error }) {
    if (!(error instanceof ColdtierError && TRANSIENT.test(error.code))) return false;
    project.notify({ kind: "step", table, message: `trying again. ${error.message}` });
    return true;
  }
  return retrying(pass, { retries: PASSES - 1, minTimeout: 250, factor: 4, shouldRetry, signal: project.signal });
}

/** Refuses a table or a role that cannot be re-heated, before anything is written. */
async function prepare(project: Project, connection: Connection, { definition }: ArchiveState, asked: Asked) {
  if (asked.dryRun) return;
  await ensureInstalled(project, connection, () => callerOn(project, connection)("find_chronotable", definition));
}

async function runPass(
  project: Project,
  connection: Connection,
  state: ArchiveState,
  asked: Asked,
  { warn, note, trustsSeals }: Record<"warn" | "note", (message: string) => void> & { trustsSeals: boolean },
): Promise<{ chunks: PlannedChunk[]; version: number | undefined }> {
  const { definition } = state;
  async function plan(call: Call) {
    const pinned = await pinArchive(project, call, definition.table);
    const { archive, source } = pinned;
    await requireLoadable(project, pinned, asked);
    const request = await call("request", source, asked).catch((error) => {
      const hint =
        hasCode(error, "BAD_MATCH") && error.message.includes("no value of type") && severalValues(asked.match);
      throw hint ? new ColdtierError({ ...error.toJSON(), hint }) : error;
    });
    const [extent = {}] = await (await project.lakehouse()).query(
      extentQuery(archive, source, request.filter),
      project,
    );
    const cut = await call("chunks", source, request, Object.values(extent));
    const known = trustsSeals ? await withSealedTotals(project, state, pinned, cut) : cut;
    const { chunks, warnings, notes } = await call("plan", source, request, await survey(project, pinned, known));
    const leased = chunks.filter(({ action }) => action !== "skip");
    const bytes = total(leased, ({ estimatedBytes }) => estimatedBytes ?? 0);
    refuseMoreRows(
      definition.table,
      total(leased, ({ rows }) => rows ?? 0),
      bytes,
      asked.maxRows,
    );
    warnings.forEach(warn);
    notes.forEach(note);
    return { pinned, chunks, version: source.version ?? undefined };
  }

  if (asked.dryRun) return plan(await trialCaller(project, connection));
  const call = callerOn(project, connection);
  const target = await call("find_chronotable", definition);
  return withClaim(project, connection, target, async () => {
    const { pinned, chunks, version } = await plan(call);
    return { version, chunks: await carry(project, { ...asked, connection, target, pinned }, chunks) };
  });
}

function present({
  from,
  to,
  action,
  reason,
  rows,
  estimatedBytes,
  partial,
  expiresAt,
  problem,
}: PlannedChunk): ReheatedChunk {
  return {
    from,
    to,
    action: action as ReheatedChunk["action"],
    reason,
    rows: rows ?? 0,
    estimatedBytes: estimatedBytes ?? 0,
    partial: Boolean(partial && rows),
    expiresAt: (!problem && expiresAt) || undefined,
    problem,
  };
}
