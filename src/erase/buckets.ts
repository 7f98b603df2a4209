import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { listSources, type Source } from "../lakets/catalog.ts";
import { outlineChunks } from "../lakets/chunks.ts";
import { originsOf } from "../lakets/lineage.ts";
import { asIsoText } from "../lakets/partitions.ts";
import { HAS_NO_MONTHS, IS_DIRTY, refreshRollup, rollupsOf } from "../lakets/rollups.ts";
import { inPostgres } from "../lakets/session.ts";
import { boundOf, callLakeTs, instantOf } from "../lakets/zone.ts";
import type { Project } from "../project.ts";
import { type Pg, pg, quoteName } from "../sql/postgres.ts";
import type { Range } from "../time.ts";
import type { Batch } from "./batches.ts";

// RollUps stop counting erased rows, whether or not LakeTS' triggers would have told them.

/** The parameters $2 and $3 of `meetsCold`. */
async function coldBounds(connection: Connection, source: Source) {
  const cold = (await outlineChunks(connection, source)).filter(({ state }) => state !== "hot");
  return [cold.map(({ from }) => from), cold.map(({ to }) => to)];
}

const meetsCold = (source: Source, from: Pg, to: Pg) => pg`EXISTS (
  SELECT FROM unnest($2::timestamptz[], $3::timestamptz[]) AS cold (low, high)
  WHERE tstzrange(low, high) && tstzrange(${boundOf(source, from)}, ${boundOf(source, to)}))`;

const bucketMeetsCold = (source: Source) => meetsCold(source, pg`bucket_start`, pg`bucket_start + bucket_interval`);

/** Reads what `dirtying` needs, which is then quick enough to run under the rows' locks. */
export async function bucketsOf(connection: Connection, source: Source) {
  const ids = (await rollupsOf(connection, await listSources(connection), source)).map(({ id }) => id);
  const cold = ids.length > 0 ? await coldBounds(connection, source) : [];
  const time = pg`${quoteName(String(source.time))}::timestamptz`;

  /** Marks the buckets of a batch as dirty in the transaction that deletes it, so that no kill comes between the two. */
  async function dirtying<T>(batch: Batch, remove: () => Promise<T>): Promise<T> {
    if (ids.length === 0) return remove();
    const [last] = await connection.query(
      pg`SELECT coalesce(max(id), 0)::text AS id FROM lakets._rollup_invalidation_log`,
    );
    for (const rows of batch) {
      const ends = pg`SELECT ${asIsoText(pg`min(${time})`)} AS from, ${asIsoText(pg`max(${time})`)} AS to FROM ${rows} AND isfinite(${time}) HAVING count(*) > 0`;
      for (const { from, to } of await connection.query<Range>(ends))
        await callLakeTs(
          connection,
          source,
          pg`lakets.invalidate_rollup_range(name, ${instantOf(source, from)}, ${instantOf(source, to)}) FROM lakets._rollup_registry
            WHERE id IN (${ids.map((id) => pg`${id}`)}) AND ${HAS_NO_MONTHS}`,
        );
    }
    const result = await remove();
    // LakeTS recomputes a bucket from the rows in Postgres, which would lose those of a dropped chunk.
    await connection.query(
      pg`DELETE FROM lakets._rollup_invalidation_log AS entry USING lakets._rollup_registry AS rollup
        WHERE entry.id > $1::int8 AND entry.xmin = pg_current_xact_id()::xid AND rollup.id = rollup_id AND ${bucketMeetsCold(source)}`,
      [last?.id, ...cold],
    );
    return result;
  }
  return { dirtying };
}

/** Recomputes the dirty buckets now: one that is still dirty when retention drops its chunk would be deleted. */
export function refreshDirtyRollups(project: Project, source: Source): Promise<void> {
  // A refresh also takes the last two buckets.
  const isLast = meetsCold(source, pg`watermark - bucket_interval`, pg`'infinity'::timestamptz`);
  const statement = pg`
    SELECT bool_or(${IS_DIRTY}) AS "isDirty", bool_or(${bucketMeetsCold(source)} OR ${isLast}) AS "wouldErode"
    FROM lakets._rollup_registry AS rollup JOIN lakets._rollup_invalidation_log ON rollup_id = rollup.id WHERE rollup.id = $1`;
  return inPostgres(project, async (connection) => {
    const sources = await listSources(connection);
    for (const rollup of await rollupsOf(connection, sources, source)) {
      const [found] = await connection.query(statement, [rollup.id, ...(await coldBounds(connection, source))]);
      // One whose query fails is reported as a copy.
      if (!found?.isDirty || !(await originsOf(connection, sources, rollup))) continue;
      const message = `The RollUp ${rollup.name} counts the rows until LakeTS refreshes it. That would also recompute a bucket that has lost a chunk, so it is not done now.`;
      if (found.wouldErode) project.notify({ kind: "warning", table: source.table, message });
      else await yielding(connection, project.signal, () => refreshRollup(connection, source, rollup));
    }
  });
}
