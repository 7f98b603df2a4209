import { argument } from "../../command.ts";
import type { Problem } from "../../errors.ts";
import { count } from "../../text.ts";
import type { ComparedSegment } from "./compare.ts";
import { FAULTS, type Fault } from "./judge.ts";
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
  shadowRows: number;
  archiveRows: number;
  /** Rows on their way to the archive, or out of it. */
  pending: number;
  /** Archived rows that the shadow no longer holds. */
  unchecked: number;
  wrong: number;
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

export const total = <T>(items: readonly T[], amount: (item: T) => number | undefined) =>
  items.reduce((sum, item) => sum + (amount(item) ?? 0), 0);

function chunkReport({ segment, rows, counts }: ComparedSegment): VerifiedChunk {
  const { unapplied = 0, undelivered = 0, unchecked = 0, ...faults } = counts;
  const [pending, wrong] = [unapplied + undelivered, total(Object.values(faults), Number)];
  const isUnchecked = unchecked > 0 || (!segment.partition && rows.shadow === 0);
  return {
    from: segment.from,
    to: segment.to,
    state: segment.partition ? "hot" : "dropped",
    outcome: wrong > 0 ? "wrong" : pending > 0 ? "pending" : isUnchecked ? "unchecked" : "ok",
    tableRows: segment.partition ? rows.table : null,
    shadowRows: rows.shadow,
    archiveRows: rows.archive,
    pending,
    unchecked,
    wrong,
    faults,
  };
}

export function tableReport(table: string, segments: readonly ComparedSegment[]): TableReport {
  const chunks = segments.map(chunkReport);
  const outcomes = ["wrong", "pending", "ok", "unchecked"] as const;
  const outcome = outcomes.find((each) => chunks.some((chunk) => chunk.outcome === each)) ?? "ok";
  const differences = segments.flatMap((segment) => segment.examples);
  return { table, outcome, chunks, differences, problem: outcome === "wrong" ? mismatch(table, chunks) : undefined };
}

function mismatch(table: string, chunks: readonly VerifiedChunk[]): Problem {
  const found = (Object.keys(FAULTS) as Fault[])
    .map((fault) => ({ fault, rows: total(chunks, (chunk) => chunk.faults[fault]) }))
    .filter(({ rows }) => rows > 0);
  return {
    code: "TIERS_DIFFER",
    kind: "check",
    table,
    message: `The tiers differ: ${found.map(({ fault, rows }) => `${count(rows, "row")} ${FAULTS[fault]}`).join("; ")}.`,
    hint: [...new Set(found.map(({ fault }) => remedy(argument(table), fault)))].join("\n"),
  };
}

function remedy(table: string, fault: Fault): string {
  if (fault === "archive-differs") {
    return `--repair cannot mend an archive that differs from its history. Run \`coldtier refresh ${table} --full\`.`;
  }
  if (fault === "not-delivered" || fault === "surplus-in-history") {
    return (
      "--repair cannot mend a history. If `coldtier doctor` finds the feed well, have it write a new snapshot, " +
      'as docs/operations.md describes under "A wrong history".'
    );
  }
  return `Run \`coldtier verify ${table} --repair\` before retention drops these chunks.`;
}
