import { listPartitions, readableRelation } from "../lakets/chunks.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";

/** Rows are counted up to these sizes, and beyond them are Postgres' estimates. */
const COUNTED = { bytes: 2 ** 30, partitions: 200 };

export interface ShadowSize {
  rows: number;
  /** The table's, re-heated ones aside. */
  tableRows: number;
  /** On disk, with the space that a vacuum has yet to free. */
  bytes: number;
  isEstimate: boolean;
}

export function readShadowSize(project: Project, source: Mirrored, { mayCount = true } = {}): Promise<ShadowSize> {
  return inPostgres(project, async (connection) => {
    const partitions = await listPartitions(connection, source);
    const estimated = pg`SELECT coalesce(sum(coalesce(nullif(pg_stat_get_live_tuples(oid), 0), greatest(reltuples, 0))), 0)::float8 FROM pg_class WHERE oid`;
    const [size] = await connection.query<Omit<ShadowSize, "isEstimate">>(
      pg`SELECT pg_table_size($1::oid)::float8 AS bytes, (${estimated} = $1::oid) AS rows, (${estimated} = ANY ($2::oid[])) AS "tableRows"`,
      [source.shadow.oid, partitions.map(({ oid }) => oid)],
    );
    const { bytes = 0, rows = 0, tableRows = 0 } = size ?? {};
    if (!mayCount || bytes > COUNTED.bytes || partitions.length > COUNTED.partitions)
      return { rows, tableRows, bytes, isEstimate: true };
    const counts = partitions.map(
      (each) => pg`(SELECT count(*) FROM ${readableRelation(source, each)} WHERE ${each.condition})`,
    );
    const [counted] = await connection.query(
      pg`SELECT (SELECT count(*) FROM ${source.shadow.relation}) AS rows, (SELECT sum(n) FROM unnest(ARRAY[${counts}]::int8[]) AS n) AS own`,
    );
    return { rows: Number(counted?.rows), tableRows: Number(counted?.own), bytes, isEstimate: false };
  });
}
