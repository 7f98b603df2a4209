import type { Connection } from "../lakebase/lakebase.ts";
import type { Source } from "../lakebase/lakets.ts";
import { listLeases } from "../lakebase/leases.ts";
import { FAMILY } from "../lakebase/partitions.ts";

/** The table, or a partition of it, some of whose writes do not reach the shadow. */
export interface Unmirrored {
  /** Quoted, with its schema. */
  relation: string;
  isParent: boolean;
  /** It is in another schema than the table, where LakeTS' trigger does nothing. */
  isAway: boolean;
  /** The triggers that are disabled or replica-only, and would mirror no write a second time. Quoted. */
  dormant: string[];
  /** The bits of `tgtype` for the writes that a trigger does mirror. */
  covered: number;
}

/** INSERT, DELETE and UPDATE in `tgtype`. */
export const ALL_WRITES = 28;

// Some applications replace LakeTS' trigger with their own, so any trigger whose function names the shadow counts.
// One that fires for each statement is on the table alone, and stands for its partitions too.
const UNMIRRORED = `
  WITH RECURSIVE ${FAMILY}, functions AS MATERIALIZED (
    SELECT oid FROM pg_proc WHERE oid IN (SELECT tgfoid FROM pg_trigger) AND prosrc ~ 'lakets_cdf|_shadow_'
  ), mirrors AS (
    SELECT tgrelid AS oid, tgname, tgtype & ${ALL_WRITES} AS writes, tgtype & 1 = 1 AS each_row, tgenabled IN ('O', 'A') AS fires
    FROM pg_trigger JOIN family ON family.oid = tgrelid
    WHERE tgname = 'trg_lakets_sync' OR tgfoid IN (TABLE functions) AND tgname !~ '^trg_lakets_(tier|lvc|rollup|touch)'
  ), members AS (
    SELECT oid, coalesce(bit_or(writes) FILTER (WHERE fires), 0)
        | (SELECT coalesce(bit_or(writes), 0) FROM mirrors WHERE oid = $1::oid AND fires AND NOT each_row) AS covered,
      array_agg(tgname) FILTER (WHERE NOT fires) AS names, array_agg(writes) FILTER (WHERE NOT fires) AS writes
    FROM family LEFT JOIN mirrors USING (oid) GROUP BY oid
  )
  SELECT format('%s.%I', relnamespace::regnamespace, relname) AS relation, oid = $1::oid AS "isParent", away AS "isAway",
    ARRAY(SELECT quote_ident(name) FROM unnest(names, writes) AS each(name, bits) WHERE bits & covered = 0) AS dormant, covered
  FROM members JOIN pg_class USING (oid),
    CAST(relnamespace <> (SELECT relnamespace FROM pg_class WHERE oid = $1::oid) AS boolean) AS away
  WHERE covered <> ${ALL_WRITES} OR away ORDER BY 2 DESC, 1`;

/** Empty if every write to the table is mirrored. It reads only the catalog. */
export async function findUnmirrored(connection: Connection, source: Source): Promise<Unmirrored[]> {
  const found = await connection.query<Unmirrored>(UNMIRRORED, [source.oid]);
  const leased = new Set((found.length > 0 ? await listLeases(connection) : []).map((lease) => lease.partition));
  return found.filter(({ relation }) => !leased.has(relation));
}
