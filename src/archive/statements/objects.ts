import {
  id,
  join,
  literal,
  nothing,
  perEngine,
  qualified,
  type Sql,
  sql,
  type TableName,
  typeName,
} from "../../sql/fragment.ts";
import type { Column } from "../../sql/types.ts";
import { BOOKKEEPING, type Definition } from "../definition.ts";
import { LOG_COLUMNS } from "./log.ts";

/** Delta keeps statistics, and so can skip files, on a table's first 32 columns. */
export const COLUMNS_WITH_STATISTICS = 32;

/** The tables' columns and the views' meaning are those of format 1. The log's entries carry their own format. */
const OBJECT_FORMAT = 1;

type Properties = Record<string, string>;

/** The properties by which coldtier knows an object for its own. */
export function marker(table: string, revision?: string): Properties {
  return {
    "coldtier.format": String(OBJECT_FORMAT),
    "coldtier.table": table,
    // Spark redacts a property that holds a word such as url or token, as "hourly" does. Hex digits spell none.
    "coldtier.id": Buffer.from(table).toString("hex"),
    ...(revision && { "coldtier.revision": revision }),
  };
}

/** Without an id, a redacted name is taken on trust: the object's own name says whose it is. */
export function isMarked(properties: Properties, table: string): boolean {
  const { "coldtier.id": found, "coldtier.table": name = "" } = properties;
  if (found !== undefined) return found === marker(table)["coldtier.id"];
  return name === table || ("coldtier.format" in properties && /^\*+\(redacted\)$|^\[redacted\]$/i.test(name));
}

/** Two refreshes at once must conflict. With deletion vectors, Databricks lets writers of different rows both commit. */
export const CONFLICT_PROPERTIES: Properties = {
  "delta.isolationLevel": "Serializable",
  "delta.enableDeletionVectors": "false",
};

const DELTA_PROPERTIES: Properties = { ...CONFLICT_PROPERTIES, "delta.autoOptimize.autoCompact": "true" };

const ARCHIVE_PROPERTIES: Properties = {
  ...DELTA_PROPERTIES,
  "delta.columnMapping.mode": "name",
  "delta.enableTypeWidening": "true",
};

const OWN_COLUMNS: Column[] = [
  { name: BOOKKEEPING.run, type: "BIGINT" },
  { name: BOOKKEEPING.row, type: "BIGINT" },
  { name: BOOKKEEPING.generation, type: "INT" },
  { name: BOOKKEEPING.offered, type: "BIGINT" },
  { name: BOOKKEEPING.offeredIn, type: "INT" },
];

/** The time column, else the first column of the key that Delta can cluster by. */
export function clusteringOf({ time, key, columns }: Definition): string | undefined {
  return time ?? columns.find(({ name, type }) => key?.includes(name) && type !== "BINARY" && type !== "BOOLEAN")?.name;
}

export function createArchive(archive: TableName, definition: Definition): Sql {
  const { time, key, table } = definition;
  const data: Column[] = [...definition.columns, ...definition.retired];
  const leading = [
    ...data.filter(({ name }) => name === time),
    ...data.filter(({ name }) => name !== time && key?.includes(name)),
  ];
  const columns =
    data.length + OWN_COLUMNS.length <= COLUMNS_WITH_STATISTICS
      ? [...data, ...OWN_COLUMNS]
      : [...leading, ...OWN_COLUMNS, ...data.filter((column) => !leading.includes(column))];
  return createTable(archive, columns, { table, clustering: clusteringOf(definition), properties: ARCHIVE_PROPERTIES });
}

export function createLog(log: TableName, table: string): Sql {
  const columns = Object.entries(LOG_COLUMNS).map(([name, type]) => ({ name, type }));
  return createTable(log, columns, { table, properties: DELTA_PROPERTIES });
}

function createTable(
  name: TableName,
  columns: readonly Column[],
  { table, clustering, properties }: { table: string; clustering?: string | undefined; properties: Properties },
): Sql {
  const create = sql`
    CREATE TABLE ${qualified(name)} (
      ${join(
        columns.map(({ name, type }) => sql`${id(name)} ${typeName(type)}`),
        ",\n",
      )}
    )
  `;
  return perEngine({
    databricks: sql`
      ${create}
      USING DELTA
      ${clustering ? sql`CLUSTER BY (${id(clustering)})` : nothing}
      ${propertyList({ ...marker(table), ...properties })}
    `,
    duckdb: withComment(create, sql`TABLE ${qualified(name)}`, marker(table)),
  });
}

export function createView(view: TableName, query: Sql, properties: Properties): Sql {
  return perEngine({
    databricks: sql`
      CREATE VIEW ${qualified(view)}
      ${propertyList(properties)} AS
      ${query}
    `,
    duckdb: withComment(sql`CREATE VIEW ${qualified(view)} AS ${query}`, sql`VIEW ${qualified(view)}`, properties),
  });
}

/** CREATE OR REPLACE would lose the view's grants on Databricks. */
export function alterView(view: TableName, query: Sql, properties: Properties): Sql[] {
  const name = qualified(view);
  return [
    perEngine({
      databricks: sql`
        ALTER VIEW ${name} AS
        ${query}
      `,
      duckdb: withComment(sql`CREATE OR REPLACE VIEW ${name} AS ${query}`, sql`VIEW ${name}`, properties),
    }),
    perEngine({ databricks: sql`ALTER VIEW ${name} SET ${propertyList(properties)}`, duckdb: nothing }),
  ];
}

export function setProperties(table: TableName, present: Properties, changes: Properties): Sql {
  return perEngine({
    databricks: sql`ALTER TABLE ${qualified(table)} SET ${propertyList(changes)}`,
    duckdb: sql`COMMENT ON TABLE ${qualified(table)} IS ${literal(JSON.stringify({ ...present, ...changes }))}`,
  });
}

function propertyList(properties: Properties): Sql {
  const entries = Object.entries(properties).map(([name, value]) => sql`${literal(name)} = ${literal(value)}`);
  return sql`
    TBLPROPERTIES (
      ${join(entries, ",\n")}
    )
  `;
}

/** In one transaction, so that a kill leaves no object of ours unmarked. */
function withComment(create: Sql, object: Sql, properties: Properties): Sql {
  return sql`
    BEGIN;
    ${create};
    COMMENT ON ${object} IS ${literal(JSON.stringify(properties))};
    COMMIT
  `;
}
