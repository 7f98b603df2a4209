import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, relative, resolve } from "node:path";
import { command } from "../command.ts";
import type { Config, LakebaseConfig } from "../config/config.ts";
import { CONFIG_FILE, parseConfig } from "../config/load.ts";
import { withoutPassword } from "../config/url.ts";
import { parseEndpoint, parseSchemaName, parseWarehouseId, postgresUrl } from "../config/values.ts";
import type { Workspace } from "../databricks/workspace.ts";
import type { ErrorCode } from "../error-codes.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { groupHistories } from "../history/discover.ts";
import { deployOnceFed, startTheFeed } from "../history/feed-advice.ts";
import { DEFAULT_DATABASE } from "../lakebase/endpoint.ts";
import { type OpenOptions, withProject, workspaceFor } from "../open.ts";
import type { Project } from "../project.ts";
import { perEngine, type SchemaName, sql } from "../sql/fragment.ts";
import { writing } from "../writing.ts";
import { configText, schemaText } from "./config-text.ts";
import { type Ask, choose, endpointChoices, feedDestination, warehouseChoices } from "./discover.ts";
import { type FoundTable, surveyLakebase } from "./survey.ts";

export interface InitOptions extends Omit<OpenOptions, "config" | "target"> {
  /** The file to write. */
  path?: string | undefined;
  /** A warehouse's id, HTTP path or name. */
  warehouse?: string | undefined;
  duckdb?: string | undefined;
  historySchema?: string | undefined;
  outputSchema?: string | undefined;
  endpoint?: string | undefined;
  database?: string | undefined;
  url?: string | undefined;
  /** Replace the file if it exists. */
  force?: boolean | undefined;
  dryRun?: boolean | undefined;
  /** Settles a choice that the options leave open. Without it, such a choice is an error. */
  ask?: Ask | undefined;
}

export interface InitResult {
  path: string;
  dryRun: boolean;
  text: string;
  tables: FoundTable[];
  next: string[];
}

const usage = (code: ErrorCode, message: string, hint: string) =>
  new ColdtierError({ code, kind: "usage", message, hint });

/** Looks at the workspace and at Lakebase, and writes a `coldtier.yml` for what it finds. */
export async function init(options: InitOptions = {}): Promise<InitResult> {
  const path = resolve(options.path ?? CONFIG_FILE);
  const { dryRun = false, profile, signal, onNotice } = options;
  if (existsSync(path) && !options.force && !dryRun) {
    throw usage("CONFIG_EXISTS", `${path} exists already.`, "Pass --dry-run to compare, or --force to replace it.");
  }
  const given = parseFlags(options);
  const workspace = options.duckdb && !given.endpoint ? undefined : workspaceFor({ profile, signal, onNotice });
  const engine = options.duckdb
    ? { duckdb: resolve(options.duckdb) }
    : { warehouseId: await findWarehouse(workspace, options) };
  const lakebase = await findLakebase(workspace, { ...options, endpoint: given.endpoint });

  // The schemas are what remains to be found; the connections do not depend on them.
  const unknown = { catalog: "", schema: "" };
  const isUnborn = engine.duckdb !== undefined && !existsSync(engine.duckdb);
  const lakehouse = { ...(isUnborn ? { duckdb: ":memory:" } : engine), historySchema: unknown, outputSchema: unknown };
  const config: Config = { path, lakehouse, lakebase, exclude: [], tables: new Map() };
  return withProject({ config, profile, signal, onNotice }, async (project) => {
    const survey = lakebase && (await (await project.lakebase()).withConnection(surveyLakebase));
    const historySchema = given.historySchema ?? (await findHistorySchema(project, options.ask));
    const outputSchema = given.outputSchema ?? { catalog: historySchema.catalog, schema: "coldtier" };
    const histories = [...groupHistories((await (await project.lakehouse()).list(historySchema)) ?? [], config).keys()];
    const tables = survey?.tables.length ? survey.tables : histories.map((table) => ({ table, synced: true }));

    const written = {
      workspace: workspace && { host: workspace.host, profile },
      lakehouse: {
        ...("duckdb" in engine ? { duckdb: relative(dirname(path), String(engine.duckdb)) } : engine),
        historySchema,
        outputSchema,
      },
      lakebase: lakebase && "url" in lakebase ? { url: urlToWrite(lakebase.url, project) } : lakebase,
    };
    const text = configText(written, tables);
    parseConfig(text, path);
    if (!dryRun) {
      writing(path, () => {
        mkdirSync(dirname(path), { recursive: true });
        writeFileSync(path, text);
      });
    }
    // The file has no targets, and holds the profile.
    const place = { config: {}, opened: { config: options.path } };
    const isFed = histories.length > 0;
    const deploy = command(place, "deploy-views", undefined);
    let last = isFed ? `Run \`${deploy}\`.` : `Once the feed has written a history, run \`${deploy}\`.`;
    // It is Postgres that shows what there is to wait for.
    if (lakebase && !(isFed && tables.every(({ synced }) => synced)))
      last = `Run \`${deployOnceFed(place, undefined)}\`.`;
    const next = [
      ...tables.filter((each) => !each.synced).map(({ table }) => `Run \`${command(place, "sync enable", table)}\`.`),
      ...(isFed || survey?.hasFeed ? [] : [startTheFeed(written)]),
      last,
    ];
    return { path, dryRun, text, tables, next };
  });
}

function parseFlags(options: InitOptions) {
  const parse = <T>(flag: string, text: string | undefined, parser: (text: string) => T | undefined, form: string) => {
    const value = text === undefined ? undefined : parser(text.trim());
    if (text !== undefined && value === undefined) throw usage("BAD_FLAG", `${flag} is not valid.`, `Write ${form}.`);
    return value;
  };
  parse("--url", options.url, (text) => postgresUrl.safeParse(text).data, "postgres://user@host/database");
  return {
    historySchema: parse("--history-schema", options.historySchema, parseSchemaName, "catalog.schema"),
    outputSchema: parse("--output-schema", options.outputSchema, parseSchemaName, "catalog.schema"),
    endpoint: parse("--endpoint", options.endpoint, parseEndpoint, "projects/P/branches/B/endpoints/E"),
  };
}

async function findWarehouse(workspace: Workspace | undefined, { warehouse, ask }: InitOptions): Promise<string> {
  const wanted = warehouse ?? workspace?.defaultWarehouseId;
  const choices = workspace ? await warehouseChoices(workspace, wanted) : [];
  const id = (await choose("SQL warehouse", "--warehouse", choices, ask)) ?? parseWarehouseId(wanted ?? "");
  if (id) return id;
  const message = `Found no SQL warehouse${wanted ? ` called ${wanted}` : ""}.`;
  throw usage(
    "NO_WAREHOUSE",
    message,
    "Pass --warehouse with the id of one that you may use, or --duckdb with a file.",
  );
}

async function findLakebase(
  workspace: Workspace | undefined,
  options: InitOptions,
): Promise<LakebaseConfig | undefined> {
  if (options.url) return { url: options.url.trim() };
  const choices = workspace && !options.endpoint ? await endpointChoices(workspace) : [];
  const endpoint = options.endpoint ?? (await choose("Lakebase endpoint", "--endpoint", choices, options.ask));
  if (endpoint) return { endpoint, database: options.database };
  const message =
    "Found no Lakebase, so time columns, keys and retention are left out. Pass --endpoint or --url for them.";
  options.onNotice?.({ kind: "warning", message });
  return undefined;
}

/** The feed's destination, else the schema that has shadows' histories, else a name for the feed to come. */
async function findHistorySchema(project: Project, ask: Ask | undefined): Promise<SchemaName> {
  const { lakebase } = project.config;
  if (lakebase && "endpoint" in lakebase) {
    const fed = await feedDestination(
      await project.workspace(),
      lakebase.endpoint,
      lakebase.database ?? DEFAULT_DATABASE,
    );
    if (fed) return fed;
  }
  const lakehouse = await project.lakehouse();
  const tables = perEngine({
    databricks: sql`system.information_schema.tables`,
    duckdb: sql`information_schema.tables`,
  });
  const schemas = await lakehouse
    .query(sql`
      SELECT DISTINCT table_catalog, table_schema FROM ${tables}
      WHERE substr(lower(table_name), 1, 11) = 'lb__shadow_' ORDER BY 1, 2
    `)
    .catch((error) => (hasCode(error, "LAKEHOUSE_UNREACHABLE") ? Promise.reject(error) : []));
  const names = schemas.map((row) =>
    schemaText({ catalog: String(row.table_catalog), schema: String(row.table_schema) }),
  );
  const chosen = await choose(
    "history schema",
    "--history-schema",
    names.map((value) => ({ value, label: value })),
    ask,
  );
  const found = parseSchemaName(chosen ?? "");
  if (found) return found;
  const [row] = await lakehouse.query(
    sql`SELECT ${perEngine({ databricks: sql`current_catalog()`, duckdb: sql`'lake'` })} AS name`,
  );
  return { catalog: String(row?.name), schema: "lakets_cdf" };
}

function urlToWrite(url: string, { notify }: Project): string {
  const bare = withoutPassword(url);
  if (bare !== url)
    notify({ kind: "warning", message: "The password is not written to the file. Put it in PGPASSWORD." });
  return bare;
}
