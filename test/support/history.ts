import type { SystemColumns } from "../../src/history/system-columns.ts";
import { id, join, literal, perEngine, qualified, type Sql, sql, typeName } from "../../src/sql/fragment.ts";
import { cast, typed } from "../../src/sql/functions.ts";
import type { ColumnType } from "../../src/sql/types.ts";
import type { Lake } from "./lake.ts";

export type Columns = Record<string, ColumnType>;
/** Values as text. BINARY is hex. */
export type Values = (string | null)[];
export type Event = [change: string, lsn: string | number, xid: number, values: Values];

export const METRICS: Columns = { time: "TIMESTAMP", device: "STRING", cpu: "DOUBLE" };

const SYSTEM: Record<SystemColumns, Columns> = {
  current: {
    _pg_change_type: "STRING",
    _pg_lsn: "BIGINT",
    _pg_xid: "INT",
    _timestamp: "TIMESTAMP_NTZ",
    _sort_by: "BIGINT",
  },
  pg: { _pg_change_type: "STRING", _pg_lsn: "BIGINT", _pg_xid: "INT", _timestamp: "TIMESTAMP_NTZ" },
  beta: { _change_type: "STRING", _lsn: "BIGINT", _xid: "INT", _timestamp: "TIMESTAMP" },
};

let flushes = 0;

/** The `_timestamp` of the next flush: 15 s after the last one, on any table. */
export function nextFlush() {
  return new Date(Date.UTC(2026, 5, 1) + 15_000 * flushes++).toISOString().replace("T", " ").slice(0, 23);
}

export type History = Awaited<ReturnType<typeof createHistory>>;

/** A history table that a test writes to as the feed would. */
export async function createHistory(
  lake: Pick<Lake, "lakehouse" | "config">,
  options: { name?: string; columns?: Columns; system?: SystemColumns; events?: Event[] } = {},
) {
  const { name = "lb__shadow_metrics_history", system = "current" } = options;
  const table = { ...lake.config.historySchema, name };
  let columns = options.columns ?? METRICS;
  let sortBy = 0;
  let firstFlush = "";

  function select(events: Event[], at = nextFlush()) {
    const rows = events.map(([change, lsn, xid, values]) => {
      const own = [change, String(lsn), String(xid), at, ...(system === "current" ? [String(sortBy++)] : [])];
      return [...own, ...values];
    });
    return selectRows({ ...SYSTEM[system], ...columns }, rows);
  }
  const replace = (events: Event[]) => {
    firstFlush = nextFlush();
    const mapping = perEngine({ databricks: sql`TBLPROPERTIES ('delta.columnMapping.mode' = 'name')`, duckdb: sql`` });
    return lake.lakehouse.query(
      sql`CREATE OR REPLACE TABLE ${qualified(table)} ${mapping} AS ${select(events, firstFlush)}`,
    );
  };

  await replace(options.events ?? []);
  return {
    table,
    /** The `_timestamp` of the table's first events. */
    firstFlush: () => firstFlush,
    /** One flush. `at` is its `_timestamp`. */
    async append(events: Event[], at?: string) {
      if (events.length > 0) await lake.lakehouse.query(sql`INSERT INTO ${qualified(table)} ${select(events, at)}`);
    },
    /** A new snapshot in the same table, as after a schema change. */
    async overwrite(events: Event[], newColumns = columns) {
      columns = newColumns;
      await replace(events);
    },
  };
}

function selectRows(columns: Columns, rows: Values[]): Sql {
  const entries = Object.entries(columns);
  const texts = (rows.length > 0 ? rows : [entries.map(() => null)]).map(
    (row) => sql`(${join(row.map((value) => (value === null ? typed(null, "STRING") : literal(value))))})`,
  );
  const names = entries.map((_, index) => id(`c${index}`));
  const values = entries.map(([name, type], index) => {
    const text = names[index];
    return sql`${type === "BINARY" ? sql`unhex(${text})` : sql`CAST(${text} AS ${typeName(type)})`} AS ${id(name)}`;
  });
  return sql`SELECT ${join(values)} FROM (VALUES ${join(texts)}) AS v(${join(names)}) WHERE ${literal(rows.length > 0)}`;
}

const printed = (columns: Columns) =>
  join(
    Object.entries(columns).map(([name, type], index) => {
      const text = type === "BINARY" ? sql`hex(${id(name)})` : cast(id(name), "STRING");
      return sql`${text} AS ${id(`c${index}`)}`;
    }),
  );

async function sortedRows({ lakehouse }: Pick<Lake, "lakehouse">, query: Sql): Promise<Values[]> {
  const rows = (await lakehouse.query(query)).map((row) => Object.values(row));
  return rows.sort((a, b) => (JSON.stringify(a) < JSON.stringify(b) ? -1 : 1));
}

/** The rows of a view or table in the output schema, as the engine prints them, sorted. */
export function rowsOf(lake: Pick<Lake, "lakehouse" | "config">, name: string, columns: Columns = METRICS) {
  return sortedRows(lake, sql`SELECT ${printed(columns)} FROM ${qualified({ ...lake.config.outputSchema, name })}`);
}

/** Expected rows as `rowsOf` would give them. */
export function asPrinted(lake: Pick<Lake, "lakehouse">, rows: Values[], columns: Columns = METRICS) {
  return sortedRows(lake, sql`SELECT ${printed(columns)} FROM (${selectRows(columns, rows)}) AS expected`);
}
