import type { Connection } from "./lakebase.ts";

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

/** Every table's leases, oldest chunk first; none where the `coldtier` schema is not installed. */
export async function listLeases(connection: Connection): Promise<Lease[]> {
  const [schema] = await connection.query("SELECT to_regprocedure('coldtier.leases()') IS NOT NULL AS installed");
  if (!schema?.installed) return [];
  const [row] = await connection.query<{ leases: Lease[] }>("SELECT coldtier.leases() AS leases");
  return row?.leases ?? [];
}
