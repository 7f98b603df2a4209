import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg, quoteName } from "../sql/postgres.ts";

/** A synced table that is no longer where LakeTS' registry says. */
export interface Renamed {
  /** coldtier's name for it. */
  table: string;
  /** Its present name, quoted, with its schema. */
  relation: string;
  /** It is a ChronoTable in its old schema, so the registry can follow it. */
  mayStay: boolean;
  /** SQL that gives it its registered name back. */
  undo: string[];
}

// A ChronoTable is known by the chunks that LakeTS recorded for it, and a RollUp by its shadow's columns.
const RENAMED = pg`
  WITH lost AS (
    SELECT * FROM (
      SELECT id, schema_name::name AS schema, table_name::name AS name, ('_shadow_' || table_name)::name AS shadow
      FROM lakets._chronotable_registry WHERE sync_enabled
      UNION ALL
      SELECT NULL, 'public', ('_rollup_' || name)::name, ('_shadow_rollup_' || name)::name
      FROM lakets._rollup_registry WHERE sync_enabled
    ) AS registered
    WHERE NOT EXISTS (
      SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
      WHERE (nspname, relname) = (schema, name) AND relkind IN ('r', 'p'))
  )
  SELECT lower(substr(shadow, 9)) AS table, schema::text, name::text, nspname::text AS "nowIn", relname::text AS "nowCalled",
    format('%I.%I', nspname, relname) AS relation, lost.id IS NOT NULL AND nspname = schema AS "mayStay"
  FROM lost, LATERAL (
    SELECT inhparent AS oid FROM lakets._chunk_metadata
    JOIN pg_class ON relname = substr(chunk_name, length(schema) + 2)::name JOIN pg_inherits ON inhrelid = pg_class.oid
    WHERE chronotable_id = lost.id AND status <> 'dropped' AND relnamespace = to_regnamespace(quote_ident(schema))
    UNION
    SELECT tgrelid FROM pg_trigger JOIN pg_class AS own ON own.oid = tgrelid
    JOIN pg_class AS held ON held.relname = shadow AND held.relnamespace = to_regnamespace('lakets_cdf')
    WHERE lost.id IS NULL AND tgname = 'trg_lakets_sync' AND own.relkind = 'r' AND NOT own.relispartition
      AND own.relname NOT IN (SELECT ('_rollup_' || name)::name FROM lakets._rollup_registry)
      AND (SELECT array_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = own.oid AND NOT attisdropped)
        = (SELECT array_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = held.oid AND NOT attisdropped)
  ) AS found
  JOIN pg_class USING (oid) JOIN pg_namespace ON pg_namespace.oid = relnamespace`;

export async function findRenamed(connection: Connection): Promise<Renamed[]> {
  const [lakets] = await connection.query(pg`SELECT FROM pg_namespace WHERE nspname = 'lakets_cdf'`);
  type Row = Record<"table" | "schema" | "name" | "nowIn" | "nowCalled", string> & { relation: Pg; mayStay: boolean };
  const rows = lakets ? await connection.query<Row>(RENAMED) : [];
  // Where two tables could be the one, neither is named.
  const certain = rows.filter((row) => rows.filter(({ table }) => table === row.table).length === 1);
  return certain.map(({ table, relation, mayStay, schema, name, nowIn, nowCalled }) => ({
    table,
    relation,
    mayStay,
    undo: [
      ...(nowCalled === name ? [] : [pg`ALTER TABLE ${relation} RENAME TO ${quoteName(name)};`]),
      ...(nowIn === schema
        ? []
        : [pg`ALTER TABLE ${quoteName(nowIn)}.${quoteName(name)} SET SCHEMA ${quoteName(schema)};`]),
    ],
  }));
}
