import { takeCensus } from "../archive/claims.ts";
import { isExpired } from "../archive/expiry.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { listSources } from "../lakets/catalog.ts";
import { invalidate, refreshRollup, rollupsOf, wholeBuckets } from "../lakets/rollups.ts";
import { inPostgres } from "../lakets/session.ts";
import { pg } from "../sql/postgres.ts";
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
      for (const range of joined(ranges)) {
        const isWhole = async (bucket: Range) => {
          if (covers(range, bucket) || (await hasAllOf(restoring, connection, bucket))) return true;
          warn(
            `The RollUp ${rollup.name} keeps its values for ${describeRange(bucket)}, as Postgres has only a part of that bucket. A write to it would have LakeTS recompute it from that part.`,
          );
          return false;
        };
        spans.push(await wholeBuckets(connection, { source, rollup }, range, isWhole));
      }
      await yielding(connection, project.signal, async () => {
        await connection.script(pg`SET LOCAL coldtier.whole_buckets = on`);
        for (const span of spans) await invalidate(connection, { source, rollup }, span);
        await refreshRollup(connection, source, rollup);
      });
    }
    return rollups.map(({ name }) => name);
  });
}

async function hasAllOf({ project, source, state }: Restoring, connection: Connection, bucket: Range) {
  const [archived] = await takeCensus(project, state.definition, [bucket]);
  const [held] = await connection.query(pg`SELECT count(*) FROM ${source.relation} WHERE ${within(source, bucket)}`);
  return !isExpired(state, bucket) && Number(held?.count) >= Number(archived?.rows);
}
