import type { Row } from "../lakehouse/lakehouse.ts";
import { id, type Sql, sql } from "../sql/fragment.ts";
import { asText, cast, magnitude } from "../sql/functions.ts";
import type { Column } from "../sql/types.ts";
import { fullTime, isoTime, ORDINARY_TIMES, type Range } from "../time.ts";
import { inRange } from "./ranges.ts";
import { joined } from "./spans.ts";

// In the lakehouse: where in time some rows lie.

export const hourOf = (time: Column) => sql`floor(${magnitude(id(time.name), time.type)} / 3600)`;

/** The columns `first_at` and `last_at` of a group of rows. They are NULL if none has a time that a chunk can hold. */
export function timeSpan(time: Column): Sql {
  const type = time.type === "TIMESTAMP" ? time.type : "TIMESTAMP_NTZ";
  const ordinary = sql`CASE WHEN ${inRange(time, ORDINARY_TIMES)} THEN ${id(time.name)} END`;
  const text = (end: Sql) => asText(cast(sql`${end}(${ordinary})`, type), type);
  return sql`${text(sql`min`)} AS first_at, ${text(sql`max`)} AS last_at`;
}

/** The ranges that hold those ends, oldest first. */
export function spansIn(rows: readonly Row[]): Range[] {
  const iso = (time: unknown, milliseconds = 0) =>
    fullTime(new Date(Date.parse(isoTime(String(time))) + milliseconds).toISOString());
  return joined(
    rows.flatMap(({ first_at, last_at }) => (first_at ? { from: iso(first_at), to: iso(last_at, 1) } : [])),
  );
}
