import { ColdtierError } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { id, join, literal, type Sql, sql } from "../sql/fragment.ts";
import { typed } from "../sql/functions.ts";
import { type Pg, pg, quoteName } from "../sql/postgres.ts";
import { type Column, type ColumnType, decimalDigits } from "../sql/types.ts";
import { parseTime } from "../time.ts";

// A `--match` where no function of the `coldtier` schema reads it. A value that a type cannot hold exactly matches
// nothing there: an engine's own cast might round it to another.

/** Rows that have, in every one of these columns, one of its values. */
export type Match = Readonly<Record<string, readonly string[]>>;

export const badMatch = (message: string, hint: string) =>
  new ColdtierError({ code: "BAD_MATCH", kind: "usage", message, hint });

/** Refuses what no column could hold. */
export function checkMatch(match: Match): void {
  for (const [column, values] of Object.entries(match)) {
    if (values.length > 0 && ![column, ...values].some((text) => /[\0\p{Cs}]/u.test(text))) continue;
    throw badMatch(
      `The match on ${JSON.stringify(column)} has no value that Postgres can hold.`,
      "Give at least one, as valid Unicode without a NUL character.",
    );
  }
}

const INTEGER_BITS: Partial<Record<ColumnType, number>> = { TINYINT: 8, SMALLINT: 16, INT: 32, BIGINT: 64 };
const BOOLEANS = new Map(Object.entries({ t: true, true: true, f: false, false: false }));
const FLOAT = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** Undefined if the type has no such value. */
export function valueOfType(text: string, type: ColumnType): Sql | undefined {
  const [bits, digits] = [INTEGER_BITS[type], decimalDigits(type)];
  if (bits)
    return /^[+-]?\d+$/.test(text) && BigInt.asIntN(bits, BigInt(text)) === BigInt(text)
      ? typed(String(BigInt(text)), type)
      : undefined;
  if (digits) {
    const [, whole, fraction = ""] = /^[+-]?(?=\d)0*(\d*)(?:\.(\d*?)0*)?$/.exec(text) ?? [];
    return whole !== undefined && whole.length <= digits.whole && fraction.length <= digits.scale
      ? typed(text, type)
      : undefined;
  }
  switch (type) {
    case "STRING":
      return literal(text);
    case "BOOLEAN": {
      const value = BOOLEANS.get(text.toLowerCase());
      return value === undefined ? undefined : literal(value);
    }
    case "BINARY": {
      const hex =
        /^(\\x([0-9a-f]{2})*|[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12})$/i.test(text) && text.replace(/^\\x|-/gi, "");
      return hex === false ? undefined : sql`unhex(${literal(hex)})`;
    }
    case "FLOAT":
    case "DOUBLE": {
      const fits = FLOAT.test(text) && Number.isFinite(type === "FLOAT" ? Math.fround(Number(text)) : Number(text));
      return fits || /^(NaN|-?Infinity)$/.test(text) ? typed(text, type) : undefined;
    }
    default:
      return timeOfType(text, type);
  }
}

function timeOfType(text: string, type: ColumnType): Sql | undefined {
  if (!(type === "DATE" ? /^\d{4}-\d\d-\d\d$/ : /^\d{4}-/).test(text)) return undefined;
  try {
    const iso = parseTime(text, "--match");
    return typed(type === "DATE" ? text : type === "TIMESTAMP" ? iso : iso.slice(0, -1), type);
  } catch {
    return undefined;
  }
}

/** In the lakehouse: one of the columns has one of the values. Never NULL. */
export function hasValue(columns: readonly (Column & { value?: Sql })[], values: readonly string[]): Sql {
  const tests = columns.flatMap(({ name, type, value = id(name) }) => {
    const wanted = values.flatMap((text) => valueOfType(text, type) ?? []);
    return wanted.length > 0 ? sql`${value} IS NOT NULL AND ${value} IN (${join(wanted)})` : [];
  });
  return tests.length > 0 ? sql`(${join(tests, " OR ")})` : sql`FALSE`;
}

const ROUNDING = ["numeric", "timestamp", "timestamptz"];

/** The values that a column can hold, as Postgres prints them and the feed passes them on. */
export async function asPrinted(
  connection: Connection,
  { name, type, baseType }: { name: string; type: Pg; baseType: string },
  values: readonly string[],
): Promise<string[]> {
  if (baseType === "json" || baseType === "jsonb")
    throw badMatch(`Cannot match on ${name}: equal JSON has many spellings.`, "Match on another column.");
  const isExact = ROUNDING.includes(baseType) ? pg`given::${type} = given::${quoteName(baseType)}` : pg`true`;
  const rows = await connection.query<{ printed: string }>(
    pg`WITH valid AS MATERIALIZED (SELECT given FROM unnest($1::text[]) AS given WHERE pg_input_is_valid(given, $2))
      SELECT DISTINCT concat(given::${type}) AS printed FROM valid WHERE ${isExact}`,
    [values, type],
  );
  return rows.map(({ printed }) => printed);
}
