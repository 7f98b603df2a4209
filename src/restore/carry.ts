import pMap from "p-map";
import { inSlices } from "../archive/claims.ts";
import { liftSeals } from "../archive/lift.ts";
import type { Seal } from "../archive/seals.ts";
import { command } from "../command.ts";
import { type Problem, toProblem } from "../errors.ts";
import type { Project } from "../project.ts";
import { DEFAULT_JOBS } from "../reheat/carry.ts";
import { loadChunk } from "../reheat/load.ts";
import { type Range, shortTime } from "../time.ts";
import { total } from "../total.ts";
import { joined, without } from "../values/spans.ts";
import { releaseBlanks } from "./blanks.ts";
import { homeOf, restorePiece } from "./chunk.ts";
import { MOVED_ON } from "./fill.ts";
import type { Piece, Restoring } from "./plan.ts";

export interface RestoredChunk extends Range {
  /** `complete` lacked no row. `skip` has a `problem`. */
  action: "restore" | "complete" | "skip";
  /** The rows that the table lacked. A dry run only compares the counts. */
  rows: number;
  archiveRows: number;
  problem?: Problem | undefined;
}

/** Carries a plan out, a few chunks at a time. One that fails gets a `problem`, and the others go on. */
export async function carryOut(restoring: Restoring, pieces: readonly Piece[]): Promise<RestoredChunk[]> {
  const { project, source, state, pinned } = restoring;
  const { table } = source;
  const due = pieces.filter(({ verdict }) => verdict === "restore");
  const blanked = await makeWay(restoring, due);
  const sealed = without(state.sealing?.ranges ?? [], due);
  const outcomes = new Map(pieces.map((piece) => [piece, outcomeOf(project, table, piece)]));

  /** Returns those that got through the step. */
  async function take<T extends { piece: Piece }, More>(
    items: readonly T[],
    concurrency: number,
    step: (item: T) => Promise<More>,
  ) {
    const taken = async (item: T) => {
      const { piece } = item;
      try {
        return [{ ...item, ...(await step(item)) }];
      } catch (error) {
        const waiting = outcomeOf(project, table, { ...piece, verdict: "wait" });
        outcomes.set(piece, error === MOVED_ON ? waiting : { ...waiting, problem: toProblem(error, table) });
        return [];
      }
    };
    const through = (await pMap(items, taken, { concurrency })).flat();
    project.signal?.throwIfAborted();
    return through;
  }

  const progress = {
    kind: "progress",
    label: `${table}: restoring`,
    total: total(due, ({ rows }) => rows.archive),
    unit: "rows",
  } as const;
  const sent = new Map<Piece, number>();
  const report = (piece: Piece) => (rows: number) =>
    project.notify({ ...progress, done: total([...sent.set(piece, rows).values()], Number) });
  const atOnce = (await project.lakebase()).hasSessions ? DEFAULT_JOBS : 1;
  for (const wave of inSlices(
    due.map((piece) => ({ piece })),
    atOnce,
  )) {
    const staged = await take(wave, atOnce, async ({ piece }) => ({
      stage: await loadChunk(project, pinned, piece.load, report(piece)),
    }));
    // Each locks the table for a moment, for which any other that is at work would be in the way.
    const filled = await take(staged, 1, async (each) => ({
      rows: await restorePiece(restoring, { ...each, blanked, ...(await homeOf(restoring, each.piece)) }, sealed),
    }));
    for (const { piece, rows } of filled) outcomes.set(piece, { ...outcomeOf(project, table, piece), rows });
  }
  return [...outcomes.values()];
}

/** Returns the columns in which the shadow's rows may be blank. */
async function makeWay({ project, state, pinned }: Restoring, pieces: readonly Piece[]): Promise<string[]> {
  const isShown = (seal: Seal) =>
    pieces.some(({ load }) =>
      (["from", "to", "rows", "checksum"] as const).every((field) => load[field] === seal[field]),
    );
  const ranges = joined(pieces.map(({ from, to }) => ({ from, to })));
  await liftSeals(project, state, ranges, { act: "restored", isShown });
  return releaseBlanks(project, pinned.definition, ranges);
}

/** What the plan has in store for a piece. */
export function outcomeOf(project: Project, table: string, { from, to, verdict, rows }: Piece): RestoredChunk {
  const chunk = { from, to, rows: 0, archiveRows: rows.archive };
  if (verdict === "complete") return { ...chunk, action: "complete" };
  if (verdict === "restore") return { ...chunk, action: "restore", rows: Math.max(rows.archive - rows.table, 0) };
  const suggest = (verb: string) =>
    `\`${command(project, verb, table, "--from", shortTime(from), "--to", shortTime(to), "--wait", "2m")}\``;
  const problems = {
    detached: {
      code: "CHUNK_IN_THE_WAY",
      message: "Its partition has only been detached, and may have rows that the archive lacks.",
      hint: "Attach it again, or drop it if it is not wanted. Then run this again.",
    },
    "shared keys": {
      code: "KEY_REMOVES_ROWS",
      message:
        "It was sealed before the table had its key, and has rows that share one. Restored, all but one of each would leave the archive.",
      hint: `Remove \`key\` from this table's settings, and run \`${command(project, "deploy-views", table)}\`. Then run this again.`,
    },
    wait: {
      code: "RESTORE_PENDING",
      message: "The archive has yet to get all its changes, and restoring it now could undo one.",
      hint: `Run ${suggest("restore")}. While it is being written to, end the range before those writes. If the feed has caught up and this stays, ${suggest("verify")} says why.`,
    },
  } as const;
  return { ...chunk, action: "skip", problem: { ...problems[verdict], kind: "check", table } };
}
