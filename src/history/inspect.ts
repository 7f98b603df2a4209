import type { ErrorCode } from "../error-codes.ts";
import { ColdtierError } from "../errors.ts";
import type { Lakehouse } from "../lakehouse/lakehouse.ts";
import { MARKER_COLUMN } from "../marker-column.ts";
import { checkName } from "../sql/dialect.ts";
import { displayName, sql } from "../sql/fragment.ts";
import { asText, cast } from "../sql/functions.ts";
import { relationOf, type TableAt } from "../sql/query.ts";
import { type Column, isColumnType } from "../sql/types.ts";
import { sameName } from "../text.ts";
import { isSystemColumn, recogniseSystemColumns, type SystemColumns } from "./system-columns.ts";

/** Postgres allows a table no more. */
const MAX_COLUMNS = 1600;

export interface HistoryShape {
  system: SystemColumns;
  timestampType: "TIMESTAMP" | "TIMESTAMP_NTZ";
  /** The source's columns, in its order. */
  columns: Column[];
}

export async function readShape(lakehouse: Lakehouse, source: TableAt): Promise<HistoryShape> {
  const found = await lakehouse.columns(source.table, source.version);
  const refuse = (code: ErrorCode, cause: string, hint: string) =>
    new ColdtierError({ code, kind: "usage", message: `${displayName(source.table)} ${cause}.`, hint });
  const orExclude = "or add the table to `exclude`.";

  const system = recogniseSystemColumns(found.map(({ name }) => name));
  const timestampType = found.find(({ name }) => sameName(name, "_timestamp"))?.type;
  if (!system || (timestampType !== "TIMESTAMP" && timestampType !== "TIMESTAMP_NTZ")) {
    const cause =
      "lacks the change feed's columns (_pg_change_type, _pg_lsn, _pg_xid and _timestamp, or their Beta names)";
    throw refuse("NOT_A_HISTORY", cause, `Name the feed's table in \`history:\`, ${orExclude}`);
  }

  const columns = found
    .filter(({ name }) => !isSystemColumn(system, name) && name !== MARKER_COLUMN)
    .map(({ name, type }) => {
      if (/^_coldtier_/i.test(checkName(name))) {
        const cause = `has a column ${name}, and the archive reserves names that begin with _coldtier_`;
        throw refuse("UNSAFE_NAME", cause, `Rename the column in Postgres, ${orExclude}`);
      }
      if (isColumnType(type)) return { name, type };
      const cause = `has a column ${name} of type ${type}, which the change feed is not known to write`;
      throw refuse("UNSUPPORTED_TYPE", cause, `Change the column's type in Postgres, ${orExclude}`);
    });
  if (columns.length === 0 || columns.length > MAX_COLUMNS) {
    const cause = `has ${columns.length} data columns, and coldtier takes 1 to ${MAX_COLUMNS}`;
    throw refuse("NOT_A_HISTORY", cause, `Name the feed's table in \`history:\`, ${orExclude}`);
  }
  return { system, timestampType, columns };
}

/** When a history's first and last events arrived, as text that sorts. */
export interface Arrivals {
  first: string;
  last: string;
}

/** Undefined for an empty history. */
export async function readSpan(
  lakehouse: Lakehouse,
  source: TableAt,
  type: HistoryShape["timestampType"] = "TIMESTAMP_NTZ",
): Promise<Arrivals | undefined> {
  const [row] = await lakehouse.query(sql`
    SELECT
      ${asText(cast(sql`min(_timestamp)`, type), type)} AS first_at,
      ${asText(cast(sql`max(_timestamp)`, type), type)} AS last_at
    FROM ${relationOf(source)}
  `);
  return row?.first_at && row.last_at ? { first: row.first_at, last: row.last_at } : undefined;
}
