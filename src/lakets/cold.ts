import type { Connection } from "../lakebase/lakebase.ts";
import { pg, quoteName } from "../sql/postgres.ts";
import { ORDINARY_TIMES, type Range } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import { isBounded, overlapping } from "../values/spans.ts";
import type { Source } from "./catalog.ts";
import { type Chunk, chunksFor, listChunks, listPartitions } from "./chunks.ts";
import { listDetached } from "./retention.ts";

/** Where a ChronoTable has a say on its rows, and where it no longer has. */
export interface Coldness {
  chunks: Chunk[];
  /** Where it has rows that can be changed, or a partition for such rows. Nothing there is sealed, pruned or expired. */
  writable: OpenRange[];
  /** The dropped chunks outside those ranges, oldest first. */
  dropped: Range[];
}

/** A default partition covers every dropped chunk, so it counts only where it has rows. `asOne` is as in `listChunks`. */
export async function readColdness(connection: Connection, source: Source, asOne: readonly Range[]): Promise<Coldness> {
  const chunks = await listChunks(connection, source, asOne);
  const isUnderDefault = (chunk: Chunk) => chunk.state !== "dropped" && chunk.partition.isDefault;
  const writable: OpenRange[] = [
    ...chunks.filter((chunk) => chunk.state !== "dropped" && !isUnderDefault(chunk)),
    ...(await listDetached(connection, source)),
    ...(chunks.some(isUnderDefault) ? await cellsOfDefault(connection, source) : []),
  ];
  const writableIn = overlapping(writable);
  const dropped = chunks
    .filter((chunk) => chunk.state !== "hot" && writableIn(chunk).length === 0)
    .filter(isBounded)
    .map(({ from, to }) => ({ from, to }));
  return { chunks, writable, dropped };
}

/** The chunks that LakeTS would make for the default partition's rows. */
async function cellsOfDefault(connection: Connection, source: Source): Promise<Range[]> {
  const partition = (await listPartitions(connection, source)).find(({ isDefault }) => isDefault);
  if (!partition) return [];
  const time = pg`${quoteName(String(source.time))}::timestamptz`;
  const times = pg`SELECT ${time} FROM ${partition.relation} WHERE ${time} >= $1::timestamptz AND ${time} < $2::timestamptz`;
  return chunksFor(connection, source, times, [ORDINARY_TIMES.from, ORDINARY_TIMES.to]);
}
