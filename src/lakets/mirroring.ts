import { wantsMirror } from "../config/config.ts";
import { ColdtierError } from "../errors.ts";
import { ensureInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { BRIEF_SECONDS, yielding } from "../lakebase/yielding.ts";
import type { Project } from "../project.ts";
import { joinPg, type Pg, pg } from "../sql/postgres.ts";
import { fitsByPosition, type Source } from "./catalog.ts";
import { hasMarker, incomparableColumns, type Mirrored, refuseQueued } from "./mirror.ts";
import { ALL_WRITES, findUnmirrored, installMirror, laketsTrigger, restartSync } from "./triggers.ts";
import { missingGrants } from "./writers.ts";

// Putting our mirror in the place of LakeTS' own, and giving that back.

export type MirrorChange = "installed" | "kept" | "removed" | "none";

/** Brings the trigger in line with the configuration. One that is missing, disabled or someone else's is left alone. */
export async function followMirror(
  project: Project,
  connection: Connection,
  source: Mirrored,
  dryRun: boolean,
): Promise<MirrorChange> {
  const [isOurs, isWanted] = [source.mirror === "coldtier", wantsMirror(project.config, source)];
  const changes = isOurs ? !isWanted : isWanted && source.mirror === "lakets";
  if (!changes || (await findUnmirrored(connection, source)).some(({ covered }) => covered !== ALL_WRITES)) {
    if (isOurs && !dryRun) await indexShadow(project, connection, source);
    return isOurs ? "kept" : "none";
  }
  if (isOurs) return giveBack(project, connection, source, dryRun);
  await requireMirrorRights(connection, source);
  if (dryRun) return "installed";
  await ensureInstalled(project, connection);
  const rights = await yielding(connection, project.signal, () => takeOver(connection, source), BRIEF_SECONDS);
  reportRights(project, source, rights);
  await indexShadow(project, connection, source);
  return "installed";
}

/** Call it in a transaction. Returns what it changed of the shadow's privileges. */
export async function takeOver(connection: Connection, source: Mirrored): Promise<string[]> {
  const rights = await listRights(connection, source);
  await connection.script(installMirror(source));
  return rights;
}

/** The statements by which the mirror's next build will change the shadow's privileges. */
export async function listRights(connection: Connection, { oid, shadow }: Mirrored): Promise<string[]> {
  const statement = pg`SELECT coldtier.shadow_rights($1::oid, $2::oid) AS change`;
  return (await connection.query<{ change: string }>(statement, [oid, shadow.oid])).map(({ change }) => change);
}

export function reportRights(project: Project, { table }: Source, rights: readonly string[]): void {
  if (rights.length === 0) return;
  const message = ["no role may do more in the shadow than in the table, so this was run:", ...rights].join("\n  ");
  project.notify({ kind: "step", table, message });
}

const LACKING = pg`
  SELECT DISTINCT format('GRANT %s TO %I;', what, grantee) AS grant
  FROM pg_class AS own JOIN pg_roles ON pg_roles.oid = own.relowner LEFT JOIN pg_class AS shadow ON shadow.oid = $2::oid, LATERAL (VALUES
    (pg_has_role(own.relowner, 'USAGE') AND pg_has_role(own.relowner, 'SET'), own.relowner::regrole::text, current_user),
    (pg_has_role(shadow.relowner, 'USAGE'), shadow.relowner::regrole::text, current_user),
    (has_schema_privilege(own.relowner, own.relnamespace, 'CREATE'), 'CREATE ON SCHEMA ' || own.relnamespace::regnamespace, rolname),
    (has_schema_privilege(own.relowner, to_regnamespace('lakets_cdf'), 'USAGE'), 'USAGE ON SCHEMA lakets_cdf', rolname)
  ) AS needs (granted, what, grantee)
  WHERE own.oid = $1::oid AND NOT granted`;

export async function requireMirrorRights(connection: Connection, { table, oid, shadow }: Source): Promise<void> {
  const lacking = await connection.query<{ grant: string }>(LACKING, [oid, shadow?.oid ?? null]);
  if (lacking.length === 0) return;
  throw new ColdtierError({
    code: "LAKEBASE_DENIED",
    table,
    message: "This role may not make the mirror, which belongs to the table's owner and lies in the table's schema.",
    hint: ["Have an administrator run:", ...lacking.map(({ grant }) => grant)].join("\n"),
  });
}

/** A plain build holds writers up, for about a tenth of a second at this size. */
const SMALL_BYTES = 8_000_000;

/** The mirror works without the index, by a scan for each old row. */
export async function indexShadow(project: Project, connection: Connection, { oid, shadow }: Mirrored): Promise<void> {
  const [needed] = await connection.query<{ column: Pg; name: Pg; isSmall: boolean }>(
    pg`SELECT quote_ident(unindexed) AS column, coldtier.index_name($2::oid) AS name, pg_relation_size($2::oid) < ${SMALL_BYTES} AS "isSmall"
     FROM coldtier.unindexed_column($1::oid, $2::oid) AS unindexed WHERE unindexed IS NOT NULL`,
    [oid, shadow.oid],
  );
  if (!needed) return;
  const { column, name, isSmall } = needed;
  // A concurrent build that is cut short leaves an index that cannot be used.
  const steps = (how: Pg) => [
    pg`DROP INDEX ${how} IF EXISTS lakets_cdf.${name};`,
    pg`CREATE INDEX ${how} ${name} ON ${shadow.relation} (${column});`,
  ];
  if (isSmall)
    return yielding(connection, project.signal, () => connection.script(joinPg(steps(pg``), "\n")), BRIEF_SECONDS);
  for (const step of [pg`SET lock_timeout = '1min'`, ...steps(pg`CONCURRENTLY`), pg`RESET lock_timeout`])
    await connection.script(step);
}

/** Removes the functions and the queued rows of shadows that have been dropped. */
export async function sweepMirrors(connection: Connection): Promise<void> {
  const [schema] = await connection.query(pg`SELECT to_regproc('coldtier.sweep_mirrors') IS NOT NULL AS installed`);
  if (schema?.installed) await connection.query(pg`SELECT coldtier.sweep_mirrors()`);
}

async function giveBack(project: Project, connection: Connection, source: Mirrored, dryRun: boolean) {
  // LakeTS' trigger needs the same columns in both.
  if (!source.shadow.isAligned || (await hasMarker(connection, source.shadow))) return "kept";
  await refuseFailingWrites(connection, source);
  if (dryRun) return "removed";
  async function swap() {
    await connection.script(joinPg([...laketsTrigger(source), pg`SELECT coldtier.sweep_mirrors()`], "\n"));
    await refuseQueued(connection, source);
  }
  await yielding(connection, project.signal, swap, BRIEF_SECONDS);
  return "removed";
}

/** LakeTS' own trigger writes by position, compares whole rows, and runs as the writer. coldtier grants nothing for it. */
export async function refuseFailingWrites(
  connection: Connection,
  source: Source,
  { force = false, isNew = false }: { force?: boolean | undefined; isNew?: boolean } = {},
): Promise<void> {
  const { table, shadow } = source;
  const ours = "Take `mirror: false` out of the configuration";
  if (shadow && !fitsByPosition(source.columns, shadow.columns)) {
    const message = "LakeTS' own trigger writes by position, and the shadow's columns are not in the table's order.";
    throw new ColdtierError({ code: "SHADOW_OUT_OF_STEP", table, message, hint: `${ours}.` });
  }
  const columns = force ? [] : await incomparableColumns(connection, source);
  if (columns.length > 0) {
    const named = columns.map((column) => `${column.name} (${column.type})`).join(", ");
    throw new ColdtierError({
      code: "UNMIRRORABLE_TYPE",
      kind: "check",
      table,
      message: `LakeTS' own trigger cannot compare ${named}, so every UPDATE and DELETE would fail.`,
      hint: `${ours}, or change the type (json to jsonb, others to text). If the table only ever gets inserts, \`sync enable\` takes --force.`,
    });
  }
  const grants = await missingGrants(connection, source);
  if (grants.length === 0) return;
  // A new shadow and its grants have to come together.
  const statements = [pg`BEGIN;`, ...(isNew ? restartSync(source) : []), ...grants, pg`COMMIT;`];
  throw new ColdtierError({
    code: "WRITERS_DENIED",
    table,
    message: "LakeTS' own trigger runs as the writer, so writes would fail for a role that may not use the shadow.",
    hint: [
      `${ours}. Or run this, which opens every row of the shadow to those roles, and then the command again:`,
      ...statements,
    ].join("\n"),
  });
}
