import { id, join, literal, type Sql, sql } from "../sql/fragment.ts";
import { typed, zonelessBound } from "../sql/functions.ts";
import type { Column } from "../sql/types.ts";

/** ISO times in UTC. An open end has none. */
export interface OpenRange {
  from: string | null;
  to: string | null;
  /** The rows without a time count here. */
  holdsNulls?: boolean | undefined;
}

/** A time column, and its value where that is not simply the column `name`. */
type Time = Column & { value?: Sql };

/** In the lakehouse: compares a time column with an ISO time in UTC. */
export function compareTime(time: Time, operator: Sql, iso: string): Sql {
  const zoneless = zonelessBound(typed(iso.slice(0, -1), "TIMESTAMP_NTZ"), time.type);
  const moment = time.type === "TIMESTAMP" ? typed(iso, "TIMESTAMP") : zoneless;
  return sql`${time.value ?? id(time.name)} ${operator} ${moment}`;
}

/** In the lakehouse: the row's time is in the range. */
export function inRange(time: Column | undefined, { from, to, holdsNulls }: OpenRange): Sql {
  const bound = (operator: Sql, iso: string | null) => (time && iso ? compareTime(time, operator, iso) : literal(true));
  const bounds = sql`${bound(sql`>=`, from)} AND ${bound(sql`<`, to)}`;
  return time && holdsNulls ? sql`(${bounds} OR ${id(time.name)} IS NULL)` : bounds;
}

/** In the lakehouse: the position of the row's range, if it lies in one of these, which are in order. A binary search. */
export function segmentNumber(
  time: Column | undefined,
  segments: readonly OpenRange[],
  first = 0,
  end = segments.length,
): Sql {
  const middle = Math.floor((first + end) / 2);
  if (!time || middle === first) return literal(first);
  const [before, after] = [segmentNumber(time, segments, first, middle), segmentNumber(time, segments, middle, end)];
  return sql`CASE WHEN ${compareTime(time, sql`<`, String(segments[middle]?.from))} THEN ${before} ELSE ${after} END`;
}

/** In the lakehouse: the row's time is in one of the ranges. Never empty. */
export function inRanges(time: Time, ranges: readonly OpenRange[]): Sql {
  return sql`(${join([...ranges.map((range) => inRange(time, range)), ...(ranges.length > 0 ? [] : [sql`FALSE`])], "\nOR ")})`;
}
