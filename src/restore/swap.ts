import type { Connection } from "../lakebase/lakebase.ts";
import { whenFree } from "../lakebase/yielding.ts";
import type { Source } from "../lakets/catalog.ts";
import { hasRow } from "../lakets/mirror.ts";
import type { Partition } from "../lakets/partitions.ts";
import type { Project } from "../project.ts";
import { type Pg, pg, quoteName } from "../sql/postgres.ts";

// Inserting under indexes takes several times as long as building them afterwards. So an empty partition gives way to
// the staged table, provided that nothing would be lost with it, and that attaching needs no scan under the lock.

const IS_BARE = pg`
  SELECT FROM pg_class AS own, pg_class AS staged, pg_partitioned_table
  WHERE own.oid = $1::oid AND staged.oid = $2::regclass AND partrelid = $3::oid AND partdefid = 0
    AND own.relkind = 'r' AND own.reloptions IS NULL AND NOT own.relrowsecurity
    AND (own.relowner, own.relnamespace, own.reltablespace, own.relreplident, own.relacl::text)
      IS NOT DISTINCT FROM (staged.relowner, staged.relnamespace, staged.reltablespace, staged.relreplident, staged.relacl::text)
    AND NOT EXISTS (SELECT FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = own.oid AND NOT relispartition)
    AND NOT EXISTS (
      SELECT FROM pg_trigger WHERE tgrelid = own.oid AND (tgparentid = 0 OR tgenabled <> 'O')
        AND tgname NOT IN ('coldtier_watch', 'coldtier_watch_truncate', 'trg_lakets_touch_chunk'))
    AND NOT EXISTS (
      SELECT FROM pg_constraint
      WHERE conrelid = own.oid AND (contype = 'f' OR contype = 'c' AND coninhcount = 0 AND conname <> 'coldtier_watch') OR confrelid IN (own.oid, partrelid))
    AND NOT EXISTS (
      SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = own.oid
        AND classid = ANY ('{pg_rewrite, pg_publication_rel, pg_policy, pg_proc}'::regclass[]))`;

export async function canSwap(
  connection: Connection,
  source: Source,
  partition: Partition,
  staged: Pg,
): Promise<boolean> {
  return (
    (await connection.query(IS_BARE, [partition.oid, staged, source.oid])).length > 0 &&
    !(await hasRow(connection, partition))
  );
}

/** Call it last in a transaction, as it locks the ChronoTable. False if the partition has got a row meanwhile. */
export async function swapIn(
  project: Project,
  connection: Connection,
  source: Source,
  partition: Partition,
  staged: Pg,
) {
  await whenFree(connection, project.signal, pg`LOCK TABLE ONLY ${source.relation}, ${partition.relation}`);
  if (await hasRow(connection, partition)) return false;
  const [own] = await connection.query<{ bounds: Pg; mark: Pg }>(
    pg`WITH gone AS (DELETE FROM coldtier.staging WHERE relation = $2::regclass RETURNING id)
      SELECT pg_get_expr(relpartbound, oid) AS bounds, quote_ident('coldtier_' || id) AS mark FROM pg_class, gone WHERE oid = $1::oid`,
    [partition.oid, staged],
  );
  const { bounds, mark } = own as NonNullable<typeof own>;
  await connection.script(pg`
    DROP TABLE ${partition.relation};
    ALTER TABLE ${staged} RENAME TO ${quoteName(partition.name)};
    ALTER TABLE ${source.relation} ATTACH PARTITION ${partition.relation} ${bounds};
    ALTER TABLE ${partition.relation} DROP CONSTRAINT ${mark}`);
  return true;
}
