import { ColdtierError } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import type { Source } from "./catalog.ts";

export interface MissingPrivilege {
  /** What the role cannot do. */
  lack: string;
  /** The statement that mends it. */
  grant: string;
}

const MISSING = pg`
  SELECT lack, format('GRANT %s TO %I;', what, current_user) AS grant
  FROM pg_class AS own LEFT JOIN pg_class AS shadow ON shadow.oid = $2::oid, LATERAL (VALUES
    (pg_has_role(own.relowner, 'USAGE'), format('does not own %s', $3::text), own.relowner::regrole::text),
    (has_schema_privilege(own.relnamespace, 'CREATE') AND has_schema_privilege(own.relnamespace, 'USAGE'),
      format('may not create tables in the schema %s', own.relnamespace::regnamespace),
      format('USAGE, CREATE ON SCHEMA %s', own.relnamespace::regnamespace)),
    (has_schema_privilege(shadow.relnamespace, 'USAGE'), 'may not use the schema lakets_cdf', 'USAGE ON SCHEMA lakets_cdf'),
    ((SELECT bool_and(has_table_privilege(shadow.oid, each)) FROM unnest('{SELECT,INSERT,DELETE}'::text[]) AS each),
      'may not read and write the shadow', format('SELECT, INSERT, DELETE ON %s', $4::text))
  ) AS needs(granted, lack, what)
  WHERE own.oid = $1::oid AND NOT granted`;

/** What the connected role lacks to backfill, repair and re-heat a table. */
export function missingPrivileges(
  connection: Connection,
  { oid, relation, shadow }: Source,
): Promise<MissingPrivilege[]> {
  return connection.query<MissingPrivilege>(MISSING, [oid, shadow?.oid ?? null, relation, shadow?.relation ?? null]);
}

export async function requirePrivileges(connection: Connection, source: Source): Promise<void> {
  const missing = await missingPrivileges(connection, source);
  if (missing.length > 0) throw denied(source.table, missing);
}

const denied = (table: string, missing: readonly MissingPrivilege[]) =>
  new ColdtierError({
    code: "LAKEBASE_DENIED",
    table,
    message: `This role ${missing.map((each) => each.lack).join(", and ")}.`,
    hint: `Connect as the table's owner, or have an administrator run:\n${missing.map((each) => each.grant).join("\n")}`,
  });

/** A role that does not own the table must not come to own the schema coldtier, and could not write its rows there. */
export async function requireOwner(connection: Connection, { table, oid, relation }: Source): Promise<void> {
  const statement = pg`
    SELECT format('GRANT %s TO %I;', relowner::regrole, current_user) AS grant
    FROM pg_class WHERE oid = $1::oid AND NOT pg_has_role(relowner, 'USAGE')`;
  const [missing] = await connection.query<{ grant: string }>(statement, [oid]);
  if (missing) throw denied(table, [{ ...missing, lack: `does not own ${relation}` }]);
}

export async function currentRole(connection: Connection): Promise<Pg> {
  const [row] = await connection.query(pg`SELECT quote_ident(current_user) AS role`);
  return row?.role as Pg;
}
