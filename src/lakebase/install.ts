import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { MARKER_COLUMN } from "../marker-column.ts";
import { readPackageFile } from "../package.ts";
import type { Project } from "../project.ts";
import { type Pg, pg, quoteText } from "../sql/postgres.ts";
import { TIME_GRAMMAR } from "../time.ts";
import { throwPostgresFailure } from "./failure.ts";
import type { Connection } from "./lakebase.ts";

/** Every deployed job demands exactly this version, so raising it stops those of earlier releases. */
export const SCHEMA_VERSION = 2;

/** Raise it with every change to a released sql/lakebase. A schema with a lower one is installed again. */
export const SCHEMA_REVISION = 7;

/** A function in SQL may only call those before it. */
const FILES = [
  ...["schema", "advice", "source", "twins", "columns", "request", "proof", "late", "chunks", "warnings", "plan"],
  ...["constraints", "convert", "arrival", "stage", "reload", "attach", "evict", "gate", "buckets", "pairing"],
  ...["registry", "queue", "mirror", "align"],
];

/** What the files refer to as :'name'. */
const TEXTS = { ...TIME_GRAMMAR, marker: MARKER_COLUMN };

export interface InstallOptions {
  dryRun?: boolean | undefined;
}

export interface InstallResult {
  outcome: "installed" | "upgraded" | "unchanged";
  dryRun: boolean;
  version: number;
  /** The version that was there, if any. */
  previousVersion?: number | undefined;
  /** Counts the changes to the schema, over all its versions. */
  revision: number;
  previousRevision?: number | undefined;
  /** On a dry run: the whole script, which a DBA can also run as it is. */
  script?: string | undefined;
}

/** Creates or upgrades the `coldtier` schema in Postgres. */
export async function install(project: Project, { dryRun = false }: InstallOptions = {}): Promise<InstallResult> {
  return (await project.lakebase()).withConnection(async (connection) => {
    const previous = await findInstalled(connection);
    const outcome = !previous ? "installed" : previous.isCurrent ? "unchanged" : "upgraded";
    if (!dryRun && outcome !== "unchanged") await withinInstall(project, connection, pg`COMMIT`, async () => {});
    const script = dryRun ? pg`BEGIN;\n\n${installScript()}\nCOMMIT;` : undefined;
    return {
      outcome,
      dryRun,
      version: SCHEMA_VERSION,
      previousVersion: previous?.version,
      revision: previous?.isCurrent ? previous.revision : SCHEMA_REVISION,
      previousRevision: previous?.revision,
      script,
    };
  });
}

/** Undefined where the schema is not installed. Refuses a newer version. */
export async function findInstalled(connection: Connection) {
  const query = (text: Pg) => connection.query(text).catch(throwPostgresFailure);
  const found = await query(pg`
    SELECT proname FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE nspname = 'coldtier' AND proname IN ('version', 'revision')`);
  const read = async (name: Pg) =>
    found.some(({ proname }) => proname === name)
      ? Number((await query(pg`SELECT coldtier.${name}()`))[0]?.[name])
      : undefined;
  const version = await read(pg`version`);
  if (version === undefined) return undefined;
  if (version > SCHEMA_VERSION) {
    throw new ColdtierError({
      code: "NEWER_FORMAT",
      message: `The coldtier schema in Postgres has version ${version}, and this release knows up to ${SCHEMA_VERSION}.`,
      hint: "Upgrade coldtier.",
    });
  }
  const revision = (await read(pg`revision`)) ?? 1;
  return { version, revision, isCurrent: version === SCHEMA_VERSION && revision >= SCHEMA_REVISION };
}

const isCurrent = async (connection: Connection) => Boolean((await findInstalled(connection))?.isCurrent);

/** For a dry run. Where the schema is not up to date, each piece of work installs it and rolls back. */
export async function asIfInstalled(project: Project, connection: Connection) {
  const isInstalled = await isCurrent(connection);
  return <T>(work: () => Promise<T>) => (isInstalled ? work() : withinInstall(project, connection, pg`ROLLBACK`, work));
}

/**
 * Brings the schema up to date. `check` runs first, on the new functions, and undoes the install if it throws: a role
 * that cannot re-heat must not become the schema's owner.
 */
export async function ensureInstalled(
  project: Project,
  connection: Connection,
  check = async (): Promise<unknown> => undefined,
) {
  const previous = await findInstalled(connection);
  if (previous?.isCurrent) return void (await check());
  await withinInstall(project, connection, pg`COMMIT`, check);
  project.notify({ kind: "step", message: `${previous ? "upgraded" : "installed"} the coldtier schema in Postgres` });
}

export function installScript(): Pg {
  const constant = (name: Pg, value: number) =>
    pg`CREATE OR REPLACE FUNCTION coldtier.${name}() RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT ${value}';\n`;
  return [
    readPackageFile("sql/lakebase/begin.sql").replace(/:(version|revision)\b/g, (_, name) =>
      String(name === "version" ? SCHEMA_VERSION : SCHEMA_REVISION),
    ),
    ...FILES.map((file) =>
      readPackageFile(`sql/lakebase/${file}.sql`).replace(/(?<= |\():'(\w+)'/g, (_, name: keyof typeof TEXTS) =>
        quoteText(TEXTS[name]),
      ),
    ),
    constant(pg`version`, SCHEMA_VERSION) + constant(pg`revision`, SCHEMA_REVISION),
    readPackageFile("sql/lakebase/owner.sql"),
  ].join("\n") as Pg;
}

async function withinInstall<T>(project: Project, connection: Connection, end: Pg, work: () => Promise<T>) {
  try {
    // The lock comes before the transaction, which must see what an install that it waited for has made.
    await connection.script(pg`SELECT pg_advisory_lock(hashtext('coldtier'), 0)`);
    await connection.script((await isCurrent(connection)) ? pg`BEGIN` : pg`BEGIN;\n${installScript()}`);
    const result = await work();
    await connection.script(end);
    return result;
  } catch (error) {
    await connection.script(pg`ROLLBACK`).catch(() => {});
    if ((error as { code?: string }).code === "42501") throw await denied(project, connection, error as Error);
    return throwPostgresFailure(error);
  } finally {
    await connection.script(pg`SELECT pg_advisory_unlock(hashtext('coldtier'), 0)`).catch(() => {});
  }
}

async function denied(project: Project, connection: Connection, cause: Error): Promise<ColdtierError> {
  const [row] = await connection.query<{ role: string; owner: string | null; grants: string }>(pg`
    SELECT current_user AS role, (SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'coldtier') AS owner, concat_ws(' ',
      coalesce(
        (SELECT format('GRANT %s TO %I;', nspowner::regrole, current_user) FROM pg_namespace WHERE nspname = 'coldtier'),
        format('GRANT CREATE ON DATABASE %I TO %I;', current_database(), current_user)),
      (SELECT string_agg(DISTINCT format('GRANT %s TO %I;', relowner::regrole, current_user), ' ')
       FROM pg_class JOIN pg_trigger ON tgrelid = pg_class.oid
       WHERE tgname = 'trg_lakets_sync' AND relkind = 'p' AND NOT pg_has_role(relowner, 'USAGE'))) AS grants`);
  return new ColdtierError({
    code: "LAKEBASE_DENIED",
    message: `The role ${row?.role} cannot ${row?.owner ? "upgrade" : "install"} the coldtier schema: ${cause.message}.`,
    hint: `Run \`${command(project, "install", undefined)}\` as ${row?.owner ? `the role ${row.owner}` : "the owner of the ChronoTables"}. To install and re-heat as this role, have an administrator run: ${row?.grants}`,
    cause,
  });
}
