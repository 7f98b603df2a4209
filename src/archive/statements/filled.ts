import { id, join, literal, type Sql, sql, verbatim } from "../../sql/fragment.ts";
import { cast, raise } from "../../sql/functions.ts";
import { wrapped } from "../../sql/query.ts";
import { valueOfType } from "../../values/match.ts";
import { conversionOf, earlierForms, retypedColumns } from "../conversions.ts";
import type { Definition } from "../definition.ts";
import { OWN } from "./subject.ts";

// The archive keeps NULL in a row from before a column was added or retyped. Whoever reads the row gives it the column's
// `fill`, or the conversion of its earlier value.

type Column = Definition["columns"][number];

const fillOf = ({ fill, type }: Column) => (typeof fill === "string" ? valueOfType(fill, type) : undefined);

const isOlderThan = ({ since }: Column) => sql`${OWN.generation} < ${literal(since)}`;

/** A column's value in an archived row, but for any conversion. */
export function filledValue(column: Column): Sql {
  const [name, fill] = [id(column.name), fillOf(column)];
  return fill ? sql`coalesce(${name}, CASE WHEN ${isOlderThan(column)} THEN ${fill} END)` : name;
}

/**
 * Of an archived row: it has a value only in an earlier form of the column. That includes a cold row of the shadow, which
 * gets NULL there if Postgres cannot tell how to convert it.
 */
export function hasOnlyEarlier(definition: Definition, column: Column): Sql {
  const tests = earlierForms(definition, column).map((earlier) => sql`${filledValue(earlier)} IS NOT NULL`);
  return sql`${id(column.name)} IS NULL AND (${join([sql`FALSE`, ...tests], " OR ")})`;
}

/** A retyped column's value in an archived row. It is NULL where it needs a conversion, and there is none. */
export function convertedValue(definition: Definition, column: Column, by = conversionOf(definition, column)?.by): Sql {
  const name = id(column.name);
  if (by === undefined) return name;
  const isConverted = sql`${hasOnlyEarlier(definition, column)} OR ${name} IS NULL AND ${isOlderThan(column)}`;
  return sql`CASE WHEN ${isConverted} THEN ${cast(sql`(${verbatim(by)})`, column.type)} ELSE ${name} END`;
}

export const convertedColumns = (definition: Definition) =>
  retypedColumns(definition).filter((column) => conversionOf(definition, column)?.by !== undefined);

/** An archive, or a version of it, with each retyped column's conversion applied. */
export function convertedRows(definition: Definition, archive: Sql): Sql {
  const converted = convertedColumns(definition);
  if (converted.length === 0) return archive;
  const values = [...definition.columns, ...definition.retired].map((column) =>
    converted.includes(column) ? sql`${convertedValue(definition, column)} AS ${id(column.name)}` : id(column.name),
  );
  return sql`
    (
      SELECT
        ${wrapped([...values, ...Object.values(OWN)])}
      FROM ${archive}
    ) AS converted
  `;
}

/** A select list of the source's columns, from archived rows. */
export function filledColumns(definition: Definition, retypedValue = convertedValue): Sql {
  const converted = convertedColumns(definition);
  const values = definition.columns.map((column) => {
    const name = id(column.name);
    if (converted.includes(column)) return sql`${retypedValue(definition, column)} AS ${name}`;
    return fillOf(column) ? sql`${filledValue(column)} AS ${name}` : name;
  });
  return wrapped(values);
}

/** An archive, or a version of it, as it is read. It lacks the retired columns. */
export function filledRows(definition: Definition, archive: Sql): Sql {
  if (!definition.columns.some(fillOf) && convertedColumns(definition).length === 0) return archive;
  return sql`
    (
      SELECT
        ${filledColumns(definition)},
        ${wrapped(Object.values(OWN))}
      FROM ${archive}
    ) AS filled
  `;
}

/** For a re-heat: each retyped column, its earlier forms, and a value that fails where it is not known. */
export function readingsOf(definition: Definition) {
  return retypedColumns(definition).map((column) => {
    const failure = `No conversion gives ${column.name} a value in these rows. Declare one under tables.${definition.table}.converted, and deploy the views. (NOT_CONVERTED)`;
    const refusing = sql`CASE WHEN ${hasOnlyEarlier(definition, column)} THEN ${cast(raise(literal(failure)), column.type)} ELSE ${id(column.name)} END`;
    return {
      name: column.name,
      earlier: earlierForms(definition, column).map(({ name }) => name),
      value: convertedColumns(definition).includes(column) ? convertedValue(definition, column) : refusing,
    };
  });
}
