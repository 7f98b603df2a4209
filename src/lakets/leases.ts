import type { Connection } from "../lakebase/lakebase.ts";
import { pg } from "../sql/postgres.ts";
import { fullTime, type Range } from "../time.ts";

/** A re-heated chunk. Times are ISO, in UTC. */
export interface Lease {
  table: string;
  /** The partition that holds the rows, as `schema.name`, quoted where Postgres needs it. */
  partition: string;
  /** The partition's bounds. */
  from: string;
  to: string;
  rows: number;
  /** It holds only part of the chunk: a narrower range, or matched rows. */
  partial: boolean;
  /** The times within the chunk that were asked for. */
  ranges: Range[];
  /** False while an interrupted run has left it detached. */
  attached: boolean;
  expiresAt: string;
  ended: boolean;
}

const LEASES = pg`
  SELECT listed || jsonb_build_object('ranges', (
    SELECT jsonb_agg(selection - 'match') FROM jsonb_array_elements(selections) AS selection)) AS lease
  FROM jsonb_array_elements(coldtier.leases()) WITH ORDINALITY AS each (listed, place)
  JOIN coldtier.lease ON coldtier.name_of(relation) = listed ->> 'partition'
  ORDER BY place`;

/** Every table's leases, oldest chunk first; none where the `coldtier` schema is not installed. */
export async function listLeases(connection: Connection): Promise<Lease[]> {
  const [schema] = await connection.query(
    pg`SELECT to_regprocedure('coldtier.leases()') IS NOT NULL AS installed, current_setting('row_security') AS security`,
  );
  if (!schema?.installed) return [];
  // Revision 1 of the schema has policies on its tables. They hide no row, but with row security off they fail every
  // role except the owner. So it is on for just this query.
  const setSecurity = (value: unknown) => connection.query(pg`SELECT set_config('row_security', $1, false)`, [value]);
  await setSecurity("on");
  const rows = await connection.query<{ lease: Lease }>(LEASES).catch(async (error) => {
    // That fails within a transaction, whose rollback then does the same.
    await setSecurity(schema.security).catch(() => {});
    throw error;
  });
  await setSecurity(schema.security);
  return rows.map(({ lease }) => lease);
}

/** A lease's bounds, or one of its ranges, in the form that compares with other ranges. */
export const boundsOf = ({ from, to }: Range): Range => ({ from: fullTime(from), to: fullTime(to) });
