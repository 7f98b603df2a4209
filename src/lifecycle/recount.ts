import type { Connection } from "../lakebase/lakebase.ts";
import type { Source } from "../lakets/catalog.ts";
import type { Ended } from "../lakets/gate.ts";
import { invalidate, wholeBuckets } from "../lakets/rollups.ts";
import { pg } from "../sql/postgres.ts";
import type { Range } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import { overlaps } from "../values/spans.ts";

/** A table's RollUps, and its chunks that have been dropped. */
export interface Counted {
  rollups: readonly Source[];
  cold: readonly OpenRange[];
}

/**
 * LakeTS misses the buckets of some writes, such as one that moves a row or names a partition. So a chunk's buckets are
 * marked as dirty once after its last write, and the gate holds it until they are refreshed. One that has lost a chunk is left alone.
 */
export async function recount(connection: Connection, source: Source, partition: Ended, { rollups, cold }: Counted) {
  const statement = pg`UPDATE coldtier.clearance SET is_recounted = true WHERE chunk_id = $1 AND NOT is_recounted RETURNING 1`;
  if ((await connection.query(statement, [partition.record?.id])).length === 0) return;
  const isWhole = (span: Range) => !cold.some((chunk) => overlaps(chunk, span));
  for (const rollup of rollups) {
    const span = await wholeBuckets(connection, { source, rollup }, partition, isWhole);
    if (isWhole(span)) await invalidate(connection, { source, rollup }, span);
  }
}
