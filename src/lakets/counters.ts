import { z } from "zod";
import type { Connection } from "../lakebase/lakebase.ts";
import { pg } from "../sql/postgres.ts";
import { total } from "../total.ts";
import type { Mirrored } from "./mirror.ts";

// Postgres counts the writes to each table. While the mirror works, the shadow's counts rise just as the partitions' do.
// They may also part for a harmless reason, such as a statement that failed, so they only say when to compare the rows.

const counterSchema = z.object({
  /** Row versions. An update adds one and removes one. */
  added: z.number(),
  removed: z.number(),
  /** Changes with what is not counted: a truncation, a rewrite, a trigger that was switched off, a loss of the counts. */
  version: z.string(),
  hasPages: z.boolean(),
});

/** By the OID of a partition, or of the shadow. */
export const countersSchema = z.record(z.string(), counterSchema);
export type Counters = z.infer<typeof countersSchema>;

// This opens no partition.
const COUNTERS = pg`
  WITH RECURSIVE family (oid, head) AS (
    SELECT oid, oid FROM pg_class WHERE oid = ANY ($1::oid[])
    UNION ALL SELECT inhrelid, head FROM family JOIN pg_inherits ON inhparent = family.oid
  ), epoch AS (
    SELECT concat_ws(' ', oid, pg_postmaster_start_time(), pg_stat_get_db_stat_reset_time(oid),
      CASE WHEN NOT current_setting('track_counts')::bool THEN clock_timestamp() END) AS epoch
    FROM pg_database WHERE datname = current_database()
  )
  SELECT head::text AS oid,
    sum(pg_stat_get_tuples_inserted(family.oid) + pg_stat_get_tuples_updated(family.oid))::float8 AS added,
    sum(pg_stat_get_tuples_deleted(family.oid) + pg_stat_get_tuples_updated(family.oid))::float8 AS removed,
    left(md5(string_agg(concat_ws(' ', epoch, family.oid, relfilenode, mirror.oid, mirror.xmin), ',' ORDER BY family.oid)), 12) AS version,
    bool_or(relpages > 0) AS "hasPages"
  FROM family JOIN pg_class USING (oid) CROSS JOIN epoch
  LEFT JOIN pg_trigger AS mirror ON tgrelid = family.oid AND tgname = 'trg_lakets_sync'
  GROUP BY head`;

/** Of the shadow, and of those of these partitions that still exist. */
export async function readCounters(connection: Connection, { shadow }: Mirrored, partitions: readonly string[]) {
  const rows = await connection.query<Counters[string] & { oid: string }>(COUNTERS, [[shadow.oid, ...partitions]]);
  return Object.fromEntries(rows.map(({ oid, ...counter }) => [oid, counter])) as Counters;
}

/** Whether the shadow has had as many writes as the partitions between two readings, and nothing else has happened. */
export function isInStep({ shadow }: Mirrored, before: Counters, now: Counters): boolean {
  const rises = Object.entries(now).map(([oid, own]) => {
    const earlier = before[oid];
    const sign = oid === shadow.oid ? -1 : 1;
    // A new partition's rows must all have been counted.
    const isSame = earlier ? earlier.version === own.version : sign > 0 && (own.added > 0 || !own.hasPages);
    return {
      isSame,
      added: sign * (own.added - (earlier?.added ?? 0)),
      removed: sign * (own.removed - (earlier?.removed ?? 0)),
    };
  });
  return (
    rises.every(({ isSame }) => isSame) &&
    total(rises, ({ added }) => added) === 0 &&
    total(rises, ({ removed }) => removed) === 0
  );
}

/** It changes whenever the shadow loses its rows without a delete: in a truncation, or as sync is restarted. */
export async function readShadowFile(connection: Connection, { shadow }: Mirrored): Promise<string> {
  const [row] = await connection.query(pg`SELECT pg_relation_filenode($1::oid)::text AS file`, [shadow.oid]);
  return `${shadow.oid}/${row?.file}`;
}
