import { id, literal, type Sql, sql } from "../../sql/fragment.ts";
import { wrapped } from "../../sql/query.ts";
import { valueOfType } from "../../values/match.ts";
import type { Definition } from "../definition.ts";
import { OWN } from "./subject.ts";

// The archive keeps NULL in a row from before a column was added. Whoever reads the row gives it the column's `fill`.

type Column = Definition["columns"][number];

const fillOf = ({ fill, type }: Column) => (typeof fill === "string" ? valueOfType(fill, type) : undefined);

/** A column's value in an archived row. */
export function filledValue(column: Column): Sql {
  const [name, fill] = [id(column.name), fillOf(column)];
  return fill ? sql`CASE WHEN ${OWN.generation} < ${literal(column.since)} THEN ${fill} ELSE ${name} END` : name;
}

/** A select list of the source's columns, from rows that have their generation. */
export const filledColumns = ({ columns }: Definition) =>
  wrapped(
    columns.map((column) => (fillOf(column) ? sql`${filledValue(column)} AS ${id(column.name)}` : id(column.name))),
  );

/** An archive, or a version of it, as it is read. It lacks the retired columns. */
export function filledRows(definition: Definition, archive: Sql): Sql {
  if (!definition.columns.some(fillOf)) return archive;
  return sql`
    (
      SELECT
        ${filledColumns(definition)},
        ${wrapped(Object.values(OWN))}
      FROM ${archive}
    ) AS filled
  `;
}
