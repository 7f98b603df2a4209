import { BOOKKEEPING } from "../archive/definition.ts";
import { id, join, literal, perEngine, type Sql, sql, word } from "../sql/fragment.ts";
import { cast, typed } from "../sql/functions.ts";
import type { ColumnType } from "../sql/types.ts";
import { lakehouseRowText } from "../values/checksum.ts";
import { copyLine, valueText } from "../values/text.ts";
import { lakehouseTotals } from "../values/totals.ts";
import type { Filter, Pairing } from "./functions.ts";

/** Stands for a NUL in a table of text, so that Postgres can say which row had one. */
export const NUL_MARKER = "<NUL\uffff>";

export const TEXT_BYTES = sql`${cast(sql`sum(length(line))`, "STRING")} AS text_bytes`;

export function condition(filter: Filter): Sql {
  if ("any" in filter) return filter.any.length > 0 ? group(filter.any, " OR ") : literal(false);
  if ("all" in filter) return group(filter.all, " AND ");
  const values = join(
    filter.values.map((value) =>
      filter.type === "BINARY" ? sql`unhex(${literal(value)})` : typed(value, filter.type),
    ),
  );
  const test = { ">=": sql`>= ${values}`, "<": sql`< ${values}`, in: sql`IN (${values})` }[filter.test];
  return sql`${id(filter.column)} ${test}`;
}

function group(filters: readonly Filter[], operator: " OR " | " AND "): Sql {
  const joined = join(filters.map(condition), operator);
  return filters.length > 1 ? sql`(${joined})` : joined;
}

/** The first and the last time within a filter. */
export function extentQuery(archive: Sql, source: Pairing, filter: Filter): Sql {
  const { name, type } = source.time.origin;
  return sql`
    SELECT ${valueText(sql`min(${id(name)})`, type)} AS first_at, ${valueText(sql`max(${id(name)})`, type)} AS last_at
    FROM ${archive}
    WHERE ${condition(filter)}
  `;
}

/** JSON as a re-heat's checksum takes it, on both sides: see sql/lakebase/arrival.sql. */
export const looseJson = (text: Sql) => sql`replace(replace(${text}, ', ', ','), ': ', ':')`;

/** Each filter's rows, checksum, size and probes, under its index. One that selects nothing gives no row. */
export function surveyQuery(archive: Sql, source: Pairing, filters: readonly Filter[]): Sql {
  const cases = filters.map((filter, index) => sql`WHEN ${condition(filter)} THEN ${literal(index)}`);
  const probes = source.probes.map(({ column }, place) => [`probe_${place}`, sql`${id(column)} IS NOT NULL`] as const);
  const carried = source.carried.map((column) =>
    column.jsonb ? { ...column, value: looseJson(id(column.name)) } : column,
  );
  const chunk = sql`
    CASE
      ${join(cases, "\n")}
    END
  `;
  return lakehouseTotals({
    line: lakehouseRowText(carried),
    from: sql`${archive} WHERE ${join(filters.map(condition), "\nOR ")}`,
    by: { chunk },
    kept: Object.fromEntries(probes),
    also: [TEXT_BYTES, ...probes.map(([name]) => sql`count_if(${word(name)}) AS ${word(name)}`)],
  });
}

/** A value on its way into a table of text. */
export function withoutNul(value: Sql, type: ColumnType): Sql {
  return type === "STRING" ? sql`replace(${value}, chr(0), ${literal(NUL_MARKER)})` : value;
}

/** Rows in the order of time are quicker to index and to query. Spark sorts each task's, which needs no shuffle. */
const SORTED_BY = perEngine({ databricks: sql`SORT BY`, duckdb: sql`ORDER BY` });

/** The rows that meet `where`, as COPY lines: for the staging table itself, or for a table of text. */
export function exportQuery(archive: Sql, source: Pairing, where: Sql, { asText }: { asText: boolean }): Sql {
  const fields = asText
    ? [
        { value: id(BOOKKEEPING.generation), type: "BIGINT" as const },
        ...source.carried.map(({ name, type }) => ({ value: withoutNul(id(name), type), type })),
      ]
    : source.carried.map(({ name, type, uuid }) => ({ value: id(name), type, uuid }));
  return sql`
    SELECT
      ${copyLine(fields)} AS line
    FROM ${archive}
    WHERE ${where}
    ${SORTED_BY} ${id(source.time.origin.name)}
  `;
}
