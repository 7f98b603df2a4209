import type { Config, WorkspaceConfig } from "./config/config.ts";
import { loadConfig } from "./config/load.ts";
import { awaitWarehouse } from "./databricks/warehouses.ts";
import { openWorkspace, type Workspace } from "./databricks/workspace.ts";
import { ColdtierError, hasCode } from "./errors.ts";
import { openEndpoint } from "./lakebase/endpoint.ts";
import type { Lakebase } from "./lakebase/lakebase.ts";
import { openPglite } from "./lakebase/pglite.ts";
import { openPostgres } from "./lakebase/postgres.ts";
import { openDuckDb } from "./lakehouse/duckdb.ts";
import type { Lakehouse } from "./lakehouse/lakehouse.ts";
import { openWarehouse } from "./lakehouse/warehouse.ts";
import type { Notice, Project } from "./project.ts";
import { rememberSecret } from "./secrets.ts";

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
export function withProject<T>(options: OpenOptions, work: (project: Project) => Promise<T>): Promise<T> {
  return withProjectIn(undefined, options, work);
}

/** The same, in a workspace that may be signed in to already. */
export async function withProjectIn<T>(
  signedIn: Workspace | undefined,
  options: OpenOptions,
  work: (project: Project) => Promise<T>,
): Promise<T> {
  const config = typeof options.config === "object" ? options.config : loadConfig(options.config, options.target);
  let workspace = signedIn;
  let lakehouse: Promise<Lakehouse> | undefined;
  let lakebase: Promise<Lakebase> | undefined;
  const refusal = new AbortController();
  const project: Project = {
    config,
    opened: { config: typeof options.config === "string" ? options.config : undefined, profile: options.profile },
    signal: AbortSignal.any([refusal.signal, ...(options.signal ? [options.signal] : [])]),
    notify: options.onNotice ?? (() => {}),
    lakehouse() {
      lakehouse ??= openLakehouse(project);
      return lakehouse;
    },
    lakebase() {
      lakebase ??= openLakebase(project).then((opened) => stoppingAtPooler(opened, refusal));
      return lakebase;
    },
    async workspace() {
      workspace ??= workspaceFor(options, config.workspace);
      return workspace;
    },
  };
  try {
    return await work(project).finally(() => refusal.signal.throwIfAborted());
  } finally {
    await Promise.allSettled([lakehouse, lakebase].map(async (engine) => (await engine)?.close()));
  }
}

/** Many steps go on without a Postgres that does not answer. A pooler is a mistake that stays, so it ends all work. */
function stoppingAtPooler(lakebase: Lakebase, refusal: AbortController): Lakebase {
  return {
    ...lakebase,
    withConnection: (work) =>
      lakebase.withConnection(work).catch((error) => {
        if (hasCode(error, "LAKEBASE_POOLED")) refusal.abort(error);
        throw error;
      }),
  };
}

/** The workspace that the flags, the environment and, if there is one, the configuration name. */
export function workspaceFor({ profile, signal, onNotice }: OpenOptions, configured?: WorkspaceConfig): Workspace {
  return openWorkspace({
    ...configured,
    profile: profile ?? configured?.profile,
    signal,
    trace: (text) => onNotice?.({ kind: "statement", engine: "workspace", text }),
    warn: (message) => onNotice?.({ kind: "warning", message }),
  });
}

async function openLakehouse({ config: { lakehouse }, workspace, notify, signal }: Project): Promise<Lakehouse> {
  const trace = (text: string) => notify({ kind: "statement", engine: "lakehouse", text });
  if ("duckdb" in lakehouse) return openDuckDb(lakehouse.duckdb, trace);
  const onWait = (message: string) => notify({ kind: "step", message });
  await awaitWarehouse(await workspace(), lakehouse.warehouseId, { signal, onWait });
  return openWarehouse(await workspace(), lakehouse.warehouseId, { cloudFetch: lakehouse.cloudFetch, signal, trace });
}

async function openLakebase({ config: { lakebase, path }, workspace, notify, signal }: Project): Promise<Lakebase> {
  const trace = (text: string) => notify({ kind: "statement", engine: "lakebase", text });
  rememberSecret(process.env.PGPASSWORD ?? "");
  if (lakebase && "pglite" in lakebase) return openPglite(lakebase.pglite, trace);
  if (lakebase && "url" in lakebase) return openPostgres(async () => ({ connectionString: lakebase.url }), { trace });
  if (lakebase) return openEndpoint(await workspace(), lakebase, { trace, signal });
  throw new ColdtierError({
    code: "LAKEBASE_NOT_CONFIGURED",
    kind: "usage",
    message: `This needs Postgres, and ${path} has no \`lakebase\` section.`,
    hint: "Add `lakebase:` with `endpoint: projects/P/branches/B/endpoints/E`, or with `url: postgres://user@host/db`.",
  });
}
