import type { Connection } from "../lakebase/lakebase.ts";
import { pg } from "../sql/postgres.ts";
import type { Range } from "../time.ts";
import { isBounded } from "../values/spans.ts";
import type { Source } from "./catalog.ts";
import type { Chunk } from "./chunks.ts";
import { asIsoText, type Partition } from "./partitions.ts";

/** Why a chunk is not cleared. One that `differs` stays so until someone mends it; any other may clear by itself. */
export interface Obstacle {
  differs: boolean;
  reason: string;
  /** The RollUp whose refresh it waits for, and the ISO time before which that cannot help. */
  rollup?: string;
  until?: string;
}

/** What the gate knows of a chunk that has ended. */
export interface Clearance {
  /** The id of LakeTS' record. */
  chunk: number;
  /** The OID of the partition that is, or was, watched. */
  partition: string | null;
  /** What `maintain` found, unless the partition has been written to since. It outlives the partition. */
  proof: unknown;
  /** Retention may drop it. */
  isCleared: boolean;
  obstacle: Obstacle | null;
  /** When it was cleared, or else first found shut. */
  since: string;
}

export interface Gate {
  /** False if its triggers have been dropped or disabled. */
  works: boolean;
  clearances: Clearance[];
}

const GATE = pg`
  SELECT coldtier.gate_works() AS works, coalesce((
    SELECT json_agg(json_build_object(
      'chunk', chunk_id, 'partition', relations[1]::oid::text, 'obstacle', obstacle, 'since', ${asIsoText(pg`since`)},
      'proof', CASE WHEN coldtier.is_unwritten(own) THEN proof END,
      'isCleared', coldtier.is_cleared(own) AND coalesce(storage = coldtier.storage_version(relations[1]), false)))
    FROM coldtier.clearance AS own WHERE own.parent = gate.parent), '[]') AS clearances
  FROM coldtier.gate WHERE parent = $1::oid AND chronotable_id = $2`;

/** Undefined if the table has none. */
export async function readGate(connection: Connection, source: Source): Promise<Gate | undefined> {
  const [schema] = await connection.query(pg`SELECT to_regclass('coldtier.gate') IS NOT NULL AS installed`);
  if (!schema?.installed || source.kind !== "chronotable") return undefined;
  return (await connection.query<Gate>(GATE, [source.oid, source.id]))[0];
}

export const clearanceOf = (gate: Gate | undefined, { record }: Partition) =>
  gate?.clearances.find(({ chunk }) => chunk === record?.id);

export function isCleared(gate: Gate | undefined, partition: Partition): boolean {
  const own = clearanceOf(gate, partition);
  return Boolean(own?.isCleared && own.partition === partition.oid && partition.record?.status !== "dropped");
}

export type Ended = Partition & Range;

/** The partitions that hold these chunks' rows and have ended, oldest first. */
export function endedPartitions(chunks: readonly Chunk[], now: Date): Ended[] {
  const partitions = new Map(
    chunks.flatMap((chunk) => (chunk.state === "dropped" ? [] : [[chunk.partition.oid, chunk.partition] as const])),
  );
  return [...partitions.values()].filter(isBounded).filter(({ to, isDefault }) => !isDefault && Date.parse(to) <= +now);
}
