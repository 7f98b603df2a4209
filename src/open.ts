import type { Config } from "./config/config.ts";
import { loadConfig } from "./config/load.ts";
import { ColdtierError } from "./errors.ts";
import type { Lakebase } from "./lakebase/lakebase.ts";
import { openPglite } from "./lakebase/pglite.ts";
import { openPostgres } from "./lakebase/postgres.ts";
import { openDuckDb } from "./lakehouse/duckdb.ts";
import type { Lakehouse } from "./lakehouse/lakehouse.ts";
import { openWarehouse } from "./lakehouse/warehouse.ts";
import type { Notice, Project } from "./project.ts";

export interface OpenOptions {
  /** The path of the configuration file (default: `coldtier.yml`), or a configuration already loaded. */
  config?: string | Config | undefined;
  target?: string | undefined;
  /** A profile in `~/.databrickscfg`. */
  profile?: string | undefined;
  signal?: AbortSignal | undefined;
  onNotice?: ((notice: Notice) => void) | undefined;
}

/** Runs `work` on a project, and closes whatever it opened. */
export async function withProject<T>(options: OpenOptions, work: (project: Project) => Promise<T>): Promise<T> {
  const config = typeof options.config === "object" ? options.config : loadConfig(options.config, options.target);
  const notify = options.onNotice ?? (() => {});
  let lakehouse: Promise<Lakehouse> | undefined;
  let lakebase: Promise<Lakebase> | undefined;
  try {
    return await work({
      config,
      signal: options.signal,
      notify,
      lakehouse() {
        lakehouse ??= openLakehouse(config, (text) => notify({ kind: "statement", engine: "lakehouse", text }));
        return lakehouse;
      },
      lakebase() {
        lakebase ??= openLakebase(config, (text) => notify({ kind: "statement", engine: "lakebase", text }));
        return lakebase;
      },
    });
  } finally {
    await Promise.allSettled([lakehouse, lakebase].map(async (engine) => (await engine)?.close()));
  }
}

async function openLakehouse({ lakehouse }: Config, trace: (text: string) => void): Promise<Lakehouse> {
  if ("duckdb" in lakehouse) return openDuckDb(lakehouse.duckdb, trace);
  const access = { host: process.env.DATABRICKS_HOST ?? "", token: async () => process.env.DATABRICKS_TOKEN ?? "" };
  return openWarehouse(access, lakehouse.warehouseId, trace);
}

async function openLakebase({ lakebase, path }: Config, trace: (text: string) => void): Promise<Lakebase> {
  if (lakebase && "pglite" in lakebase) return openPglite(lakebase.pglite, trace);
  if (lakebase && "url" in lakebase) return openPostgres(async () => ({ connectionString: lakebase.url }), trace);
  throw new ColdtierError({
    code: "LAKEBASE_NOT_CONFIGURED",
    kind: "usage",
    message: `This needs Postgres, and ${path} has no \`lakebase\` section.`,
    hint: "Add `lakebase:` with `endpoint: projects/P/branches/B/endpoints/E`, or with `url: postgres://user@host/db`.",
  });
}
