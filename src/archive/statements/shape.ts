import { SYSTEM_COLUMNS } from "../../history/system-columns.ts";
import { MARKER_COLUMN } from "../../marker-column.ts";
import { id, join, literal, perEngine, type Sql, sql } from "../../sql/fragment.ts";
import { tryCast, typed } from "../../sql/functions.ts";
import { step, wrapped } from "../../sql/query.ts";
import type { Column } from "../../sql/types.ts";
import type { Subject } from "./subject.ts";

// Whether history and archive have the definition's columns. None of this reads a row, or fails on a missing column.

/** A query whose one row has in `fields` the type of a row of the table, as the engine prints it. */
function fieldsOf(table: Sql, except: readonly string[]): Sql {
  const others = join(["_coldtier_", ...except].map(id));
  const row = perEngine({
    databricks: sql`struct(* EXCEPT (${others}))`,
    duckdb: sql`struct_pack(*COLUMNS(* EXCLUDE (${others})))`,
  });
  return sql`SELECT typeof(${row}) AS fields FROM (SELECT 1 AS _coldtier_) AS one LEFT JOIN (SELECT * FROM ${table} LIMIT 0) AS no_row ON TRUE`;
}

function typeOf(columns: readonly Column[]): Sql {
  const fields = (field: (name: string, value: Sql) => Sql) =>
    join(columns.map(({ name, type }) => field(name, typed(null, type))));
  return perEngine({
    databricks: sql`typeof(named_struct(${fields((name, value) => sql`${literal(name)}, ${value}`)}))`,
    duckdb: sql`typeof(struct_pack(${fields((name, value) => sql`${id(name)} := ${value}`)}))`,
  });
}

/** The one-row relation `history_shape`, with the column `history_fits`. The marker of a resnapshot does not count. */
export function historyShapeStep({ history, definition }: Subject): Sql {
  const marker = perEngine({
    databricks: literal(`,${MARKER_COLUMN}:boolean`),
    duckdb: literal(`, ${MARKER_COLUMN} BOOLEAN`),
  });
  return step(
    sql`history_shape`,
    sql`
      SELECT replace(fields, ${marker}, '') = ${typeOf(definition.columns)} AS history_fits
      FROM (${fieldsOf(history, Object.values(SYSTEM_COLUMNS[definition.system]))}) AS found
    `,
  );
}

/** The one-row relation `archive_shape`, whose `lacking` names a column that is gone or has another type, if any is. */
export function archiveShapeStep({ archive, definition }: Subject): Sql {
  const comma = perEngine({ databricks: sql`','`, duckdb: sql`', '` });
  // Both engines print a struct's type as seven characters, its fields, and one more.
  const listed = (type: Sql) => sql`${comma} || lower(substr(${type}, 8, length(${type}) - 8)) || ${comma}`;
  const wanted = [...definition.columns, ...definition.retired].map(
    (each) => sql`(${literal(each.name)}, ${typeOf([each])})`,
  );
  return step(
    sql`archive_shape`,
    sql`
      SELECT min(name) AS lacking
      FROM (
        VALUES
          ${join(wanted, ",\n")}
      ) AS wanted (name, type)
      CROSS JOIN (${fieldsOf(archive, [])}) AS found
      WHERE instr(${listed(sql`fields`)}, ${listed(sql`type`)}) = 0
    `,
  );
}

/** The relation `feed`: the history under the definition's columns and types, whatever an overwrite has made of them. */
export function feedStep({ history, definition }: Subject): Sql {
  const system = Object.values(SYSTEM_COLUMNS[definition.system]).map(id);
  const own = definition.columns.map(({ name, type }) => sql`${tryCast(id(name), type)} AS ${id(name)}`);
  const blanks = [...system, ...definition.columns.map(({ name }) => id(name))].map((name) => sql`NULL AS ${name}`);
  return step(
    sql`feed`,
    sql`
      SELECT
        ${wrapped(system)},
        ${wrapped(own)}
      FROM ${history}
      NATURAL LEFT JOIN (
        SELECT ${wrapped(blanks)}
        LIMIT 0
      ) AS blank
    `,
    sql`-- The join adds no row. It lets the view compile after the history has lost a column.`,
  );
}
