import { backlogQuery, deploymentQuery } from "../archive/backlog.ts";
import { type Definition, FORMAT, outputsOf } from "../archive/definition.ts";
import type { Config, LakebaseConfig } from "../config/config.ts";
import { DEFAULT_DATABASE } from "../lakebase/endpoint.ts";
import { SCHEMA_REVISION, SCHEMA_VERSION } from "../lakebase/install.ts";
import { SESSION_SETTINGS } from "../lakebase/session.ts";
import { readPackageFile } from "../package.ts";
import { settingsIn, withSettings } from "../python-settings.ts";
import { databricks } from "../sql/dialect.ts";
import { id, qualified, type Sql } from "../sql/fragment.ts";
import { lakehouseChecksum, lakehouseField, POSTGRES_FIELDS, type TypeFamily } from "../values/checksum.ts";
import { valueText } from "../values/text.ts";
import { DEFAULT_JOBS, DEFAULT_WAIT_SECONDS } from "./carry.ts";
import { timeBounds } from "./freshen.ts";
import { placeFlags } from "./functions.ts";
import { ARCHIVE_FORM, CHUNKS_PER_SURVEY } from "./pinned.ts";
import { looseJson, withoutNul } from "./queries.ts";

/**
 * pg8000 is pure Python; psycopg is reported to abort the process on serverless compute. Databricks' SDK is there
 * already, and asking for a newer one would replace core packages.
 */
export const MOVER_DEPENDENCIES = ["pg8000>=1.31,<2"];

/** Spark would open a connection for each of its partitions, and the smallest Lakebase takes about 100. */
const WRITERS_PER_CHUNK = 4;

/** About how much of a chunk lies in its table of text at once. Each part is a Spark job, so they are larger than the CLI's. */
const STAGED_BYTES = 256_000_000;

const text = (fragment: Sql) => fragment.render(databricks);

/** By table: the query for how far its archive is behind. It is all that the file knows of a table's history. */
function backlogsOf({ lakehouse }: Config, definitions: readonly Definition[]): Record<string, string> {
  const backlogs = definitions
    .filter(({ kind }) => kind === "chronotable")
    .toSorted((a, b) => (a.table < b.table ? -1 : 1))
    .map((definition) => {
      const bounds = timeBounds(definition, id("?from"), id("?to"));
      return [definition.table, text(backlogQuery(lakehouse, definition, bounds))];
    });
  return Object.fromEntries(backlogs);
}

/** A deployed file that has followed these tables. Its code and its other settings stay. */
export function followedMoverFile(file: string, config: Config, definitions: readonly Definition[]): string {
  const settings = settingsIn<{ backlogs: object }>(file);
  return withSettings(file, { ...settings, backlogs: { ...settings.backlogs, ...backlogsOf(config, definitions) } });
}

/** The text of the Python file that the re-heat and evict jobs run. It needs no connection, and holds no secret. */
export function moverFile(config: Config, definitions: readonly Definition[]): string {
  const value = id("?");
  const types = (Object.keys(POSTGRES_FIELDS) as TypeFamily[]).map((family) => {
    const type = family === "DECIMAL" ? "DECIMAL(38,0)" : family;
    return [family, { text: text(valueText(withoutNul(value, type), type)), field: text(lakehouseField(value, type)) }];
  });
  const { ledger, archive } = outputsOf(config.lakehouse, "");
  const settings = {
    lakebase: config.lakebase ? address(config.lakebase) : {},
    outputSchema: text(qualified(config.lakehouse.outputSchema)),
    suffixes: { ledger: ledger.name, archive: archive.name },
    format: FORMAT,
    schemaVersion: SCHEMA_VERSION,
    schemaRevision: SCHEMA_REVISION,
    place: placeFlags({ config }),
    workspaceId: config.workspace?.workspaceId ?? null,
    jobs: DEFAULT_JOBS,
    writersPerChunk: WRITERS_PER_CHUNK,
    stagedBytes: STAGED_BYTES,
    waitSeconds: DEFAULT_WAIT_SECONDS,
    chunksPerSurvey: CHUNKS_PER_SURVEY,
    session: SESSION_SETTINGS.replace(/\s+/g, " ").trim(),
    deployment: text(deploymentQuery(value)),
    checksum: text(lakehouseChecksum(value)),
    looseJson: text(looseJson(value)),
    types: Object.fromEntries(types),
    archiveForm: ARCHIVE_FORM,
    backlogs: backlogsOf(config, definitions),
  };
  return withSettings(readPackageFile("jobs/reheat.py"), settings);
}

/** A URL is taken apart, so that its password is left behind. */
function address(lakebase: LakebaseConfig): Record<string, string | undefined> {
  if ("endpoint" in lakebase) return { endpoint: lakebase.endpoint, database: lakebase.database ?? DEFAULT_DATABASE };
  if (!("url" in lakebase)) return {};
  const { hostname, port, username, pathname, searchParams } = new URL(lakebase.url);
  const part = (name: string, written: string) => searchParams.get(name) ?? (decodeURIComponent(written) || undefined);
  return {
    host: part("host", hostname.replace(/^\[|\]$/g, "")),
    port: part("port", port),
    user: part("user", username),
    database: part("dbname", pathname.slice(1)),
    sslmode: part("sslmode", ""),
  };
}
