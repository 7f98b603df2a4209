import { join, literal, perEngine, type Sql, sql, typeName } from "./fragment.ts";
import { type ColumnType, isTemporal } from "./types.ts";

export function cast(value: Sql, type: ColumnType): Sql {
  return sql`CAST(${value} AS ${typeName(type)})`;
}

/** NULL where `cast` would fail on the value. */
export function tryCast(value: Sql, type: ColumnType): Sql {
  return sql`TRY_CAST(${value} AS ${typeName(type)})`;
}

/** A value from its text, as `asText` writes it. */
export function typed(text: string | null, type: ColumnType): Sql {
  return cast(literal(text), type);
}

/** A number or a time as text that casts back to the same value, whatever the session's zone. */
export function asText(value: Sql, type: ColumnType): Sql {
  const plain = cast(value, "STRING");
  if (type !== "TIMESTAMP") return plain;
  return perEngine({ databricks: sql`${cast(inUtc(value), "STRING")} || 'Z'`, duckdb: plain });
}

/**
 * In Spark: an instant's reading in UTC, as a TIMESTAMP_NTZ. A cast would pass through the session's zone, and
 * `date_format` depends on the session's time parser.
 */
export function inUtc(instant: Sql): Sql {
  return sql`TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(${instant})`;
}

/**
 * A TIMESTAMP_NTZ as a bound for `<` or `>=` on a zoneless column. A date counts as its midnight, and is compared with
 * the next date, since the latest dates are past any timestamp.
 */
export function zonelessBound(moment: Sql, type: ColumnType): Sql {
  return type === "DATE" ? cast(sql`${moment} + INTERVAL '86399999999 microseconds'`, "DATE") : moment;
}

/** Equality under which NULL equals NULL. NaN equals NaN on both engines. */
export function same(a: Sql, b: Sql): Sql {
  return perEngine({ databricks: sql`${a} <=> ${b}`, duckdb: sql`${a} IS NOT DISTINCT FROM ${b}` });
}

/** Whether a value lies between the least and the greatest of a column of `rows`. */
export function inSpanOf(value: Sql, column: Sql, rows: Sql): Sql {
  return sql`${value} BETWEEN (SELECT min(${column}) FROM ${rows}) AND (SELECT max(${column}) FROM ${rows})`;
}

/** Equal values hash alike within one statement. It may narrow a search, and never decides that two rows are equal. */
export function hash(values: readonly Sql[]): Sql {
  return perEngine({ databricks: sql`xxhash64(${join(values)})`, duckdb: sql`hash(${join(values)})` });
}

/** An aggregate: the texts that are not NULL, with commas between them and in no order. NULL if there are none. */
export function commaList(text: Sql): Sql {
  return perEngine({
    databricks: sql`nullif(array_join(collect_list(${text}), ','), '')`,
    duckdb: sql`string_agg(${text}, ',')`,
  });
}

/** In a select list: one row for each item of a `commaList`. */
export function itemsOf(list: Sql): Sql {
  return elementsOf(perEngine({ databricks: sql`split(${list}, ',')`, duckdb: sql`string_split(${list}, ',')` }));
}

/** In a select list: so many rows, which must be at least one. */
export function repeated(times: Sql): Sql {
  return elementsOf(numbersBetween(sql`1`, perEngine({ databricks: times, duckdb: cast(times, "BIGINT") })));
}

/** A number that grows with a time (its seconds) or with an integer. */
export function magnitude(value: Sql, type: ColumnType): Sql {
  if (!isTemporal(type)) return cast(value, "DOUBLE");
  const seconds = type === "TIMESTAMP" ? sql`unix_seconds(${value})` : sql`unix_date(${cast(value, "DATE")}) * 86400L`;
  const zoneless = sql`(${seconds} + hour(${value}) * 3600 + minute(${value}) * 60 + second(${value}))`;
  return perEngine({ databricks: type === "TIMESTAMP_NTZ" ? zoneless : seconds, duckdb: sql`epoch(${value})` });
}

/** The moment so many seconds ago, to compare with a column of this type. Zoneless types are read as UTC. */
export function secondsAgo(seconds: number, type: ColumnType): Sql {
  const moment = perEngine({
    databricks: sql`timestamp_seconds(unix_seconds(now()) - ${literal(seconds)})`,
    duckdb: sql`(now() - to_seconds(${literal(seconds)}))`,
  });
  if (type === "TIMESTAMP") return moment;
  return zonelessBound(perEngine({ databricks: inUtc(moment), duckdb: cast(moment, "TIMESTAMP_NTZ") }), type);
}

export function raise(message: Sql): Sql {
  return perEngine({ databricks: sql`raise_error(${message})`, duckdb: sql`error(${message})` });
}

/** An array of the BIGINTs from `first` to `last`. */
export function numbersBetween(first: Sql, last: Sql): Sql {
  return perEngine({ databricks: sql`sequence(${first}, ${last})`, duckdb: sql`generate_series(${first}, ${last})` });
}

/** In a select list: one row for each element of an array. */
export function elementsOf(array: Sql): Sql {
  return perEngine({ databricks: sql`explode(${array})`, duckdb: sql`unnest(${array})` });
}

/** A BIGINT that grows with a BIGINT or a time, to the microsecond. */
export function ordinal(value: Sql, type: ColumnType): Sql {
  if (!isTemporal(type)) return value;
  return perEngine({
    databricks: sql`${magnitude(value, type)} * 1000000 + bigint(extract(SECOND FROM ${value}) * 1000000) % 1000000`,
    duckdb: sql`epoch_us(${value})`,
  });
}

/** The inverse of `ordinal`. */
export function fromOrdinal(value: Sql, type: ColumnType): Sql {
  if (!isTemporal(type)) return value;
  return perEngine({
    databricks:
      type === "TIMESTAMP"
        ? sql`timestamp_micros(${value})`
        : sql`(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * ${value})`,
    duckdb: cast(sql`make_timestamp(${value})`, type),
  });
}

/** A number for each row of one statement's result, of which no two are the same. */
export const ROW_NUMBER = perEngine({
  databricks: sql`monotonically_increasing_id()`,
  duckdb: sql`row_number() OVER ()`,
});
