import pLimit from "p-limit";
import pMap from "p-map";
import { requireDuration } from "../duration.ts";
import { toProblem } from "../errors.ts";
import { throwPostgresFailure } from "../lakebase/failure.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { untilSettled } from "../until-settled.ts";
import { callerOn, type PlannedChunk, type StagingTable, type Step, type Target } from "./functions.ts";
import { loadChunk } from "./load.ts";
import type { Pinned } from "./pinned.ts";

export const DEFAULT_JOBS = 4;
export const DEFAULT_WAIT_SECONDS = 60;

export function parseWait(wait: string | undefined): number {
  return requireDuration("--wait", wait) ?? DEFAULT_WAIT_SECONDS;
}

/** Runs `work` as the only run on a ChronoTable, and drops staging tables before and after. `work` gets the former. */
export async function withClaim<T>(
  project: Project,
  connection: Connection,
  target: Target,
  work: (leftovers: string[]) => Promise<T>,
): Promise<T> {
  const call = callerOn(project, connection);
  await call("prepare_session");
  const claim = async (earlier: boolean | undefined) => {
    const isOurs = await call("claim", target);
    const message = "waiting for another re-heat or eviction of this table to end";
    if (!isOurs && earlier === undefined) project.notify({ kind: "step", table: target.table, message });
    return isOurs;
  };
  await untilSettled(claim, (isOurs) => !isOurs, { signal: project.signal, isCheap: true });
  try {
    return await work(await call("sweep", target));
  } finally {
    // If the connection is gone, so is the claim, and the next run sweeps.
    await call("sweep", target).catch(() => {});
    await call("release", target).catch(() => {});
  }
}

export interface Carriage {
  /** The session that holds the claim. */
  connection: Connection;
  target: Target;
  /** Needed if any chunk loads. */
  pinned?: Pinned | undefined;
  jobs: number;
  waitSeconds: number;
}

/** Carries a plan out. A chunk that fails gets a `problem`, and the others go on. */
export async function carry(
  project: Project,
  carriage: Carriage,
  chunks: readonly PlannedChunk[],
): Promise<PlannedChunk[]> {
  const { connection, target, pinned, waitSeconds } = carriage;
  const total = chunks.reduce((sum, chunk) => sum + (chunk.loads ? (chunk.rows ?? 0) : 0), 0);
  let done = 0;

  async function advance(chunk: PlannedChunk, stage?: StagingTable): Promise<PlannedChunk> {
    const call = callerOn(project, connection);
    let state: Step = { stage, waitSeconds };
    while (!state.done) {
      // Once a partition is being detached, even Ctrl-C lets the next step drop it.
      if (state.statement) await connection.script(state.statement).catch(unlessLockTimeout);
      else project.signal?.throwIfAborted();
      state = await call("advance", pinned?.source ?? target, chunk, state);
    }
    return { ...chunk, expiresAt: state.expiresAt ?? chunk.expiresAt ?? null };
  }

  // Chunks load side by side, and then take turns: Postgres attaches or detaches one partition at a time.
  const inTurn = pLimit(1);
  async function carryOne(chunk: PlannedChunk): Promise<PlannedChunk> {
    if (chunk.action === "skip" || chunk.action === "keep") return chunk;
    project.signal?.throwIfAborted();
    let sent = 0;
    const report = (rows: number) => {
      done += rows - sent;
      sent = rows;
      project.notify({ kind: "progress", label: target.table, done, total, unit: "rows" });
    };
    const stage = chunk.loads && pinned ? await loadChunk(project, pinned, chunk, report) : undefined;
    return inTurn(() => advance(chunk, stage));
  }

  const concurrency = (await project.lakebase()).hasSessions ? carriage.jobs : 1;
  const failed = (chunk: PlannedChunk) => (error: unknown) => ({ ...chunk, problem: toProblem(error, target.table) });
  const carried = await pMap(chunks, (chunk) => carryOne(chunk).catch(failed(chunk)), { concurrency });
  if (done > 0 && done < total) {
    project.notify({ kind: "step", table: target.table, message: `stopped after ${count(done, "row")}` });
  }
  project.signal?.throwIfAborted();
  return carried;
}

function unlessLockTimeout(error: unknown): void {
  if ((error as { code?: string }).code !== "55P03") throwPostgresFailure(error);
}
