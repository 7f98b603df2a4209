import type { Connection } from "../lakebase/lakebase.ts";
import { pg } from "../sql/postgres.ts";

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
  /** False while an interrupted run has left it detached. */
  attached: boolean;
  expiresAt: string;
  ended: boolean;
}

// Revision 1 of the schema has policies on its tables. They hide no row, but with row security off they fail every role
// except the owner. So it is on for just this call.
const LEASES = pg`
  WITH before AS MATERIALIZED (SELECT current_setting('row_security') AS setting, set_config('row_security', 'on', true)),
    found AS MATERIALIZED (SELECT setting, coldtier.leases() AS leases FROM before)
  SELECT leases, set_config('row_security', setting, true) FROM found`;

/** Every table's leases, oldest chunk first; none where the `coldtier` schema is not installed. */
export async function listLeases(connection: Connection): Promise<Lease[]> {
  const [schema] = await connection.query(pg`SELECT to_regprocedure('coldtier.leases()') IS NOT NULL AS installed`);
  if (!schema?.installed) return [];
  const [row] = await connection.query<{ leases: Lease[] }>(LEASES);
  return row?.leases ?? [];
}
