import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import type { Source } from "./catalog.ts";
import type { Partition } from "./partitions.ts";
import { HOLDS } from "./partitions.ts";

// A hold is a view on a partition. Postgres will not drop the partition under it, so it stops even forced retention, and
// it outlasts a killed backfill. The chunk's stamp moves into the view: without one, gated retention does not even
// queue for the table's lock.

const CHUNK = pg`chronotable_id = $1 AND id = $2`;

/** Keeps retention off these partitions. */
export async function holdAll(
  connection: Connection,
  source: Source,
  partitions: readonly Partition[],
  signal: AbortSignal | undefined,
): Promise<void> {
  for (const partition of source.kind === "chronotable" ? partitions : []) {
    if (!partition.held) await yielding(connection, signal, () => hold(connection, source, partition));
  }
}

async function hold(connection: Connection, source: Source, partition: Partition): Promise<void> {
  const ended = pg`${CHUNK} AND range_end <= now()`;
  const chunk = [source.id, partition.record?.id ?? null];
  const [row] = await connection.query<{ stamp: Pg }>(
    pg`SELECT quote_nullable(last_write_lsn) AS stamp FROM lakets._chunk_metadata WHERE ${ended} FOR UPDATE`,
    chunk,
  );
  await connection.script(pg`
    CREATE VIEW ${partition.hold} AS
    SELECT ${row?.stamp ?? pg`NULL`}::pg_lsn AS stamp, (SELECT 1 FROM ${partition.relation} LIMIT 0) AS chunk;
    COMMENT ON VIEW ${partition.hold} IS 'Keeps this chunk until coldtier sync backfill has mirrored its rows.'`);
  await connection.query(pg`UPDATE lakets._chunk_metadata SET last_write_lsn = NULL WHERE ${ended}`, chunk);
}

/** Hands a partition back to retention, whose gate then waits for the feed to pass `lsn`. Call it in a transaction. */
export async function release(connection: Connection, source: Source, partition: Partition, lsn: string | null) {
  if (!partition.held) return;
  const holds = await connection.query<{ view: Pg }>(pg`SELECT view FROM (${HOLDS}) AS holds WHERE held = $1::oid`, [
    partition.oid,
  ]);
  for (const { view } of holds) {
    // A stamp that was restored from another server can lie beyond any position that this one will reach.
    await connection.query(
      pg`UPDATE lakets._chunk_metadata
       SET last_write_lsn = greatest(
         last_write_lsn, $3::pg_lsn, (SELECT least(stamp, pg_current_wal_lsn()) FROM ${view} WHERE stamp IS NOT NULL))
       WHERE ${CHUNK}`,
      [source.id, partition.record?.id ?? null, lsn],
    );
    await connection.script(pg`DROP VIEW ${view}`);
  }
}
