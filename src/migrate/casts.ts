import type { Sql } from "../sql/fragment.ts";
import { join, literal, perEngine, sql } from "../sql/fragment.ts";
import { cast, inUtc } from "../sql/functions.ts";
import type { ColumnType } from "../sql/types.ts";
import { decimalDigits, isInteger, isTemporal } from "../sql/types.ts";
import { valueText } from "../values/text.ts";

const UUID_PARTS = [
  [1, 8],
  [9, 4],
  [13, 4],
  [17, 4],
  [21, 12],
] as const;

/**
 * In the lakehouse: what Postgres' own cast most likely makes of a value, whatever the session's zone. Between text and
 * bytes it takes the value for a uuid. It is a guess, which counts only once it has been checked.
 */
export function likelyCast(value: Sql, from: ColumnType, to: ColumnType): Sql {
  if (from === to) return value;
  if (from === "BINARY" && to === "STRING") {
    const parts = UUID_PARTS.map(
      ([start, length]) => sql`substr(hex(${value}), ${literal(start)}, ${literal(length)})`,
    );
    return sql`lower(${join(parts.flatMap((part) => [sql`'-'`, part]).slice(1), " || ")})`;
  }
  if (to === "STRING") return valueText(value, from);
  if (from === "STRING" && to === "BINARY") return sql`unhex(replace(${value}, '-', ''))`;
  if (isTemporal(from) && to === "TIMESTAMP")
    return cast(sql`${cast(cast(value, "TIMESTAMP_NTZ"), "STRING")} || 'Z'`, to);
  if (from === "TIMESTAMP") return cast(perEngine({ databricks: inUtc(value), duckdb: value }), to);
  // Spark's cast would cut the fraction off.
  if (isInteger(to) && decimalDigits(from)) return cast(sql`round(${value})`, to);
  if (isInteger(to) && (from === "FLOAT" || from === "DOUBLE"))
    return cast(perEngine({ databricks: sql`rint(${value})`, duckdb: sql`round_even(${value}, 0)` }), to);
  return cast(value, to);
}
