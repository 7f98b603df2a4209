import { id, literal, type Sql, sql } from "../../sql/fragment.ts";
import { typed } from "../../sql/functions.ts";
import type { Column } from "../../sql/types.ts";
import type { Segment, Stretch } from "./segments.ts";

/** In the lakehouse: compares a time column with an ISO time in UTC. */
export function compareTime(time: Column, operator: Sql, iso: string): Sql {
  const moment = time.type === "TIMESTAMP" ? typed(iso, "TIMESTAMP") : typed(iso.slice(0, -1), "TIMESTAMP_NTZ");
  return sql`${id(time.name)} ${operator} ${moment}`;
}

/** In the lakehouse: the row's time is in the range. */
export function inRange(time: Column | undefined, { from, to, holdsNulls }: Stretch): Sql {
  const bound = (operator: Sql, iso: string | null) => (time && iso ? compareTime(time, operator, iso) : sql`TRUE`);
  const bounds = sql`${bound(sql`>=`, from)} AND ${bound(sql`<`, to)}`;
  return time && holdsNulls ? sql`(${bounds} OR ${id(time.name)} IS NULL)` : bounds;
}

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
