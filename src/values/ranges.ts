import { id, literal, type Sql, sql } from "../sql/fragment.ts";
import { typed, zonelessBound } from "../sql/functions.ts";
import type { Column } from "../sql/types.ts";

/** ISO times in UTC. An open end has none. */
export interface OpenRange {
  from: string | null;
  to: string | null;
  /** The rows without a time count here. */
  holdsNulls?: boolean | undefined;
}

/** In the lakehouse: compares a time column with an ISO time in UTC. */
export function compareTime(time: Column, operator: Sql, iso: string): Sql {
  const zoneless = zonelessBound(typed(iso.slice(0, -1), "TIMESTAMP_NTZ"), time.type);
  const moment = time.type === "TIMESTAMP" ? typed(iso, "TIMESTAMP") : zoneless;
  return sql`${id(time.name)} ${operator} ${moment}`;
}

/** In the lakehouse: the row's time is in the range. */
export function inRange(time: Column | undefined, { from, to, holdsNulls }: OpenRange): Sql {
  const bound = (operator: Sql, iso: string | null) => (time && iso ? compareTime(time, operator, iso) : literal(true));
  const bounds = sql`${bound(sql`>=`, from)} AND ${bound(sql`<`, to)}`;
  return time && holdsNulls ? sql`(${bounds} OR ${id(time.name)} IS NULL)` : bounds;
}
