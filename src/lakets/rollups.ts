import type { Connection } from "../lakebase/lakebase.ts";
import { pg } from "../sql/postgres.ts";
import type { Range } from "../time.ts";
import type { Source } from "./catalog.ts";
import { asIsoText } from "./partitions.ts";

/**
 * Of an entry in LakeTS' invalidation log, joined to its RollUp. A refresh recomputes the last two buckets and leaves
 * their entries in the log, so those are dirty only if written since.
 */
export const IS_DIRTY = pg`(bucket_start >= watermark - bucket_interval AND invalidated_at <= last_refreshed_at) IS NOT true`;

/** The buckets of a table's RollUps that await a refresh. */
export function listDirtyBuckets(connection: Connection, source: Source) {
  const statement = pg`
    SELECT DISTINCT name, ${asIsoText(pg`bucket_start`)} AS from, ${asIsoText(pg`bucket_start + bucket_interval`)} AS to
    FROM lakets._rollup_registry AS rollup JOIN lakets._rollup_invalidation_log ON rollup_id = rollup.id
    WHERE source_chronotable_id = $1 AND ${IS_DIRTY}`;
  return connection.query<Range & { name: string }>(statement, [source.id]);
}

/** Those of `sources` that are RollUps of this one. */
export async function rollupsOf(connection: Connection, sources: readonly Source[], source: Source): Promise<Source[]> {
  if (source.kind !== "chronotable") return [];
  const own = await connection.query(pg`SELECT id::int FROM lakets._rollup_registry WHERE source_chronotable_id = $1`, [
    source.id,
  ]);
  return sources.filter(({ kind, id }) => kind === "rollup" && own.some((row) => row.id === id));
}
