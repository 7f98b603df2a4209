import type { RuledRanges } from "../archive/seal-marker.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Source } from "../lakets/catalog.ts";
import { type Chunk, listChunks, listPartitions } from "../lakets/chunks.ts";
import type { Partition } from "../lakets/partitions.ts";
import { fullTime, ORDINARY_TIMES, type Range } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import { cutAt, joined, overlapping, overlaps, without } from "../values/spans.ts";

/** A stretch of time that is compared as one: a chunk, or what lies between or beyond the chunks. */
export interface Segment extends OpenRange {
  /** Present where the table is the truth about these rows. */
  partition?: Partition | undefined;
  /** Present where the table has only the rows that came after the chunk was dropped. */
  late?: Partition | undefined;
  isChunk: boolean;
  /** It lies within a sealed range, so any partition in it is a late one. */
  isSealed?: boolean | undefined;
  /** That range has expired. */
  isExpired?: boolean | undefined;
  /** The whole of which the range has left this part. */
  whole?: Segment | undefined;
}

/** Segments that cover the range without a gap, oldest first. */
export function segmentsOf(chunks: readonly Chunk[], range: Partial<Range>, sealing?: RuledRanges): Segment[] {
  const all: Segment[] = [];
  let reached: string | null = null;
  for (const chunk of chunks) {
    if (reached !== chunk.from) all.push({ from: reached, to: chunk.from, isChunk: false });
    all.push({
      from: chunk.from,
      to: chunk.to,
      partition: chunk.state === "hot" ? chunk.partition : undefined,
      late: chunk.state === "late" ? chunk.partition : undefined,
      isChunk: true,
    });
    reached = chunk.to;
  }
  if (reached || chunks.length === 0) all.push({ from: reached, to: null, isChunk: false });
  (all.at(-1) as Segment).holdsNulls = true;
  const [ranges, expired] = [joined(sealing?.ranges ?? []), sealing?.expired ?? []];
  const [sealedIn, expiredIn] = [overlapping(ranges), overlapping(expired)];
  const marked = cutAt(all, [...ranges, ...expired]).map((segment): Segment => {
    const holdsNulls = segment.holdsNulls && segment.to === null;
    if (sealedIn(segment).length === 0) return { ...segment, holdsNulls };
    const isExpired = expiredIn(segment).length > 0;
    return { from: segment.from, to: segment.to, late: holderOf(segment), isChunk: true, isSealed: true, isExpired };
  });
  return clip(ranges.length > 0 ? marked : all, range);
}

function clip(segments: Segment[], range: Partial<Range>): Segment[] {
  if (!range.from && !range.to) return segments;
  return segments.flatMap((whole) => {
    const from = range.from && (!whole.from || whole.from < range.from) ? range.from : whole.from;
    const to = range.to && (!whole.to || whole.to > range.to) ? range.to : whole.to;
    if (from && to && from >= to) return [];
    return from === whole.from && to === whole.to ? [whole] : [{ ...whole, from, to, holdsNulls: false, whole }];
  });
}

/** A table that is not partitioned is one chunk, but for a RollUp's sealed buckets. `asOne` is as in `listChunks`. */
export async function listSegments(
  connection: Connection,
  source: Source,
  range: Partial<Range> = {},
  sealing?: RuledRanges,
  asOne = without([ORDINARY_TIMES], [{ from: range.from ?? null, to: range.to ?? null }]),
) {
  if (source.kind === "chronotable") return segmentsOf(await listChunks(connection, source, asOne), range, sealing);
  const [partition] = await listPartitions(connection, source);
  const hasTime = source.columns.some((column) => column.name === source.time);
  const ranges = joined(sealing?.ranges ?? []);
  const segments = cutAt<Segment>([{ from: null, to: null, isChunk: true }], ranges).map((segment) =>
    ranges.some((each) => overlaps(each, segment))
      ? { ...segment, isSealed: true }
      : { ...segment, partition, holdsNulls: segment.to === null },
  );
  return clip(segments, hasTime ? range : {});
}

/** Where the table keeps its rows of the segment. */
export const holderOf = ({ partition, late }: Segment) => partition ?? late;

const SLICES = 256;

/**
 * Cuts a segment into buckets, numbered `slice * spread + hash % spread`. Slices of time keep recent writes, which
 * always differ, apart from the rest. A segment with an open end has one slice.
 */
export interface Grid extends OpenRange {
  /** In whole seconds since 1970. */
  slices?: { start: number; seconds: number } | undefined;
  spread: number;
  /** One of several equal shares of a bucket that is too large to look at whole. */
  share?: { nth: number; of: number } | undefined;
}

export function gridOf({ from, to, holdsNulls }: Segment): Grid {
  if (!from || !to) return { from, to, holdsNulls, spread: 4096 };
  const start = Math.floor(Date.parse(from) / 1000);
  return { from, to, slices: { start, seconds: Math.ceil((Date.parse(to) / 1000 - start + 1) / SLICES) }, spread: 16 };
}

/** The same grid, over no more time than these buckets need. They are in ascending order. */
export function around(grid: Grid, buckets: readonly number[]): Grid {
  const { from, to, slices, spread } = grid;
  if (!from || !to || !slices) return grid;
  const edge = (bucket = 0, offset = 0) =>
    fullTime(new Date((slices.start + (Math.floor(bucket / spread) + offset) * slices.seconds) * 1000).toISOString());
  const [, low = from, high = to] = [from, edge(buckets[0]), edge(buckets.at(-1), 1), to].sort();
  return { ...grid, from: low, to: high };
}

/** The remainders of a row's hash that make up the grid's share. */
export function shareOf({ spread, share = { nth: 0, of: 1 } }: Grid) {
  return { modulus: spread * share.of, least: spread * share.nth, most: spread * (share.nth + 1) - 1 };
}
