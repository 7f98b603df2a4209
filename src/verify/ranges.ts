import type { Sql } from "../sql/fragment.ts";
import type { Column } from "../sql/types.ts";
import { inRange } from "../values/ranges.ts";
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
