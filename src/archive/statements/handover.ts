import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { asText, cast } from "../../sql/functions.ts";
import type { ColumnType } from "../../sql/types.ts";
import { type Basis, crossJoined } from "./basis.ts";
import { LOG_COLUMNS, type LogColumn } from "./log.ts";

// A job refreshes a table in two tasks. The first gives one text, `survey|name=value|…`, which is the second's parameter.
// To the planner a parameter is a constant, so Delta skips files by it, as it does not by a subquery.

/** The name of the first task's column, and of the second's parameter. */
export const HANDOVER = "survey";

/** What it has beside the columns of an entry. */
const EXTRAS = {
  /** Like `windows`, but fewer. */
  spans: "STRING",
  /** There is nothing to apply. Then `tally` is the archive's. */
  idle: "BOOLEAN",
  tally: "STRING",
  seals: "BOOLEAN",
  trims: "BOOLEAN",
} as const;

type Field = LogColumn | keyof typeof EXTRAS;

const TYPES: Record<Field, ColumnType> = { ...LOG_COLUMNS, ...EXTRAS };

export type Handed = Partial<Record<Field, Sql>>;

/** A value that is NULL is left out. */
export function handoverText(values: Handed): Sql {
  const items = Object.entries(values).map(
    ([name, value]) => sql`${literal(`${name}=`)} || ${asText(value, TYPES[name as Field])}`,
  );
  return sql`
    concat_ws(
      '|',
      ${join([literal(HANDOVER), ...items], ",\n")}
    )
  `;
}

export function handed(field: Field, type = TYPES[field]): Sql {
  const text = sql`nullif(regexp_extract(:survey, ${literal(`[|]${field}=([^|]*)`)}, 1), '')`;
  return type === "STRING" ? text : cast(text, type);
}

export const HANDED_BASIS: Basis = {
  rules: { keeps: true, seals: true },
  has: { keeps: handed("keeps"), seals: handed("seals") },
  step: nothing,
  from: (...relations) => crossJoined(relations),
  field: (column) => handed(column),
  value: handed,
};
