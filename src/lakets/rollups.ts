import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg, quoteName, quoteText } from "../sql/postgres.ts";
import type { Range } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import type { Source } from "./catalog.ts";
import { listSources } from "./catalog.ts";
import { asIsoText } from "./partitions.ts";
import { boundOf, callLakeTs, instantOf, isZoneless } from "./zone.ts";

/**
 * Of an entry in LakeTS' invalidation log, joined to its RollUp. A refresh recomputes the last two buckets and leaves
 * their entries in the log, so those are dirty only if written since. The gate has its own copy, since this must work without our schema.
 */
export const IS_DIRTY = pg`(bucket_start >= watermark - bucket_interval AND invalidated_at <= last_refreshed_at) IS NOT true`;

/** Of a RollUp in LakeTS' registry. LakeTS cannot mark buckets of months as dirty. */
export const HAS_NO_MONTHS = pg`extract(month FROM bucket_interval) + extract(year FROM bucket_interval) = 0`;

/** Buckets that a RollUp has yet to count, as a range of its table's time. */
export interface Uncounted extends OpenRange {
  name: string;
  /** Null for a dirty bucket. Else they are those that had not ended at the last refresh, and this is when the first ends. */
  endsAt: string | null;
}

export function listUncounted(connection: Connection, source: Source) {
  const bound = (instant: Pg) => asIsoText(boundOf(source, instant));
  // The watermark is the start of the newest bucket.
  const statement = pg`
    SELECT DISTINCT name, ${bound(pg`bucket_start`)} AS from, ${bound(pg`bucket_start + bucket_interval`)} AS to, NULL AS "endsAt"
    FROM lakets._rollup_registry AS rollup JOIN lakets._rollup_invalidation_log ON rollup_id = rollup.id
    WHERE source_chronotable_id = $1 AND ${IS_DIRTY}
    UNION ALL
    SELECT name, ${bound(pg`start`)}, NULL, ${asIsoText(pg`start + bucket_interval`)}
    FROM lakets._rollup_registry, coalesce(last_refreshed_at, created_at) AS refreshed, coalesce(
      CASE
        WHEN ${HAS_NO_MONTHS} THEN date_bin(bucket_interval, refreshed, watermark)
        WHEN watermark + bucket_interval > refreshed THEN least(watermark, refreshed)
      END, refreshed) AS start
    WHERE source_chronotable_id = $1`;
  return connection.query<Uncounted>(statement, [source.id]);
}

/** The ids of a ChronoTable's RollUps, and of those that build on them, each with how far it is from the table. */
const ROLLUPS = pg`
  WITH RECURSIVE built (id, depth) AS (
    SELECT id, 0 FROM lakets._rollup_registry WHERE source_chronotable_id = $1
    UNION ALL
    SELECT later.id, depth + 1 FROM built JOIN lakets._rollup_registry AS later ON built.id = ANY (later.depends_on)
  ) CYCLE id SET is_cycle USING path
  SELECT id::int FROM built GROUP BY id ORDER BY max(depth), id`;

/** Those of `sources` that are RollUps of this one. Each comes after those that it builds on. */
export async function rollupsOf(connection: Connection, sources: readonly Source[], source: Source): Promise<Source[]> {
  if (source.kind !== "chronotable") return [];
  const own = await connection.query(ROLLUPS, [source.id]);
  return own.flatMap((row) => sources.filter(({ kind, id }) => kind === "rollup" && id === row.id));
}

/** Has LakeTS refresh a RollUp now, which it otherwise does once in `refresh_lag`. It needs a transaction. */
export async function refreshRollup(connection: Connection, source: Source, { id, name }: Source): Promise<void> {
  await connection.query(
    pg`UPDATE lakets._rollup_registry SET last_refreshed_at = last_refreshed_at - refresh_lag - interval '1 second' WHERE id = $1`,
    [id],
  );
  await callLakeTs(connection, source, pg`lakets.refresh_rollup(${quoteText(name)})`);
}

/** The RollUps whose buckets a write to this table can dirty. */
export async function invalidatedBy(connection: Connection, source: Source): Promise<Source[]> {
  const statement = pg`SELECT id::int FROM lakets._rollup_registry WHERE source_chronotable_id = $1 AND ${HAS_NO_MONTHS}`;
  const own = await connection.query(statement, [source.id]);
  const sources = own.length > 0 ? await listSources(connection) : [];
  return sources.filter(({ kind, id }) => kind === "rollup" && own.some((row) => row.id === id));
}

/** A RollUp, and the ChronoTable in whose time its buckets are given. */
type Pair = Record<"source" | "rollup", Source>;

/** The span of a range's buckets, without one at either end that is not whole. */
export async function wholeBuckets(
  connection: Connection,
  { source, rollup }: Pair,
  range: Range,
  isWhole: (bucket: Range) => boolean | Promise<boolean>,
): Promise<Range> {
  // Only the RollUp's own rows tell where its buckets start.
  const bucket = pg`(SELECT ${quoteName(String(rollup.time))}::timestamptz FROM ${rollup.relation} LIMIT 1)`;
  const origin = pg`coalesce(${isZoneless(rollup) ? bucket : boundOf(source, bucket)}, '2000-01-01Z')`;
  const [first, last] = (await connection.query<Range>(
    pg`SELECT ${asIsoText(pg`lower(bucket)`)} AS from, ${asIsoText(pg`upper(bucket)`)} AS to
      FROM lakets._rollup_registry, unnest(ARRAY[$2::timestamptz, $3::timestamptz - interval '1 microsecond']) AS edge,
        coldtier.bucket_at(edge, bucket_interval, ${origin}) AS bucket
      WHERE id = $1 ORDER BY edge`,
    [rollup.id, range.from, range.to],
  )) as [Range, Range];

  return { from: (await isWhole(first)) ? first.from : first.to, to: (await isWhole(last)) ? last.to : last.from };
}

/** Marks the buckets of a span as dirty. It needs a transaction. */
export async function invalidate(connection: Connection, { source, rollup }: Pair, { from, to }: Range): Promise<void> {
  if (from >= to) return;
  const span = pg`${instantOf(source, from)}, ${instantOf(source, to)} - interval '1 microsecond'`;
  await callLakeTs(connection, source, pg`lakets.invalidate_rollup_range(${quoteText(rollup.name)}, ${span})`);
}
