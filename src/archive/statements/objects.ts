import {
  id,
  join,
  nothing,
  perEngine,
  qualified,
  type Sql,
  sql,
  type TableName,
  typeName,
} from "../../sql/fragment.ts";
import type { Column } from "../../sql/types.ts";
import { BOOKKEEPING, type Definition, FORMAT } from "../definition.ts";
import { commentClause, ITSELF, type Labels, type Properties, propertyList, withLabels } from "./labels.ts";
import { LEDGER_COLUMNS } from "./ledger.ts";
import { LOG_COLUMNS } from "./log.ts";

/** Delta keeps statistics, and so can skip files, on a table's first 32 columns. */
export const COLUMNS_WITH_STATISTICS = 32;

/** The properties by which coldtier knows an object for its own. */
export function marker(table: string): Properties {
  return {
    "coldtier.format": String(FORMAT),
    "coldtier.table": table,
    // Spark redacts a property that holds a word such as url or token, as "hourly" does. Hex digits spell none.
    "coldtier.id": Buffer.from(table).toString("hex"),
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

const LOG_PROPERTIES: Properties = { ...CONFLICT_PROPERTIES, "delta.autoOptimize.autoCompact": "true" };

// Databricks compacts after every MERGE by itself. Asked to, open-source Delta would rewrite all of a clustered table.
const ARCHIVE_PROPERTIES: Properties = {
  ...CONFLICT_PROPERTIES,
  "delta.columnMapping.mode": "name",
  "delta.enableTypeWidening": "true",
};

const OWN_COLUMNS: Column[] = [
  { name: BOOKKEEPING.run, type: "BIGINT" },
  { name: BOOKKEEPING.row, type: "BIGINT" },
  { name: BOOKKEEPING.generation, type: "INT" },
  { name: BOOKKEEPING.mark, type: "BIGINT" },
  { name: BOOKKEEPING.held, type: "BOOLEAN" },
];

/** The time column, else the first column of the key that Delta can cluster by. */
export function clusteringOf({ time, key, columns }: Definition): string | undefined {
  return time ?? columns.find(({ name, type }) => key?.includes(name) && type !== "BINARY" && type !== "BOOLEAN")?.name;
}

export function createArchive(archive: TableName, definition: Definition, labels: Labels): Sql {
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
  return createTable(archive, columns, {
    table,
    labels,
    clustering: clusteringOf(definition),
    settings: ARCHIVE_PROPERTIES,
  });
}

/** The refresh log or the ledger. */
export function createBook(role: "log" | "ledger", name: TableName, table: string, labels: Labels): Sql {
  const columns = Object.entries(role === "log" ? LOG_COLUMNS : LEDGER_COLUMNS).map(([name, type]) => ({ name, type }));
  return createTable(name, columns, { table, labels, settings: LOG_PROPERTIES });
}

function createTable(
  name: TableName,
  columns: readonly Column[],
  options: { table: string; labels: Labels; clustering?: string | undefined; settings: Properties },
): Sql {
  const { table, clustering, settings } = options;
  const labels = { ...options.labels, properties: { ...marker(table), ...options.labels.properties } };
  const create = (clause: (column: string) => Sql) => sql`
    CREATE TABLE ${qualified(name)} (
      ${join(
        columns.map(({ name, type }) => sql`${id(name)} ${typeName(type)}${clause(name)}`),
        ",\n",
      )}
    )
  `;
  return perEngine({
    databricks: sql`
      ${create((column) => commentClause(labels.comments, column))}
      USING DELTA${commentClause(labels.comments, ITSELF)}
      ${clustering ? sql`CLUSTER BY (${id(clustering)})` : nothing}
      ${propertyList({ ...labels.properties, ...settings })}
    `,
    duckdb: withLabels(
      create(() => nothing),
      "TABLE",
      name,
      labels,
    ),
  });
}

/** With `replaces`, it is for an engine without grants alone: on Databricks the view would lose them. */
export function createView(
  view: TableName,
  { columns, query }: { columns: readonly string[]; query: Sql },
  labels: Labels,
  { replaces = false } = {},
): Sql {
  const create = sql`CREATE ${replaces ? sql`OR REPLACE ` : nothing}VIEW ${qualified(view)}`;
  return perEngine({
    databricks: sql`
      ${create} (
        ${join(
          columns.map((name) => sql`${id(name)}${commentClause(labels.comments, name)}`),
          ",\n",
        )}
      )${commentClause(labels.comments, ITSELF)}
      ${propertyList(labels.properties)} AS
      ${query}
    `,
    duckdb: withLabels(sql`${create} AS ${query}`, "VIEW", view, labels),
  });
}

/** It keeps the view's grants and its `present` properties, and drops its columns' comments. */
export function alterView(view: TableName, query: Sql, present: Properties): Sql {
  const name = qualified(view);
  const labels = { comments: new Map(), properties: present };
  return perEngine({
    databricks: sql`
      ALTER VIEW ${name} AS
      ${query}
    `,
    duckdb: withLabels(sql`CREATE OR REPLACE VIEW ${name} AS ${query}`, "VIEW", view, labels),
  });
}
