import { SYSTEM_COLUMNS } from "../history/system-columns.ts";
import type { Lakehouse } from "../lakehouse/lakehouse.ts";
import { id, join, literal, nothing, perEngine, qualified, type Sql, sql, type TableName } from "../sql/fragment.ts";
import { cast, typed } from "../sql/functions.ts";
import type { ColumnType } from "../sql/types.ts";
import type { Change, FedTable } from "./changes.ts";

export type Event = Pick<Change, "type" | "lsn" | "xid" | "values">;

const EVENTS_PER_STATEMENT = 25_000;

const DELTA_TYPES: Record<string, ColumnType> = {
  boolean: "BOOLEAN",
  smallint: "SMALLINT",
  integer: "INT",
  bigint: "BIGINT",
  real: "FLOAT",
  "double precision": "DOUBLE",
  date: "DATE",
  "timestamp without time zone": "TIMESTAMP_NTZ",
  "timestamp with time zone": "TIMESTAMP",
  uuid: "BINARY",
  bytea: "BINARY",
};

/** The type that Lakebase CDF gives a column of this Postgres type. */
function deltaType(postgres: string): ColumnType {
  const [precision, scale] = (/^numeric\((\d+),(\d+)\)$/.exec(postgres) ?? []).slice(1).map(Number);
  if (precision && scale !== undefined && precision <= 38 && scale <= precision)
    return `DECIMAL(${precision},${scale})`;
  return DELTA_TYPES[postgres.replace(/\(\d+\)/, "")] ?? "STRING";
}

/** What the feed does to a value on the way: binary for uuid, no NaN in a decimal, no spaces in jsonb. */
function converter(postgres: string): (text: string) => string | null {
  if (postgres === "uuid") return (text) => text.replaceAll("-", "");
  if (postgres === "bytea") return (text) => text.slice(2);
  if (postgres === "jsonb") return (text) => text.replace(/("[^"\\]*(?:\\.[^"\\]*)*")| /g, "$1");
  if (deltaType(postgres).startsWith("DECIMAL")) return (text) => (text === "NaN" ? null : text);
  return (text) => text;
}

/** Writes events to a history table, numbering them from `sortBy`. `replace` creates or overwrites the table. */
export async function deliver(
  lakehouse: Lakehouse,
  delivery: { history: TableName; table: FedTable; events: readonly Event[]; sortBy: number; replace: boolean },
): Promise<void> {
  const { history, table, events, sortBy, replace } = delivery;
  const converters = table.columns.map((column) => converter(column.type));
  for (let start = 0; start === 0 || start < events.length; start += EVENTS_PER_STATEMENT) {
    const rows = events.slice(start, start + EVENTS_PER_STATEMENT).map(({ type, lsn, xid, values }, offset) => {
      const converted = values.map((value, column) => (value === null ? null : converters[column]?.(value)));
      return [type, lsn, xid, String(sortBy + start + offset), ...converted];
    });
    const target =
      replace && start === 0
        ? sql`CREATE OR REPLACE TABLE ${qualified(history)} ${columnMapping(table)} AS`
        : sql`INSERT INTO ${qualified(history)}`;
    await lakehouse.query(sql`${target} ${selectEvents(table, JSON.stringify(rows))}`);
  }
}

/** Delta takes spaces and punctuation in a column's name only with column mapping. */
function columnMapping({ columns }: FedTable): Sql {
  if (columns.every(({ name }) => /^\w+$/.test(name))) return nothing;
  return perEngine({ databricks: sql`TBLPROPERTIES ('delta.columnMapping.mode' = 'name')`, duckdb: nothing });
}

/** The rows travel as one JSON literal, which both engines parse far faster than a VALUES list. */
function selectEvents({ columns }: FedTable, json: string): Sql {
  const field = (index: number, type: ColumnType, name: string) => {
    const text = perEngine({ databricks: sql`e[${literal(index)}]`, duckdb: sql`e[${literal(index + 1)}]` });
    return sql`${type === "BINARY" ? sql`unhex(${text})` : cast(text, type)} AS ${id(name)}`;
  };
  const system = SYSTEM_COLUMNS.current;
  const now = typed(new Date().toISOString().slice(0, -1), "TIMESTAMP_NTZ");
  const fields = [
    field(0, "STRING", system.change),
    field(1, "BIGINT", system.lsn),
    field(2, "INT", system.xid),
    sql`${now} AS ${id(system.timestamp)}`,
    field(3, "BIGINT", system.sortBy),
    ...columns.map((column, index) => field(index + 4, deltaType(column.type), column.name)),
  ];
  const rows = perEngine({
    databricks: sql`explode(from_json(${literal(json)}, 'array<array<string>>'))`,
    duckdb: sql`unnest(from_json(${literal(json)}, '[["VARCHAR"]]'))`,
  });
  return sql`SELECT ${join(fields)} FROM (SELECT ${rows} AS e) AS events`;
}
