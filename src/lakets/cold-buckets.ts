import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import type { Range } from "../time.ts";
import { isBounded, joined, overlaps } from "../values/spans.ts";
import { listSources, type Source } from "./catalog.ts";
import { outlineChunks } from "./chunks.ts";
import { asIsoText } from "./partitions.ts";
import { asInstant, boundOf, chunkBoundOf } from "./zone.ts";

// Which of a RollUp's buckets have lost a chunk, and when. Buckets go by their starts, in the RollUp's own time.

/** The ChronoTable whose rows a RollUp counts. */
export async function tableUnder(connection: Connection, rollup: Source): Promise<Source | undefined> {
  const statement = pg`SELECT source_chronotable_id::int AS id FROM lakets._rollup_registry WHERE id = $1`;
  const [own] = await connection.query(statement, [rollup.id]);
  return (await listSources(connection)).find(({ kind, id }) => kind === "chronotable" && id === own?.id);
}

/** Where the table's chunks have been dropped. A late partition does not make one whole. */
export async function listDroppedRanges(connection: Connection, table: Source): Promise<Range[]> {
  const gone = (await outlineChunks(connection, table)).filter(({ state }) => state !== "hot").filter(isBounded);
  return joined(gone.map(({ from, to }) => ({ from, to })));
}

/** For each range of the table's time, the buckets that reach into it. No bucket starts within a second of another. */
export async function bucketsTouching<T extends Range>(
  connection: Connection,
  { table, rollup }: Record<"table" | "rollup", Source>,
  ranges: readonly T[],
): Promise<T[]> {
  const inRollup = (bound: Pg) => boundOf(table, asInstant(table, bound), rollup);
  const statement = pg`
    SELECT ${asIsoText(pg`${inRollup(pg`low`)} - bucket_interval + least(bucket_interval, '1 second')`)} AS from, ${asIsoText(inRollup(pg`high`))} AS to
    FROM lakets._rollup_registry, unnest($2::timestamptz[], $3::timestamptz[]) WITH ORDINALITY AS ranges (low, high, place)
    WHERE id = $1 ORDER BY place`;
  const values = [rollup.id, ranges.map(({ from }) => from), ranges.map(({ to }) => to)];
  const found = ranges.length > 0 ? await connection.query<Range>(statement, values) : [];
  return ranges.map((range, index) => ({ ...range, ...found[index] }));
}

/** The WAL position and the ISO time at which the gate let a chunk go. */
export interface Drop extends Range {
  lsn: string;
  at: string;
}

/** The drops of chunks that are still gone and may end after an ISO time, in the order in which they happened. */
export async function listDrops(connection: Connection, table: Source, gone: readonly Range[], after: string) {
  const [schema] = await connection.query(pg`SELECT to_regclass('coldtier.dropped') IS NOT NULL AS installed`);
  if (!schema?.installed) return [];
  const statement = pg`
    SELECT ${asIsoText(chunkBoundOf(table, pg`lower(bounds)`))} AS from, ${asIsoText(chunkBoundOf(table, pg`upper(bounds)`))} AS to,
      lsn::text, ${asIsoText(pg`dropped_at`)} AS at
    FROM coldtier.dropped WHERE parent = $1::oid AND upper(bounds) > $2::timestamptz - interval '1 day' ORDER BY dropped.lsn`;
  const drops = await connection.query<Drop>(statement, [table.oid, after]);
  return drops.filter((drop) => isBounded(drop) && gone.some((range) => overlaps(range, drop)));
}
