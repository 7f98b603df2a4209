import { deployedTables, notDeployed } from "../archive/state.ts";
import { requireConverted } from "../archive/unconverted.ts";
import { command } from "../command.ts";
import { ColdtierError, hasCode, type Problem, toProblem } from "../errors.ts";
import { ensureInstalled, findInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { upgradeArchive } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";
import { describeRange, parseRange, type Range } from "../time.ts";
import { carry, DEFAULT_JOBS, parseWait, withClaim } from "./carry.ts";
import { type Call, callerOn, type PlannedChunk, type Target, trialCaller } from "./functions.ts";
import { type Pinned, pinArchive, survey } from "./pinned.ts";

export interface EvictOptions {
  /** Default: every table. */
  table?: string | undefined;
  /** Also the leases that have not ended. */
  all?: boolean | undefined;
  /** The leases whose rows lie within this range, ended or not. Either end may be left out. */
  from?: string | undefined;
  to?: string | undefined;
  /** Evicts without asking whether the archive still holds the rows. */
  force?: boolean | undefined;
  /** How long to keep trying for a chunk's lock. Default: `1m`. */
  wait?: string | undefined;
  dryRun?: boolean | undefined;
}

export interface EvictedChunk {
  from: string;
  to: string;
  action: "evict" | "keep";
  reason: string;
  rows: number;
  expiresAt: string;
  /** It was due, and is still there. */
  problem?: Problem | undefined;
}

export interface EvictedTable {
  table: string;
  chunks: EvictedChunk[];
  /** The staging tables that interrupted runs had left. */
  leftovers: string[];
  problem?: Problem | undefined;
}

export interface EvictResult {
  dryRun: boolean;
  /** The tables that had leases or leftovers. */
  tables: EvictedTable[];
}

/** Removes re-heated chunks whose lease has ended. A failure is a `problem` of its table or its chunk. */
export async function evict(project: Project, options: EvictOptions = {}): Promise<EvictResult> {
  const { table, all, force = false, dryRun = false } = options;
  const asked = { table, all, force, dryRun, ...parseRange(options), waitSeconds: parseWait(options.wait) };
  const lakebase = await project.lakebase();

  const targets = await lakebase.withConnection(async (connection) => {
    if (!(await findInstalled(connection))) return [];
    if (!dryRun) await ensureInstalled(project, connection);
    return (await trialCaller(project, connection))("leased_tables", asked);
  });
  if (table !== undefined && targets.length === 0) {
    const deployed = await deployedTables(project);
    if (!deployed.includes(table.toLowerCase())) throw notDeployed(table, deployed, project);
  }

  const tables: EvictedTable[] = [];
  for (const target of targets) {
    try {
      tables.push(await lakebase.withConnection((connection) => evictTable(project, connection, target, asked)));
    } catch (error) {
      project.signal?.throwIfAborted();
      tables.push({ table: target.table, chunks: [], leftovers: [], problem: toProblem(error, target.table) });
    }
  }
  return { dryRun, tables };
}

/** Evicts the leases within a range for another command, which cannot go on if one stays. */
export async function evictOrStop(project: Project, table: string, { from, to }: Range): Promise<void> {
  project.notify({ kind: "step", table, message: `evicting the re-heated rows of ${describeRange({ from, to })}` });
  const [evicted] = (await evict(project, { table, from, to })).tables;
  const problem = evicted?.problem ?? evicted?.chunks.find((chunk) => chunk.problem)?.problem;
  if (problem) throw new ColdtierError(problem);
}

interface Asked extends Pick<EvictOptions, "all" | "from" | "to"> {
  force: boolean;
  dryRun: boolean;
  waitSeconds: number;
}

async function evictTable(project: Project, connection: Connection, target: Target, asked: Asked) {
  const call = asked.dryRun ? await trialCaller(project, connection) : callerOn(project, connection);
  const result = (chunks: PlannedChunk[], leftovers: string[]): EvictedTable => ({
    table: target.table,
    chunks: chunks.map((chunk) => present(chunk, target, asked)),
    leftovers,
  });

  async function plan(): Promise<{ chunks: PlannedChunk[]; pinned?: Pinned }> {
    const chunks = await call("due", target, asked);
    if (asked.force || chunks.every((chunk) => chunk.action === "keep")) return { chunks };
    const pinned = await pinForEviction(project, call, target, asked);
    const surveyed = await survey(project, pinned, await call("with_filters", pinned.source, chunks)).catch(
      async (error) => {
        // A cast may fail for some value.
        if (hasCode(error, "LAKEHOUSE_FAILED")) await requireConverted(project, pinned.definition);
        throw error;
      },
    );
    return { pinned, chunks: await call("plan_eviction", surveyed) };
  }

  if (asked.dryRun) return result((await plan()).chunks, await call("leftovers", target));
  // This also refuses a role that does not own the table, before it waits for a claim.
  await call("due", target, asked);
  return withClaim(project, connection, target, async (leftovers) => {
    const { chunks, pinned } = await plan();
    const carriage = { connection, target, pinned, jobs: DEFAULT_JOBS, waitSeconds: asked.waitSeconds };
    return result(await carry(project, carriage, chunks), leftovers);
  });
}

async function pinForEviction(
  project: Project,
  call: Call,
  { table }: Target,
  { all, from, to, dryRun }: Asked,
): Promise<Pinned> {
  try {
    if (!dryRun) await upgradeArchive(project, table);
    return await pinArchive(project, call, table, { casts: true });
  } catch (cause) {
    if (!hasCode(cause, "NOT_DEPLOYED", "LAKEHOUSE_NOT_FOUND")) throw cause;
    const flags = [all ? ["--all"] : [], from ? ["--from", from] : [], to ? ["--to", to] : [], "--force"].flat();
    throw new ColdtierError({
      code: "ARCHIVE_LACKS_ROWS",
      kind: "check",
      message: "The archive cannot be found, so Postgres may have the only copy of the re-heated rows.",
      hint: `The leases were kept. Check output_schema. If the archive is gone, copy the rows out, and only then discard them with \`${command(project, "evict", table, ...flags)}\`.`,
      cause,
    });
  }
}

function present(chunk: PlannedChunk, { table }: Target, { dryRun }: Asked): EvictedChunk {
  const { from, to, action, reason, leasedRows, expiresAt, problem } = chunk;
  return {
    from,
    to,
    action: action === "keep" || problem ? "keep" : "evict",
    reason: action === "compare" && dryRun ? `${reason}, if a comparison finds every row in the archive` : reason,
    rows: leasedRows ?? 0,
    expiresAt: String(expiresAt),
    problem: problem && { ...problem, table },
  };
}
