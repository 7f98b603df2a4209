import type { Checked } from "../archive/claims.ts";
import type { Problem } from "../errors.ts";
import type { Range } from "../time.ts";
import { total } from "../total.ts";
import type { OpenRange } from "../values/ranges.ts";
import { inOrder, overlapping } from "../values/spans.ts";
import type { ComparedSegment } from "./compare.ts";
import type { Fault } from "./judge.ts";
import { removalsOf } from "./loss.ts";
import { type Difference, noFindings } from "./narrow.ts";

export type VerifyOutcome = "ok" | "pending" | "unchecked" | "wrong";

export interface VerifiedChunk {
  /** Null at an open end: a RollUp, or archived rows outside every chunk. */
  from: string | null;
  to: string | null;
  state: "hot" | "dropped" | "expired";
  outcome: VerifyOutcome;
  /** For a chunk that has a seal: whether the archive matches it. */
  seal?: "whole" | "broken" | undefined;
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

function chunkReport(compared: ComparedSegment, sealsIn: (range: OpenRange) => Checked[]): VerifiedChunk {
  const { segment, rows, counts } = compared;
  const { unapplied = 0, undelivered = 0, unchecked = 0, ...faults } = counts;
  const own = segment.isSealed ? sealsIn(segment) : [];
  const broken = own.filter(({ holds }) => !holds);
  // A checksum cannot say how many rows have other values.
  const unsealed = total(broken, ({ claim, rows }) => Math.abs(claim.rows - rows) || 1);
  const [pending, wrong] = [unapplied + undelivered, total(Object.values(faults), Number) + unsealed];
  const isUnchecked =
    unchecked > 0 || (!segment.partition && !segment.isExpired && rows.shadow === 0 && own.length === 0);
  return {
    from: segment.from,
    to: segment.to,
    state: segment.partition ? "hot" : segment.isExpired ? "expired" : "dropped",
    outcome: wrong > 0 ? "wrong" : pending > 0 ? "pending" : isUnchecked ? "unchecked" : "ok",
    ...(own.length > 0 && { seal: broken.length > 0 ? "broken" : "whole" }),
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

/** What the seals alone say. Postgres has not been asked, so the shadow counts as empty. */
export function sealsReport(table: string, seals: readonly Checked[], expired: readonly Range[]): TableReport {
  const ranges = [
    ...expired.map((range) => ({ ...range, rows: 0, isExpired: true })),
    ...seals.map(({ claim: { from, to }, rows }) => ({ from, to, rows, isExpired: false })),
  ];
  const segments = inOrder(ranges).map(({ from, to, rows, isExpired }) => ({
    segment: { from, to, isChunk: true, isSealed: true, isExpired },
    rows: { table: 0, shadow: 0, archive: rows },
    ...noFindings(),
    lost: false,
    replaced: 0,
  }));
  return tableReport(table, segments, seals);
}

export function tableReport(
  table: string,
  segments: readonly ComparedSegment[],
  seals: readonly Checked[] = [],
): TableReport {
  const sealsIn = overlapping(seals.map((each) => ({ ...each, from: each.claim.from, to: each.claim.to })));
  const chunks = segments.map((segment) => chunkReport(segment, sealsIn));
  const outcomes = ["wrong", "pending", "ok", "unchecked"] as const;
  const outcome = outcomes.find((each) => chunks.some((chunk) => chunk.outcome === each)) ?? "ok";
  const differences = segments.flatMap((segment) => segment.examples);
  return { table, outcome, chunks, differences };
}
