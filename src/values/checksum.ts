import { id, join, literal, perEngine, type Sql, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { type Pg, pg, quoteName, quoteText } from "../sql/postgres.ts";
import { type Column, type ColumnType, decimalDigits } from "../sql/types.ts";

// Postgres and the lakehouse write each row as the same text, and add up 60 bits of each text's MD5 without overflow.
// Floats and times are written as their bits, since no two engines print them alike. NULL is an empty field.
// Spark cuts and pads hex digits as BINARY, where it need not count characters.

/** A Delta type without its digits. */
export type TypeFamily = Exclude<ColumnType, `DECIMAL(${string}`> | "DECIMAL";

function familyOf(type: ColumnType): TypeFamily {
  return decimalDigits(type) ? "DECIMAL" : (type as TypeFamily);
}

const FLOAT_BITS = pg`CASE WHEN %1$s = 'NaN' THEN 'NaN' ELSE encode(float8send(%1$s::float8 + 0), 'hex') END`;

/** Per Delta type: the Postgres type that holds the same values, and a `format` pattern for a value's field. */
export const POSTGRES_FIELDS: Readonly<Record<TypeFamily, { twin: string; field: string }>> = {
  BOOLEAN: { twin: "bool", field: "%1$s::text" },
  TINYINT: { twin: "int2", field: "%1$s::text" },
  SMALLINT: { twin: "int2", field: "%1$s::text" },
  INT: { twin: "int4", field: "%1$s::text" },
  BIGINT: { twin: "int8", field: "%1$s::text" },
  FLOAT: { twin: "float4", field: FLOAT_BITS },
  DOUBLE: { twin: "float8", field: FLOAT_BITS },
  // The feed writes a numeric NaN as NULL.
  DECIMAL: { twin: "numeric", field: "trim_scale(nullif(%1$s, 'NaN'))::text" },
  STRING: { twin: "text", field: "octet_length(%1$s)::text || ':' || %1$s" },
  BINARY: { twin: "bytea", field: "'x' || encode(%1$s, 'hex')" },
  DATE: { twin: "date", field: "encode(date_send(%1$s), 'hex')" },
  TIMESTAMP: { twin: "timestamptz", field: "encode(timestamptz_send(%1$s), 'hex')" },
  TIMESTAMP_NTZ: { twin: "timestamp", field: "encode(timestamp_send(%1$s), 'hex')" },
};

/** A column that both engines hold. */
export interface ComparedColumn extends Column {
  /** The `typname` of its type in Postgres; for a domain, of the type beneath. */
  postgresType?: string | undefined;
  /** Its value in the lakehouse, where that is not simply the column `name`. */
  value?: Sql | undefined;
  /** Its name in Postgres, where that differs. */
  postgresName?: string | undefined;
}

const isJson = (postgresType?: string) => postgresType === "jsonb" || postgresType === "json";

export function lakehouseRowText(columns: readonly ComparedColumn[]): Sql {
  const fields = columns.map(({ name, type, postgresType, value = id(name) }) =>
    lakehouseField(type === "STRING" && isJson(postgresType) ? compactJson(value) : value, type),
  );
  return sql`
    concat_ws(
      ',',
      ${join(fields, ",\n")}
    )
  `;
}

export function postgresRowText(columns: readonly ComparedColumn[]): Pg {
  return columns
    .map((column) => {
      const value = asTwin(quoteName(column.postgresName ?? column.name), column);
      return `coalesce(${POSTGRES_FIELDS[familyOf(column.type)].field.replaceAll("%1$s", () => value)}, '')`;
    })
    .join(" || ',' || ") as Pg;
}

/** A BIGINT below 2^60. */
export function lakehouseRowHash(rowText: Sql): Sql {
  const hash = perEngine({
    databricks: sql`conv(string(substr(binary(md5(${rowText})), 1, 15)), 16, 10)`,
    duckdb: sql`'0x' || substr(md5(${rowText}), 1, 15)`,
  });
  return cast(hash, "BIGINT");
}

export function postgresRowHash(rowText: Pg): Pg {
  return pg`('0x' || md5(${rowText}))::varchar(17)::int8`;
}

/** An aggregate, as text: `0` for no rows. */
export function lakehouseChecksum(rowText: Sql): Sql {
  const hash = lakehouseRowHash(rowText);
  // Spark adds wide decimals slowly. The sums of 30-bit halves fit a BIGINT for 8 billion rows.
  const high = cast(sql`sum(shiftright(${hash}, 30))`, "DECIMAL(20,0)");
  const sum = perEngine({
    databricks: sql`${high} * 1073741824 + sum(${hash} & 1073741823)`,
    duckdb: sql`sum(${hash})`,
  });
  return cast(sql`coalesce(${sum}, 0)`, "STRING");
}

export function postgresChecksum(rowText: Pg): Pg {
  return pg`coalesce(sum(${postgresRowHash(rowText)}), 0)::text`;
}

function asTwin(column: Pg, { type, postgresType = "text" }: ComparedColumn): Pg {
  if (type === "BINARY" && postgresType === "uuid") return pg`uuid_send(${column})`;
  if (type !== "STRING" || postgresType === "text") return pg`${column}::${POSTGRES_FIELDS[familyOf(type)].twin as Pg}`;
  if (isJson(postgresType)) {
    return pg`regexp_replace(${column}::text, ${quoteText(String.raw`("(?:[^"\\]|\\.)*")|\s+`)}, '\\1', 'g')`;
  }
  // The type's own output, as the feed saw it: a cast to text would trim char(n) and add a mask to inet.
  return pg`(CASE WHEN num_nulls(${column}) = 0 THEN concat(${column}) END)`;
}

/** Drops the spaces between tokens. Java's pattern is possessive, or a long string would overflow its stack. */
function compactJson(text: Sql): Sql {
  return perEngine({
    databricks: sql`regexp_replace(${text}, ${literal(String.raw`("(?:[^"\\]++|\\.)*+")|\s+`)}, '$1')`,
    duckdb: sql`regexp_replace(${text}, ${literal(String.raw`("(?:[^"\\]|\\.)*")|\s+`)}, ${literal("\\1")}, 'g')`,
  });
}

export function lakehouseField(value: Sql, type: ColumnType): Sql {
  return sql`coalesce(${fieldOrNull(value, type)}, '')`;
}

/** Postgres counts time from 2000-01-01. */
const EPOCH = { days: literal(10_957), microseconds: literal(946_684_800_000_000) };

function fieldOrNull(value: Sql, type: ColumnType): Sql {
  switch (familyOf(type)) {
    case "FLOAT":
    case "DOUBLE":
      return floatBits(type === "DOUBLE" ? value : cast(value, "DOUBLE"));
    case "DECIMAL":
      return perEngine({
        databricks: sql`format_number(${value}, ${literal(`0.${"#".repeat(38)}`)})`,
        duckdb: trimmedDecimal(cast(value, "STRING"), type),
      });
    case "STRING":
      return sql`${perEngine({ databricks: sql`octet_length`, duckdb: sql`strlen` })}(${value}) || ':' || ${value}`;
    case "BINARY":
      return sql`'x' || lower(hex(${value}))`;
    case "DATE": {
      const days = perEngine({ databricks: sql`unix_date(${value})`, duckdb: sql`(${value} - DATE '1970-01-01')` });
      return unlessInfinite(value, sql`right(${hex64(sql`${days} - ${EPOCH.days}`)}, 8)`, 8);
    }
    case "TIMESTAMP":
    case "TIMESTAMP_NTZ": {
      // Spark's timestampdiff would pass a zoneless time through the session's zone, and move an hour that it skips.
      const minutes = sql`unix_date(date(${value})) * 1440L + hour(${value}) * 60 + minute(${value})`;
      const zoneless = sql`(${minutes}) * 60000000 + bigint(extract(SECOND FROM ${value}) * 1000000)`;
      const microseconds = perEngine({
        databricks: type === "TIMESTAMP" ? sql`unix_micros(${value})` : zoneless,
        duckdb: sql`epoch_us(${value})`,
      });
      return unlessInfinite(value, hex64(sql`${microseconds} - ${EPOCH.microseconds}`), 16);
    }
    default:
      return cast(value, "STRING");
  }
}

/** In DuckDB, which prints every digit of the scale, and no zero before the point where the type has no room for one. */
function trimmedDecimal(text: Sql, type: ColumnType): Sql {
  const { whole = 1, scale = 0 } = decimalDigits(type) ?? {};
  if (scale === 0) return text;
  const padded = whole > 0 ? text : sql`replace(${text}, '.', '0.')`;
  return sql`rtrim(rtrim(${padded}, '0'), '.')`;
}

function hex64(integer: Sql): Sql {
  return perEngine({
    databricks: sql`string(lpad(binary(lower(hex(${cast(integer, "BIGINT")}))), 16, X'30'))`,
    duckdb: bitsInHex(cast(integer, "BIGINT")),
  });
}

/** In DuckDB, which can reinterpret a number. */
const bitsInHex = (number: Sql) => sql`lower(hex(CAST(CAST(${number} AS BIT) AS BLOB)))`;

/** DuckDB has infinite times, and Delta has none. Postgres stores them as the greatest and the least integer. */
function unlessInfinite(time: Sql, finite: Sql, digits: number): Sql {
  const [greatest, least] = [literal("7".padEnd(digits, "f")), literal("8".padEnd(digits, "0"))];
  return perEngine({
    databricks: finite,
    duckdb: sql`CASE WHEN isinf(${time}) THEN if(${time} > '2000-01-01', ${greatest}, ${least}) ELSE ${finite} END`,
  });
}

/** IEEE 754 bits, with one zero and one NaN. */
function floatBits(value: Sql): Sql {
  return perEngine({
    databricks: computedFloatBits(value),
    duckdb: sql`CASE WHEN isnan(${value}) THEN 'NaN' WHEN ${value} = 0 THEN '0000000000000000' WHEN ${value} <> 0 THEN ${bitsInHex(value)} END`,
  });
}

/**
 * Spark cannot reinterpret a double, but scaling by 2^n is exact. It works out a repeated expression once only outside
 * any branch, so the logarithm is taken of every value: zero goes in as the least double, infinity and NaN as the
 * greatest, and their bits are corrected afterwards.
 */
function computedFloatBits(value: Sql): Sql {
  const size = sql`least(greatest(abs(${value}), 4.9E-324), 1.7976931348623157E308)`;
  const power = sql`least(greatest(bigint(rint(log2(${size}))), -1022), 1023)`;
  // Between 0.7 and 2, but for a subnormal. Below 1, the exponent is one less and the fraction twice as large.
  const scaled = sql`${size} / pow(2, ${power})`;
  const fraction = sql`bigint((${scaled} - greatest(1 - ${scaled}, 0) * sign(${power} + 1022)) * 4503599627370496)`;
  const correction = sql`CASE abs(${value}) WHEN 0 THEN -1 WHEN double('inf') THEN 1 WHEN double('nan') THEN 2 ELSE 0 END`;
  const sign = sql`CASE WHEN ${value} < 0 THEN shiftleft(1L, 63) WHEN ${value} >= 0 THEN 0 END`;
  const bits = sql`(shiftleft(${power} + 1022, 52) + ${fraction} + ${correction}) | ${sign}`;
  return sql`replace(${hex64(bits)}, '7ff0000000000001', 'NaN')`;
}

/** Adds up rows with `n` and `checksum`, each `sign` times. */
export function sumOf<Row extends Record<string, unknown>>(rows: readonly Row[], sign = (_: Row) => 1): Total {
  return {
    rows: rows.reduce((sum, row) => sum + sign(row) * Number(row.n), 0),
    checksum: String(rows.reduce((sum, row) => sum + BigInt(sign(row)) * BigInt(String(row.checksum ?? 0)), 0n)),
  };
}

export function sameTotal(a: Total | undefined, b: Total | undefined): boolean {
  return a?.rows === b?.rows && a?.checksum === b?.checksum;
}

/** A count and a checksum. */
export interface Total {
  rows: number;
  checksum: string;
}
