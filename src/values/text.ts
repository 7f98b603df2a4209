import { join, literal, nothing, perEngine, type Sql, sql } from "../sql/fragment.ts";
import { cast, inUtc } from "../sql/functions.ts";
import type { ColumnType } from "../sql/types.ts";

/** A value as text that Postgres reads back exactly, whatever the session's zone. NULL stays NULL. */
export function valueText(value: Sql, type: ColumnType): Sql {
  const plain = cast(value, "STRING");
  switch (type) {
    case "STRING":
      return value;
    case "BINARY":
      return sql`${literal("\\x")} || hex(${value})`;
    case "TIMESTAMP":
      return perEngine({ databricks: sparkTimeText(inUtc(value), sql` || '+00'`), duckdb: plain });
    case "DATE":
    case "TIMESTAMP_NTZ":
      return perEngine({ databricks: sparkTimeText(value, nothing), duckdb: plain });
    default:
      return plain;
  }
}

/** Spark's year 0 is 1 BC, and it signs years past 9999. */
function sparkTimeText(zoneless: Sql, zone: Sql): Sql {
  const plain = cast(zoneless, "STRING");
  const afterYear = sql`regexp_replace(${plain}, '^-?[0-9]+', '')${zone}`;
  const beforeChrist = sql`format_string('%04d%s BC', 1 - year(${zoneless}), ${afterYear})`;
  return sql`CASE WHEN year(${zoneless}) < 1 THEN ${beforeChrist} ELSE ltrim('+', ${plain})${zone} END`;
}

export interface CopyField {
  value: Sql;
  type: ColumnType;
  /** Binary that goes straight into a uuid column, which takes bare hex digits. */
  uuid?: boolean | undefined;
}

const COPY_ESCAPES = [
  ["\\", "\\\\"],
  ["\t", "\\t"],
  ["\n", "\\n"],
  ["\r", "\\r"],
] as const;

/** One line of COPY's text format, without its line break. */
export function copyLine(fields: readonly CopyField[]): Sql {
  const texts = fields.map((field) => sql`coalesce(${copyText(field)}, ${literal("\\N")})`);
  return sql`
    concat_ws(
      chr(9),
      ${join(texts, ",\n")}
    )
  `;
}

function copyText({ value, type, uuid }: CopyField): Sql {
  if (type === "BINARY") return uuid ? sql`hex(${value})` : sql`${literal("\\\\x")} || hex(${value})`;
  if (type !== "STRING") return valueText(value, type);
  return COPY_ESCAPES.reduce(
    (text, [raw, escaped]) => sql`replace(${text}, ${literal(raw)}, ${literal(escaped)})`,
    value,
  );
}
