import { ColdtierError } from "../errors.ts";
import { throwPostgresFailure } from "../lakebase/failure.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { readPackageFile } from "../package.ts";
import type { Project } from "../project.ts";
import { type Call, callerOn } from "./functions.ts";

/** Raise it with every change under sql/lakebase. */
export const SCHEMA_VERSION = 1;

/** A function in SQL may only call those before it. */
const FILES = ["schema", "source", "request", "chunks", "plan", "convert", "stage", "attach", "evict"];

export interface InstallOptions {
  dryRun?: boolean | undefined;
}

export interface InstallResult {
  outcome: "installed" | "upgraded" | "unchanged";
  dryRun: boolean;
  version: number;
  /** The version that was there, if any. */
  previousVersion?: number | undefined;
  /** On a dry run: the whole script, which a DBA can also run as it is. */
  script?: string | undefined;
}

/** Creates or upgrades the `coldtier` schema in Postgres. */
export async function install(project: Project, { dryRun = false }: InstallOptions = {}): Promise<InstallResult> {
  return (await project.lakebase()).withConnection(async (connection) => {
    const previousVersion = await installedVersion(connection);
    const outcome =
      previousVersion === undefined ? "installed" : previousVersion < SCHEMA_VERSION ? "upgraded" : "unchanged";
    if (!dryRun && outcome !== "unchanged") await withinInstall(connection, "COMMIT", async () => {});
    const script = dryRun ? `BEGIN;\n\n${installScript()}\nCOMMIT;` : undefined;
    return { outcome, dryRun, version: SCHEMA_VERSION, previousVersion, script };
  });
}

/** Undefined where the schema is not installed. Refuses a newer one. */
export async function installedVersion(connection: Connection): Promise<number | undefined> {
  const query = (text: string) => connection.query(text).catch(throwPostgresFailure);
  const [found] = await query(`
    SELECT FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE nspname = 'coldtier' AND proname = 'version'`);
  if (!found) return undefined;
  const version = Number((await query("SELECT coldtier.version()"))[0]?.version);
  if (version <= SCHEMA_VERSION) return version;
  throw new ColdtierError({
    code: "NEWER_FORMAT",
    message: `The coldtier schema in Postgres has version ${version}, and this release knows up to ${SCHEMA_VERSION}.`,
    hint: "Upgrade coldtier.",
  });
}

/** Calls functions without leaving a trace: where they are missing, each call installs them and rolls back. */
export async function trialCaller(connection: Connection): Promise<Call> {
  const call = callerOn(connection);
  if ((await installedVersion(connection)) === SCHEMA_VERSION) return call;
  return (name, ...values) => withinInstall(connection, "ROLLBACK", () => call(name, ...values));
}

/**
 * Brings the schema up to date. `check` runs first, on the new functions, and undoes the install if it throws: a role
 * that cannot re-heat must not become the schema's owner.
 */
export async function ensureInstalled(connection: Connection, check: () => Promise<unknown>): Promise<boolean> {
  const isCurrent = (await installedVersion(connection)) === SCHEMA_VERSION;
  await (isCurrent ? check() : withinInstall(connection, "COMMIT", check));
  return !isCurrent;
}

export function installScript(): string {
  return [
    "-- Two installs at once take turns.\nDO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtext('coldtier'), 0); END $$;\n",
    ...FILES.map((file) => readPackageFile(`sql/lakebase/${file}.sql`)),
    `CREATE OR REPLACE FUNCTION coldtier.version() RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT ${SCHEMA_VERSION}';\n`,
  ].join("\n");
}

async function withinInstall<T>(connection: Connection, end: "COMMIT" | "ROLLBACK", work: () => Promise<T>) {
  try {
    // The lock comes before the transaction, which must see what an install that it waited for has made.
    await connection.script("SELECT pg_advisory_lock(hashtext('coldtier'), 0)");
    const isCurrent = (await installedVersion(connection)) === SCHEMA_VERSION;
    await connection.script(isCurrent ? "BEGIN" : `BEGIN;\n${installScript()}`);
    const result = await work();
    await connection.script(end);
    return result;
  } catch (error) {
    await connection.script("ROLLBACK").catch(() => {});
    if ((error as { code?: string }).code === "42501") throw await denied(connection, error as Error);
    return throwPostgresFailure(error);
  } finally {
    await connection.script("SELECT pg_advisory_unlock(hashtext('coldtier'), 0)").catch(() => {});
  }
}

async function denied(connection: Connection, cause: Error): Promise<ColdtierError> {
  const [row] = await connection.query<{ role: string; grants: string }>(`
    SELECT current_user AS role, concat_ws(' ',
      coalesce(
        (SELECT format('GRANT %s TO %I;', nspowner::regrole, current_user) FROM pg_namespace WHERE nspname = 'coldtier'),
        format('GRANT CREATE ON DATABASE %I TO %I;', current_database(), current_user)),
      (SELECT string_agg(DISTINCT format('GRANT %s TO %I;', relowner::regrole, current_user), ' ')
       FROM pg_class JOIN pg_trigger ON tgrelid = pg_class.oid
       WHERE tgname = 'trg_lakets_sync' AND relkind = 'p' AND NOT pg_has_role(relowner, 'USAGE'))) AS grants`);
  return new ColdtierError({
    code: "LAKEBASE_DENIED",
    message: `The role ${row?.role} cannot install the coldtier schema: ${cause.message}.`,
    hint: `Run \`coldtier install\` as the owner of the ChronoTables. To install and re-heat as this role, have an administrator run: ${row?.grants}`,
    cause,
  });
}
