import type { Connection } from "./lakebase.ts";
import type { Source } from "./lakets.ts";
import { listLeases } from "./leases.ts";

/** A table that holds a source's own rows: a partition that is not re-heated, or a RollUp's one table. */
export interface Partition {
  oid: string;
  /** Quoted, with its schema. */
  relation: string;
  /** Its bounds, as ISO times in UTC with six decimals. An open end has none. */
  from: string | null;
  to: string | null;
  /** True of the rows that belong in it, in the table or in the shadow. */
  condition: string;
  /** The view that keeps retention off it during a backfill, and whether that view exists. */
  hold: string;
  held: boolean;
}

/** A chunk's range. `hot` ones have a partition, which is the truth about their rows. */
export type Chunk = { from: string; to: string; lastWriteLsn: string | null } & (
  | { state: "hot"; partition: Partition }
  | { state: "dropped" }
);

export const asIsoText = (time: string) => `to_char((${time})::timestamptz, 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')`;

const PARTITIONS = `
  SELECT part.oid::text, format('%I.%I', nspname, relname) AS relation,
    ${asIsoText("substring(bound FROM $$FROM \\('(.*?)'\\)$$)")} AS from,
    ${asIsoText("substring(bound FROM $$TO \\('(.*?)'\\)$$)")} AS to,
    coalesce(pg_get_partition_constraintdef(part.oid), 'true') AS condition,
    format('%I.%I', nspname, hold) AS hold,
    EXISTS (SELECT FROM pg_class WHERE relname = hold AND relnamespace = part.relnamespace) AS held
  FROM pg_class AS part
  JOIN pg_namespace ON pg_namespace.oid = relnamespace,
    pg_get_expr(relpartbound, part.oid) AS bound, CAST('_coldtier_hold_' || part.oid AS name) AS hold
  WHERE part.oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = $1::oid UNION ALL SELECT $1::oid)
    AND relkind = 'r'
  ORDER BY 3 NULLS FIRST`;

const METADATA = `
  SELECT ${asIsoText("range_start")} AS from, ${asIsoText("range_end")} AS to, status, last_write_lsn::text AS "lastWriteLsn"
  FROM lakets._chunk_metadata WHERE chronotable_id = $1 ORDER BY range_start`;

/** Oldest first. */
export async function listPartitions(connection: Connection, source: Source): Promise<Partition[]> {
  const partitions = await connection.query<Partition>(PARTITIONS, [source.oid]);
  const leased = new Set((await listLeases(connection)).map((lease) => lease.partition));
  return partitions.filter((partition) => !leased.has(partition.relation));
}

/**
 * A ChronoTable's chunks, oldest first and without overlap. A partition that was created again over a dropped chunk
 * lacks that chunk's rows, so it counts as dropped.
 */
export async function listChunks(connection: Connection, source: Source): Promise<Chunk[]> {
  if (source.kind === "rollup") return [];
  const partitions = await listPartitions(connection, source);
  const recorded = await connection.query<Omit<Chunk, "state"> & { status: string }>(METADATA, [source.id]);
  const stamps = new Map(recorded.map((row) => [row.from, row.lastWriteLsn]));
  const overlap = (a: Span, b: Span) => (a.from ?? "") < (b.to ?? "~") && (b.from ?? "") < (a.to ?? "~");
  const bounded = partitions.filter((each): each is Partition & Span<string> => each.from !== null && each.to !== null);

  const gone = recorded.filter((row) => row.status === "dropped" || !bounded.some((each) => overlap(each, row)));
  const chunks: Chunk[] = [
    ...gone.map(({ from, to, lastWriteLsn }) => ({ from, to, lastWriteLsn, state: "dropped" as const })),
    ...bounded.map((partition) => {
      const range = { from: partition.from, to: partition.to, lastWriteLsn: stamps.get(partition.from) ?? null };
      const recreated = gone.some((row) => overlap(row, partition));
      return recreated ? { ...range, state: "dropped" as const } : { ...range, state: "hot" as const, partition };
    }),
  ];
  let reached = "";
  return chunks
    .sort((a, b) => (a.from < b.from ? -1 : 1))
    .flatMap((chunk) => {
      if (chunk.to <= reached) return [];
      const from = chunk.from < reached ? reached : chunk.from;
      reached = chunk.to;
      return [{ ...chunk, from }];
    });
}

interface Span<Time = string | null> {
  from: Time;
  to: Time;
}
