import type { Chunk, Partition } from "../../lakebase/chunks.ts";
import type { Range } from "../../time.ts";

/** A stretch of time that is compared as one: a chunk, or what lies between or beyond the chunks. */
export interface Segment {
  /** ISO times. An open end has none. */
  from: string | null;
  to: string | null;
  /** Present where the table is the truth about these rows. */
  partition?: Partition | undefined;
  isChunk: boolean;
}

/** Segments that cover the range without a gap, oldest first. */
export function segmentsOf(chunks: readonly Chunk[], { from, to }: Partial<Range>): Segment[] {
  const all: Segment[] = [];
  let reached: string | null = null;
  for (const chunk of chunks) {
    if (reached !== chunk.from) all.push({ from: reached, to: chunk.from, isChunk: false });
    all.push({
      from: chunk.from,
      to: chunk.to,
      partition: chunk.state === "hot" ? chunk.partition : undefined,
      isChunk: true,
    });
    reached = chunk.to;
  }
  all.push({ from: reached, to: null, isChunk: false });
  return all
    .map((segment) => ({
      ...segment,
      from: from && (!segment.from || segment.from < from) ? from : segment.from,
      to: to && (!segment.to || segment.to > to) ? to : segment.to,
    }))
    .filter((segment) => !segment.from || !segment.to || segment.from < segment.to);
}

const SLICES = 256;

/**
 * Cuts a segment into buckets, numbered `slice * spread + hash % spread`. Slices of time keep recent writes, which
 * always differ, apart from the rest. A segment with an open end has one slice.
 */
export interface Grid {
  from: string | null;
  to: string | null;
  /** In whole seconds since 1970. */
  slices?: { start: number; seconds: number } | undefined;
  spread: number;
}

export function gridOf({ from, to }: Segment): Grid {
  if (!from || !to) return { from, to, spread: 4096 };
  const start = Math.floor(Date.parse(from) / 1000);
  return { from, to, slices: { start, seconds: Math.ceil((Date.parse(to) / 1000 - start + 1) / SLICES) }, spread: 16 };
}

/** The same grid, over no more time than these buckets need. They are in ascending order. */
export function around(grid: Grid, buckets: readonly number[]): Grid {
  const { from, to, slices, spread } = grid;
  if (!from || !to || !slices) return grid;
  const edge = (bucket = 0, offset = 0) =>
    new Date((slices.start + (Math.floor(bucket / spread) + offset) * slices.seconds) * 1000)
      .toISOString()
      .replace("Z", "000Z");
  const [, low = from, high = to] = [from, edge(buckets[0]), edge(buckets.at(-1), 1), to].sort();
  return { ...grid, from: low, to: high };
}

/** A count and a checksum. */
export interface Total {
  rows: number;
  checksum: string;
}

/** By the number of a segment or a bucket. One without rows is absent. */
export type Totals = Map<number, Total>;

export function toTotals(rows: readonly Record<string, unknown>[], checksum = "checksum"): Totals {
  return new Map(rows.map((row) => [Number(row.part), { rows: Number(row.n), checksum: String(row[checksum]) }]));
}

export function sameTotal(a: Total | undefined, b: Total | undefined): boolean {
  return a?.rows === b?.rows && a?.checksum === b?.checksum;
}
