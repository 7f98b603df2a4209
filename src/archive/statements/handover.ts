import { join, literal, nothing, perEngine, type Sql, sql } from "../../sql/fragment.ts";
import { asText, cast } from "../../sql/functions.ts";
import type { ColumnType } from "../../sql/types.ts";
import { type Basis, crossJoined } from "./basis.ts";
import { LOG_COLUMNS, type LogColumn } from "./log.ts";

// A job refreshes a table in two tasks. The first gives one text, `name:value,…`, which is the second's parameter.
// To the planner a parameter is a constant, so Delta skips files by it, as it does not by a subquery.

/** The name of the first task's column, and of the second's parameter. */
export const HANDOVER = "survey";
const MARKER = sql`:survey`;

/** A job's SQL spells out every window that its survey could hand it. */
export const JOB_WINDOWS = [1, 2, 3];

/** What it has beside the columns of an entry. */
const EXTRAS = {
  /** The archive's rows, and how many the last run left, if its tally is off. */
  rows_found: "STRING",
  rows_left: "STRING",
  /** There is nothing to apply. Then `tally` is the archive's. */
  idle: "BOOLEAN",
  tally: "STRING",
  seals: "BOOLEAN",
  trims: "BOOLEAN",
} as const;

/** An end of one of the run's windows. */
type End = `${"from" | "to"}_${number}`;

type Field = LogColumn | keyof typeof EXTRAS | End;

const TYPES: Partial<Record<Field, ColumnType>> = { ...LOG_COLUMNS, ...EXTRAS };

const typeOf = (field: Field) => TYPES[field] ?? "STRING";

export type Handed = Partial<Record<Field, Sql>>;

/** A value that is NULL is left out. None may hold a comma. */
export function handoverText(values: Handed): Sql {
  const items = (Object.entries(values) as [Field, Sql][]).map(([name, value]) => {
    const type = typeOf(name);
    return sql`${literal(`${name}:`)} || ${type === "STRING" ? value : asText(value, type)}`;
  });
  return sql`
    concat_ws(
      ',',
      ${join(items, ",\n")}
    )
  `;
}

export function handed(field: Field, type = typeOf(field)): Sql {
  const text = perEngine({
    databricks: sql`str_to_map(${MARKER})[${literal(field)}]`,
    duckdb: sql`nullif(regexp_extract((${MARKER}), ${literal(`(^|,)${field}:([^,]*)`)}, 2), '')`,
  });
  return type === "STRING" ? text : cast(text, type);
}

export const HANDED_BASIS: Basis = {
  rules: { keeps: true, seals: true },
  has: { keeps: handed("keeps"), seals: handed("seals") },
  surveyed: {
    isIdle: handed("idle"),
    windows: (type) => JOB_WINDOWS.map((number) => [handed(`from_${number}`, type), handed(`to_${number}`, type)]),
  },
  step: nothing,
  from: (...relations) => crossJoined(relations),
  field: (column) => handed(column),
  value: handed,
};
