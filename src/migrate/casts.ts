import type { Retired } from "../archive/conversions.ts";
import { conversionOf, earlierForms, originalOf, retypedColumns } from "../archive/conversions.ts";
import type { Definition } from "../archive/definition.ts";
import { convertedValue, filledValue } from "../archive/statements/filled.ts";
import type { Dialect } from "../sql/dialect.ts";
import type { Sql } from "../sql/fragment.ts";
import { join, literal, perEngine, sql } from "../sql/fragment.ts";
import { cast, inUtc } from "../sql/functions.ts";
import type { ColumnType } from "../sql/types.ts";
import { decimalDigits, isInteger, isTemporal } from "../sql/types.ts";
import { valueText } from "../values/text.ts";

const UUID_PARTS = [
  [1, 8],
  [9, 4],
  [13, 4],
  [17, 4],
  [21, 12],
] as const;

/**
 * In the lakehouse: what Postgres' own cast most likely makes of a value, whatever the session's zone. Between text and
 * bytes it takes the value for a uuid. It is a guess, which counts only once it has been checked.
 */
function likelyCast(value: Sql, from: ColumnType, to: ColumnType): Sql {
  if (from === to) return value;
  if (from === "BINARY" && to === "STRING") {
    const parts = UUID_PARTS.map(
      ([start, length]) => sql`substr(hex(${value}), ${literal(start)}, ${literal(length)})`,
    );
    return sql`lower(${join(parts.flatMap((part) => [sql`'-'`, part]).slice(1), " || ")})`;
  }
  if (to === "STRING") return valueText(value, from);
  if (from === "STRING" && to === "BINARY") return sql`unhex(replace(${value}, '-', ''))`;
  if (isTemporal(from) && to === "TIMESTAMP")
    return cast(sql`${cast(cast(value, "TIMESTAMP_NTZ"), "STRING")} || 'Z'`, to);
  if (from === "TIMESTAMP") return cast(perEngine({ databricks: inUtc(value), duckdb: value }), to);
  // Spark's cast would cut the fraction off.
  if (isInteger(to) && decimalDigits(from)) return cast(sql`round(${value})`, to);
  if (isInteger(to) && (from === "FLOAT" || from === "DOUBLE"))
    return cast(perEngine({ databricks: sql`rint(${value})`, duckdb: sql`round_even(${value}, 0)` }), to);
  return cast(value, to);
}

type Retyped = Definition["columns"][number];

/** A form that has a conversion of its own stands for those before it. */
export function formsToCast(definition: Definition, column: Retyped): Retired[] {
  const forms = earlierForms(definition, column);
  const last = forms.findIndex((form) => conversionOf(definition, form)?.by !== undefined);
  return last < 0 ? forms : forms.slice(0, last + 1);
}

/** A retyped column in an archived row, if Postgres has merely cast it. */
export function castOf(definition: Definition, column: Retyped): Sql {
  const casts = formsToCast(definition, column).map((form) => {
    const value =
      conversionOf(definition, form)?.by === undefined ? filledValue(form) : convertedValue(definition, form);
    return likelyCast(value, form.type, column.type);
  });
  return sql`coalesce(${join([...casts, sql`NULL`])})`;
}

/** For an eviction, which asks only whether leased values follow from archived ones: the cast stands in for a missing conversion. */
export function withCasts(definition: Definition, dialect: Dialect): Definition {
  const conversions = retypedColumns(definition).map((column) => ({
    ...originalOf(column),
    by: conversionOf(definition, column)?.by ?? castOf(definition, column).render(dialect),
  }));
  return { ...definition, conversions: [...conversions, ...(definition.conversions ?? [])] };
}
