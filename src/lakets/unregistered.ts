import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg, quoteText } from "../sql/postgres.ts";

// Only a partition under the name that LakeTS would give it is one of its chunks. The newest gives the interval.
const TABLE = pg`
  SELECT format('%I.%I', nspname, own.relname) AS relation, nspname::text AS schema, own.relname::text AS name, attname::text AS time,
    array_agg(bound[1]::timestamptz::text ORDER BY bound[1]::timestamptz) AS starts,
    (array_agg((bound[2]::timestamptz - bound[1]::timestamptz)::text ORDER BY bound[1]::timestamptz DESC))[1] AS width
  FROM pg_class AS own
  JOIN pg_namespace ON pg_namespace.oid = relnamespace
  JOIN pg_partitioned_table ON partrelid = own.oid
  JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
  JOIN pg_inherits ON inhparent = own.oid
  JOIN pg_class AS part ON part.oid = inhrelid,
    regexp_match(pg_get_expr(part.relpartbound, 0), $$FROM \\('([^']*)'\\) TO \\('([^']*)'\\)$$) AS bound
  WHERE own.oid = $1::oid AND part.relname = (own.relname || to_char(bound[1]::timestamptz, '_YYYYMMDD_HH24MISS'))::name
    AND NOT EXISTS (SELECT FROM coldtier.lease WHERE relation = part.oid)
  GROUP BY 1, 2, 3, 4`;

/** A ChronoTable that LakeTS has forgotten, and the SQL that gives it a registry entry and its chunks their records. */
export async function findUnregistered(connection: Connection, oid: string) {
  type Row = Record<"relation" | "schema" | "name" | "time" | "width", string> & { starts: string[] };
  const [found] = await connection.query<Row>(TABLE, [oid]);
  if (!found) return undefined;
  const [schema, name, time, width] = [found.schema, found.name, found.time, found.width].map(quoteText) as [
    Pg,
    Pg,
    Pg,
    Pg,
  ];
  const starts = pg`unnest(ARRAY[${found.starts.map(quoteText)}]::timestamptz[]) AS start`;
  return {
    relation: found.relation,
    register: [
      pg`INSERT INTO lakets._chronotable_registry (schema_name, table_name, time_column, chunk_interval) VALUES (${schema}, ${name}, ${time}, ${width});`,
      pg`SELECT count(lakets._ensure_partitions(id, 0, 0, start, start)) FROM lakets._chronotable_registry, ${starts} WHERE (schema_name, table_name) = (${schema}, ${name});`,
    ],
  };
}
