import type { SchemaName } from "../sql/fragment.ts";

/** `coldtier.yml`, checked, with one target applied and paths made absolute. */
export interface Config {
  /** The file that it was read from. The lock file and the bundle lie beside it. */
  path: string;
  /** The target that was applied, if the file has any. */
  target?: string | undefined;
  lakehouse: LakehouseConfig;
  lakebase?: LakebaseConfig | undefined;
  /** Table names, in lower case. */
  exclude: string[];
  /** By table name, in lower case. */
  tables: ReadonlyMap<string, TableSettings>;
}

export type LakehouseConfig = { historySchema: SchemaName; outputSchema: SchemaName } & (
  | { warehouseId: string }
  | { duckdb: string }
);

export type LakebaseConfig = { endpoint: string } | { url: string } | { pglite: string };

export interface TableSettings {
  time?: string | undefined;
  key?: string[] | undefined;
  latestBy?: string[] | undefined;
  maxRemoved?: number | undefined;
  retentionSeconds?: number | undefined;
  history?: string | undefined;
}
