import { takeCensus } from "../archive/claims.ts";
import { isExpired } from "../archive/expiry.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { listSources, type Source } from "../lakets/catalog.ts";
import { asIsoText } from "../lakets/partitions.ts";
import { refreshRollup, rollupsOf } from "../lakets/rollups.ts";
import { inPostgres } from "../lakets/session.ts";
import { boundOf, callLakeTs, instantOf, isZoneless } from "../lakets/zone.ts";
import { pg, quoteName, quoteText } from "../sql/postgres.ts";
import { describeRange, type Range } from "../time.ts";
import { covers, joined } from "../values/spans.ts";
import { within } from "../verify/postgres-side.ts";
import type { Restoring } from "./plan.ts";

/**
 * Has LakeTS recompute the buckets of these ranges, and returns the RollUps' names. It does so at once: a bucket that is
 * still dirty when retention drops its chunk would be deleted.
 */
export function recomputeRollups(
  restoring: Restoring,
  ranges: readonly Range[],
  warn: (message: string) => void,
): Promise<string[]> {
  const { project, source } = restoring;
  return inPostgres(project, async (connection) => {
    const rollups = ranges.length > 0 ? await rollupsOf(connection, await listSources(connection), source) : [];
    for (const rollup of rollups) {
      const spans: Range[] = [];
      for (const range of joined(ranges)) spans.push(await wholeBuckets(restoring, connection, rollup, range, warn));
      await yielding(connection, project.signal, async () => {
        await connection.script(pg`SET LOCAL coldtier.whole_buckets = on`);
        for (const { from, to } of spans.filter(({ from, to }) => from < to)) {
          const span = pg`${instantOf(source, from)}, ${instantOf(source, to)} - interval '1 microsecond'`;
          await callLakeTs(connection, source, pg`lakets.invalidate_rollup_range(${quoteText(rollup.name)}, ${span})`);
        }
        await refreshRollup(connection, source, rollup);
      });
    }
    return rollups.map(({ name }) => name);
  });
}

/** The span of the range's buckets, without one at either end of which the table has only a part. */
async function wholeBuckets(
  { project, source, state }: Restoring,
  connection: Connection,
  rollup: Source,
  range: Range,
  warn: (message: string) => void,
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

  async function isWhole(bucket: Range): Promise<boolean> {
    if (covers(range, bucket)) return true;
    const [archived] = await takeCensus(project, state.definition, [bucket]);
    const [held] = await connection.query(pg`SELECT count(*) FROM ${source.relation} WHERE ${within(source, bucket)}`);
    if (!isExpired(state, bucket) && Number(held?.count) >= Number(archived?.rows)) return true;
    warn(
      `The RollUp ${rollup.name} keeps its values for ${describeRange(bucket)}, as Postgres has only a part of that bucket. A write to it would have LakeTS recompute it from that part.`,
    );
    return false;
  }
  return { from: (await isWhole(first)) ? first.from : first.to, to: (await isWhole(last)) ? last.to : last.from };
}
