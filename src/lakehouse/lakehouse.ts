import type { Dialect } from "../sql/dialect.ts";
import type { SchemaName, Sql, TableName } from "../sql/fragment.ts";

/**
 * A result row, with every value as text. Drivers round large numbers and drop microseconds, so a statement casts
 * whatever must be exact to STRING itself.
 */
export type Row = Record<string, string | null>;

export interface ColumnInfo {
  name: string;
  /** A `ColumnType` where coldtier knows the type, else the engine's own name for it. */
  type: string;
}

/** One commit of a Delta table. */
export interface TableVersion {
  version: number;
  committedAt: Date;
  /** As Delta names it: `WRITE`, `MERGE`, `DELETE`, `RESTORE` and so on. */
  operation: string;
  /** The commit replaced or removed rows, rather than appending or compacting them. */
  rewrites: boolean;
  /** It is a MERGE whose conditions name one of coldtier's own columns. */
  isOurs?: boolean;
}

export interface StreamOptions {
  signal?: AbortSignal | undefined;
  /** Asks a warehouse for smaller batches, where rows are wide. */
  batchRows?: number | undefined;
}

/**
 * A SQL warehouse, or DuckDB standing in for one. Sessions are in UTC, and calls may overlap.
 *
 * A statement that fails throws a ColdtierError with one of these codes: `LAKEHOUSE_CONFLICT` (a concurrent write won),
 * `LAKEHOUSE_NOT_FOUND`, `LAKEHOUSE_DENIED`, `VERSION_GONE` (time travel no longer reaches), `LAKEHOUSE_UNREACHABLE`
 * or `LAKEHOUSE_FAILED`.
 */
export interface Lakehouse {
  readonly dialect: Dialect;
  query(statement: Sql, options?: { signal?: AbortSignal | undefined }): Promise<Row[]>;
  /**
   * A one-column STRING query without NULLs, as lines of UTF-8. The whole result is in a temporary file before the
   * first line comes, so a slow reader outlives no result link. It may fail with `STORAGE_UNREACHABLE`.
   */
  stream(statement: Sql, options?: StreamOptions): AsyncIterable<Uint8Array>;
  /** The names of a schema's tables and views; undefined if there is no such schema. */
  list(schema: SchemaName): Promise<string[] | undefined>;
  columns(table: TableName, version?: number): Promise<ColumnInfo[]>;
  /** Table properties. DuckDB has none, and keeps them as JSON in the object's comment. */
  properties(table: TableName): Promise<Record<string, string>>;
  /** The newest commits (default: 1,000), newest first; none on an engine without time travel. */
  versions(table: TableName, limit?: number): Promise<TableVersion[]>;
  close(): Promise<void>;
}

/** Called with each statement before it runs. */
export type Trace = (statement: string) => void;
