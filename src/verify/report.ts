import type { Problem } from "../errors.ts";
import { total } from "../total.ts";
import type { ComparedSegment } from "./compare.ts";
import type { Fault } from "./judge.ts";
import { removalsOf } from "./loss.ts";
import type { Difference } from "./narrow.ts";

export type VerifyOutcome = "ok" | "pending" | "unchecked" | "wrong";

export interface VerifiedChunk {
  /** Null at an open end: a RollUp, or archived rows outside every chunk. */
  from: string | null;
  to: string | null;
  state: "hot" | "dropped";
  outcome: VerifyOutcome;
  /** Null for a dropped chunk. */
  tableRows: number | null;
  /** For a dropped chunk that has a partition again: the rows in it. */
  lateRows?: number | undefined;
  shadowRows: number;
  archiveRows: number;
  /** Rows on their way to the archive, or out of it. */
  pending: number;
  /** Archived rows that the shadow no longer holds. */
  unchecked: number;
  wrong: number;
  /** Of the wrong rows: those that Postgres has lost, which a repair leaves where they are. */
  lost: number;
  faults: Partial<Record<Fault, number>>;
}

export interface TableReport {
  table: string;
  outcome: VerifyOutcome;
  chunks: VerifiedChunk[];
  /** The first of the rows that are wrong. */
  differences: Difference[];
  problem?: Problem | undefined;
}

function chunkReport(compared: ComparedSegment): VerifiedChunk {
  const { segment, rows, counts } = compared;
  const { unapplied = 0, undelivered = 0, unchecked = 0, ...faults } = counts;
  const [pending, wrong] = [unapplied + undelivered, total(Object.values(faults), Number)];
  const isUnchecked = unchecked > 0 || (!segment.partition && rows.shadow === 0);
  return {
    from: segment.from,
    to: segment.to,
    state: segment.partition ? "hot" : "dropped",
    outcome: wrong > 0 ? "wrong" : pending > 0 ? "pending" : isUnchecked ? "unchecked" : "ok",
    tableRows: segment.partition ? rows.table : null,
    lateRows: segment.late && rows.table,
    shadowRows: rows.shadow,
    archiveRows: rows.archive,
    pending,
    unchecked,
    wrong,
    lost: compared.lost ? removalsOf(compared) : 0,
    faults,
  };
}

export function tableReport(table: string, segments: readonly ComparedSegment[]): TableReport {
  const chunks = segments.map(chunkReport);
  const outcomes = ["wrong", "pending", "ok", "unchecked"] as const;
  const outcome = outcomes.find((each) => chunks.some((chunk) => chunk.outcome === each)) ?? "ok";
  const differences = segments.flatMap((segment) => segment.examples);
  return { table, outcome, chunks, differences };
}
