import { literal, type Sql, sql } from "../sql/fragment.ts";
import type { Column } from "../sql/types.ts";
import { compareTime, inRange } from "../values/ranges.ts";
import type { Segment } from "./segments.ts";

/** Spark gives each row group of a file one task, and that can be ten million rows. Several scans share the hashing. */
const SHARES = 4;

/** In the lakehouse: a few conditions, of which each row of the segments meets exactly one. */
export function inShares(time: Column | undefined, segments: readonly Segment[]): Sql[] {
  const size = Math.ceil(segments.length / SHARES);
  const starts = segments.filter((_, index) => index % size === 0).map(({ from }) => from);
  const { to = null, holdsNulls } = segments.at(-1) ?? {};
  return starts.map((from, index) => {
    const next = starts[index + 1];
    return inRange(time, next ? { from, to: next } : { from, to, holdsNulls });
  });
}

/** In the lakehouse: the position of the row's segment. A binary search, as there may be thousands. */
export function segmentNumber(
  time: Column | undefined,
  segments: readonly Segment[],
  first = 0,
  end = segments.length,
): Sql {
  const middle = Math.floor((first + end) / 2);
  if (!time || middle === first) return literal(first);
  const [before, after] = [segmentNumber(time, segments, first, middle), segmentNumber(time, segments, middle, end)];
  return sql`CASE WHEN ${compareTime(time, sql`<`, String(segments[middle]?.from))} THEN ${before} ELSE ${after} END`;
}
