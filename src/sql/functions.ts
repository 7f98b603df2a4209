import { join, literal, perEngine, type Sql, sql, typeName } from "./fragment.ts";
import type { ColumnType } from "./types.ts";

export function cast(value: Sql, type: ColumnType): Sql {
  return sql`CAST(${value} AS ${typeName(type)})`;
}

/** A value from its text, as `asText` writes it. */
export function typed(text: string | null, type: ColumnType): Sql {
  return cast(literal(text), type);
}

/** A number or a time as text that casts back to the same value, whatever the session's zone. */
export function asText(value: Sql, type: ColumnType): Sql {
  const plain = cast(value, "STRING");
  if (type !== "TIMESTAMP") return plain;
  return perEngine({ databricks: sql`date_format(${value}, 'uuuu-MM-dd HH:mm:ss.SSSSSSXXXXX')`, duckdb: plain });
}

/** Equality under which NULL equals NULL. NaN equals NaN on both engines. */
export function same(a: Sql, b: Sql): Sql {
  return perEngine({ databricks: sql`${a} <=> ${b}`, duckdb: sql`${a} IS NOT DISTINCT FROM ${b}` });
}

/** Equal values hash alike within one statement. It may narrow a search, and never decides that two rows are equal. */
export function hash(values: readonly Sql[]): Sql {
  return perEngine({ databricks: sql`xxhash64(${join(values)})`, duckdb: sql`hash(${join(values)})` });
}
