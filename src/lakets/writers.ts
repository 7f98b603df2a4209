import type { Connection } from "../lakebase/lakebase.ts";
import { pg, quoteName } from "../sql/postgres.ts";
import type { Source } from "./catalog.ts";
import { FAMILY } from "./partitions.ts";

// LakeTS' own mirror runs as the writer. It reads the registry, inserts each new row into the shadow, and looks
// each old one up there to delete it. So do its stamp triggers, which update the chunk's record.
const LACKING = pg`
  WITH RECURSIVE ${FAMILY}, doors(oid) AS (
    SELECT oid FROM family
    UNION
    SELECT ev_class FROM doors
    JOIN pg_depend ON refobjid = doors.oid AND refclassid = 'pg_class'::regclass AND classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite ON pg_rewrite.oid = objid
    WHERE CASE WHEN ev_class <> doors.oid THEN pg_relation_is_updatable(ev_class, true) > 0 END
  ), lists AS (
    SELECT coalesce(relacl, acldefault('r', relowner)) AS list FROM pg_class JOIN doors USING (oid)
    UNION ALL
    SELECT attacl FROM pg_attribute JOIN doors ON doors.oid = attrelid WHERE attacl IS NOT NULL AND NOT attisdropped
  ), writes AS (
    SELECT grantee, privilege_type AS operation FROM lists, aclexplode(list)
    WHERE privilege_type IN ('INSERT', 'UPDATE', 'DELETE')
    UNION
    SELECT member, 'UPDATE' FROM pg_auth_members WHERE roleid = 'pg_write_all_data'::regrole
  ), needs AS (
    SELECT DISTINCT grantee, coalesce(rolname, 'public') AS role, need.*
    FROM writes LEFT JOIN pg_roles ON pg_roles.oid = grantee, LATERAL (VALUES
      (true, 'USAGE', 'SCHEMA lakets', 'lakets'::regnamespace::oid),
      ($6, 'USAGE', 'SCHEMA lakets_cdf', to_regnamespace('lakets_cdf')),
      (true, 'SELECT', 'lakets._chronotable_registry', 'lakets._chronotable_registry'::regclass),
      ($4, 'SELECT', 'lakets._rollup_registry', 'lakets._rollup_registry'::regclass),
      ($5, 'SELECT', 'lakets._chunk_metadata', 'lakets._chunk_metadata'::regclass),
      ($5, 'UPDATE (last_write_lsn)', 'lakets._chunk_metadata', 'lakets._chunk_metadata'::regclass),
      ($6 AND operation <> 'DELETE', 'INSERT', $3, $2::oid),
      ($6 AND operation <> 'INSERT', 'DELETE', $3, $2),
      ($6 AND operation <> 'INSERT', 'SELECT', $3, $2)
    ) AS need(applies, privilege, object, target)
    WHERE applies
  )
  SELECT format('GRANT %s ON %s TO %s;', string_agg(privilege, ', ' ORDER BY privilege), object,
      CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE quote_ident(role) END) AS grant
  FROM needs
  WHERE NOT coalesce(CASE WHEN privilege = 'USAGE' THEN has_schema_privilege(role, target, privilege)
    WHEN privilege ~ '^UPDATE' THEN has_column_privilege(role, target, 'last_write_lsn', 'UPDATE')
    ELSE has_table_privilege(role, target, privilege) END, role = current_user)
  GROUP BY grantee, role, object ORDER BY role, object`;

/** The statements without which LakeTS' own mirror, or its stamp triggers, fail for some role that may write. */
export async function missingGrants(
  connection: Connection,
  { oid, kind, name, shadow }: Source,
  trigger: "mirror" | "stamps" = "mirror",
): Promise<string[]> {
  const relation =
    shadow?.relation ?? `lakets_cdf.${quoteName(`_shadow_${kind === "rollup" ? "rollup_" : ""}${name}`)}`;
  const values = [oid, shadow?.oid ?? null, relation, kind === "rollup", trigger === "stamps", trigger === "mirror"];
  return (await connection.query<{ grant: string }>(LACKING, values)).map(({ grant }) => grant);
}
