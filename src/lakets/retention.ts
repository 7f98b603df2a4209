import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg, quoteText } from "../sql/postgres.ts";
import type { Range } from "../time.ts";
import type { Source } from "./catalog.ts";
import { asSpanEnd, LATE_MARK, type Partition } from "./partitions.ts";
import { chunkBoundOf, instantOf } from "./zone.ts";

/** Retention goes by LakeTS' record of a chunk, and drops the table of that name in the ChronoTable's schema. */
export const isManaged = ({ record, mirrored }: Partition) =>
  mirrored && record !== null && record.status !== "dropped";

/**
 * SQL that hands a partition to retention, under the stamp `position`. The comment keeps a late one from passing for the
 * whole chunk, once its record says `active`.
 */
export function handBack(
  source: Source,
  { relation, name, record, from, to }: Partition,
  isLate: boolean,
  position: string,
) {
  const [chunk, end] = [quoteText(`${source.schema}.${name}`), instantOf(source, String(to))];
  const active = pg`status = 'active', last_write_lsn = ${quoteText(position)}, range_end = greatest(chunk.range_end, ${end})`;
  const values = pg`VALUES (${source.id}, ${chunk}, ${instantOf(source, from ?? "-infinity")}, ${end}, ${quoteText(position)})`;
  const orUpdate = pg`ON CONFLICT (chronotable_id, range_start) DO UPDATE SET chunk_name = ${chunk}, ${active}`;
  return [
    ...(isLate ? [pg`COMMENT ON TABLE ${relation} IS ${quoteText(LATE_MARK)};`] : []),
    record
      ? pg`UPDATE lakets._chunk_metadata AS chunk SET ${active} WHERE id = ${record.id};`
      : pg`INSERT INTO lakets._chunk_metadata AS chunk (chronotable_id, chunk_name, range_start, range_end, last_write_lsn) ${values} ${orUpdate};`,
  ];
}

/** For a late partition that is handed back. It needs the `coldtier` schema. */
export const spareBuckets = ({ id }: Source) => pg`SELECT coldtier.spare_buckets(${id});`;

// A tiering policy stamps every chunk that there is, written to or not, and no write is stamped before that. So a stamp
// proves a write if the chunk is younger than every policy, or if it lies past the stamp of the only one.
export const writtenChunks = (part: Pg) => pg`
  WITH policies AS (
    SELECT count(*) AS n, max(created_at) AS last_at FROM lakets._policy_registry
    WHERE chronotable_id = $1 AND policy_type <> 'retention'
  ), chunks AS (
    SELECT *, min(last_write_lsn) FILTER (WHERE last_write_lsn > '0/0') OVER () AS first_stamp
    FROM lakets._chunk_metadata WHERE chronotable_id = $1
  )
  SELECT id::int, ${part} AS part FROM chunks, policies
  WHERE isfinite(range_start) AND isfinite(range_end)
    AND (row_count > 0 OR last_write_lsn > '0/0' AND (created_at > last_at OR n <= 1 AND last_write_lsn > first_stamp))`;

/** The chunks whose partitions have only been detached. They look dropped, and may come back. */
export function listDetached(connection: Connection, source: Source): Promise<Range[]> {
  const statement = pg`
    SELECT ${asSpanEnd(chunkBoundOf(source, pg`range_start`))} AS from, ${asSpanEnd(chunkBoundOf(source, pg`range_end`))} AS to
    FROM lakets._chunk_metadata JOIN pg_class ON relname = substr(chunk_name, length($2::text) + 2)::name
    WHERE chronotable_id = $1 AND status <> 'dropped' AND relnamespace = to_regnamespace(quote_ident($2))
      AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = pg_class.oid AND NOT inhdetachpending)`;
  return connection.query<Range>(statement, [source.id, source.schema]);
}
