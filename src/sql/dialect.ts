import { ColdtierError } from "../errors.ts";
import type { ColumnType } from "./types.ts";

/** The one place per engine where names and values become SQL. */
export interface Dialect {
  name: "databricks" | "duckdb";
  identifier(name: string): string;
  string(value: string): string;
  type(type: ColumnType): string;
}

// Spark substitutes ${…} even in backticks; a job's SQL file is templated at {{…}} and cut at every semicolon.
const UNSAFE_IN_NAMES = /\$\{|\{\{|;|\p{Cc}/u;

export const isSafeName = (name: string) => name !== "" && !UNSAFE_IN_NAMES.test(name);

/** Refuses a name that no quoting makes safe. The rule is the same on every engine. */
export function checkName(name: string): string {
  if (isSafeName(name)) return name;
  throw new ColdtierError({
    code: "UNSAFE_NAME",
    kind: "usage",
    message: `The name ${JSON.stringify(name)} cannot be quoted safely in Databricks SQL.`,
    hint: "Rename it: a name may not be empty, or hold a semicolon, ${, {{ or a control character.",
  });
}

const unicodeEscape = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

export const databricks: Dialect = {
  name: "databricks",
  identifier: (name) => `\`${checkName(name).replaceAll("`", "``")}\``,
  // Quotes are never doubled: older runtimes read 'a''b' as two literals and join them.
  string: (value) =>
    `'${value
      .replace(/['\\]/g, "\\$&")
      .replace(/(?<=[${])\{/g, "\\{")
      .replace(/[;\p{Cc}]/gu, unicodeEscape)}'`,
  type: (type) => type,
};

export const DUCKDB_TYPES: Readonly<Partial<Record<ColumnType, string>>> = {
  INT: "INTEGER",
  STRING: "VARCHAR",
  BINARY: "BLOB",
  TIMESTAMP: "TIMESTAMP WITH TIME ZONE",
  TIMESTAMP_NTZ: "TIMESTAMP",
};

export const duckdb: Dialect = {
  name: "duckdb",
  identifier: (name) => `"${checkName(name).replaceAll('"', '""')}"`,
  string(value) {
    const quoted = `'${value.replaceAll("'", "''")}'`;
    return value.includes("\0") ? `(${quoted.replaceAll("\0", "' || chr(0) || '")})` : quoted;
  },
  type: (type) => DUCKDB_TYPES[type] ?? type,
};
