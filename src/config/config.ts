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
  /** For the settings that a table leaves out. `settingsOf` applies them. */
  defaults?:
    | Pick<TableSettings, "maxRemoved" | "retentionSeconds" | "gate" | "mirror" | "prune" | "expireAfter">
    | undefined;
  workspace?: WorkspaceConfig | undefined;
  /** When the refresh job runs. Hourly if absent. */
  schedule?: Schedule | undefined;
  /** The maintenance job, if there is to be one. */
  maintain?: Maintenance | undefined;
  /** `maintain: false`: the user schedules the passes. */
  maintainsItself?: boolean | undefined;
  jobs?: JobsConfig | undefined;
  /** A user's e-mail address, or a service principal's application id. */
  runAs?: string | undefined;
}

export type LakehouseConfig = { historySchema: SchemaName; outputSchema: SchemaName } & (
  | { warehouseId: string; cloudFetch?: boolean | undefined }
  | { duckdb: string }
);

export type LakebaseConfig = EndpointConfig | { url: string } | { pglite: string };

export interface EndpointConfig {
  /** `projects/P/branches/B/endpoints/E` */
  endpoint: string;
  database?: string | undefined;
}

export interface TableSettings {
  time?: string | undefined;
  key?: string[] | undefined;
  latestBy?: string[] | undefined;
  maxRemoved?: number | undefined;
  retentionSeconds?: number | undefined;
  /** On unless it is false. */
  gate?: boolean | undefined;
  /** On unless it is false. */
  mirror?: boolean | undefined;
  prune?: boolean | undefined;
  /** `7y`, `18mo`, `90d` or `never`. */
  expireAfter?: string | undefined;
  history?: string | undefined;
  /** New column names by old. */
  renamed?: Record<string, string> | undefined;
  /** By retyped column: an expression in the lakehouse's SQL for its value in older rows. */
  converted?: Record<string, string> | undefined;
  /** Gives the table a refresh job of its own. */
  schedule?: Schedule | undefined;
}

export interface WorkspaceConfig {
  /** An origin: `https://name.cloud.databricks.com`. */
  host?: string | undefined;
  workspaceId?: string | undefined;
  profile?: string | undefined;
}

export interface Schedule {
  /** A Quartz expression. `every` has been turned into one. */
  cron: string;
  timezone: string;
  paused: boolean;
  /** A change to a history starts the job, and `cron` only says how often at most. */
  onUpdate?: boolean | undefined;
}

export interface Maintenance extends Schedule {
  maxLagSeconds?: number | undefined;
}

export interface JobsConfig {
  name?: string | undefined;
  folder?: string | undefined;
  timeoutSeconds?: number | undefined;
  retries?: number | undefined;
  notify?: string[] | undefined;
  tags?: Record<string, string> | undefined;
  permissions?: { [level in "view" | "run" | "manage"]?: string[] | undefined } | undefined;
  evict?: Schedule | undefined;
  /** The path of a Node binary for the maintenance job. */
  node?: string | undefined;
}

/**
 * A table's own settings over the defaults, and those over LakeTS' retention policy. Only a ChronoTable has chunks, and
 * so a default retention.
 */
export function settingsOf(
  { tables, defaults }: Pick<Config, "tables" | "defaults">,
  { table, kind, policySeconds }: { table: string; kind: string; policySeconds?: number | undefined },
): TableSettings {
  const inherited = kind === "chronotable" ? defaults : { maxRemoved: defaults?.maxRemoved, mirror: defaults?.mirror };
  const settings = { ...inherited, ...tables.get(table) };
  return { ...settings, retentionSeconds: settings.retentionSeconds ?? policySeconds };
}

export const wantsGate = (config: Config, table: { table: string; kind: string }) =>
  table.kind === "chronotable" && settingsOf(config, table).gate !== false;

export const wantsMirror = (config: Config, table: { table: string; kind: string }) =>
  settingsOf(config, table).mirror !== false;
