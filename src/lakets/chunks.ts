import type { Connection } from "../lakebase/lakebase.ts";
import { joinPg, type Pg, pg, quoteName, quoteText } from "../sql/postgres.ts";
import { ORDINARY_TIMES, type Range } from "../time.ts";
import { joined, without } from "../values/spans.ts";
import type { Source } from "./catalog.ts";
import type { Lease } from "./leases.ts";
import {
  asIsoText,
  asSpanEnd,
  type Child,
  END,
  isoOf,
  listChildren,
  type Partition,
  type Span,
  START,
} from "./partitions.ts";
import { chunkBoundOf, instantIn, isDated, isZoneless, onGrid } from "./zone.ts";

/**
 * A range of a ChronoTable's time.
 * - `hot`: its partition is the truth about its rows.
 * - `late`: it was dropped, and a partition covers it again. That partition lacks the rows from before the drop.
 * - `dropped`: nothing can be written to it. With a `lease`, the table shows re-heated rows there.
 *
 * A partition may serve several chunks, so read it within the chunk's range.
 */
export type Chunk = {
  /** ISO times in UTC. Only the first chunk can lack `from`, and only the last `to`: they reach to infinity. */
  from: string | null;
  to: string | null;
  lastWriteLsn: string | null;
  /** The rows without a time count here. True of the last chunk, where there is a default partition. */
  holdsNulls: boolean;
} & ({ state: "hot" | "late"; partition: Partition } | { state: "dropped"; lease?: Lease | undefined });

/** A row of LakeTS' metadata. */
interface Recorded extends Span {
  id: number;
  status: string;
  lastWriteLsn: string | null;
}

/** The dropped chunks within the times $2 come as runs, which have no id. */
const recordsOf = (source: Source) => pg`
  WITH own AS NOT MATERIALIZED (
    SELECT *, status = 'dropped' AND CASE WHEN range_start < range_end THEN tstzrange(range_start, range_end) <@ (SELECT $2::text::tstzmultirange) ELSE false END AS is_joined
    FROM lakets._chunk_metadata WHERE chronotable_id = $1
  ), records AS (
    SELECT id, range_start, range_end, status, last_write_lsn FROM own WHERE is_joined IS NOT TRUE
    UNION ALL
    SELECT -1, lower(run), upper(run), 'dropped', NULL
    FROM unnest((SELECT range_agg(tstzrange(range_start, range_end)) FROM own WHERE is_joined)) AS run
  )
  SELECT id::int, ${asSpanEnd(pg`low`)} AS from, ${asSpanEnd(pg`high`)} AS to, status, last_write_lsn::text AS "lastWriteLsn"
  FROM records, LATERAL (SELECT ${chunkBoundOf(source, pg`range_start`)}, ${chunkBoundOf(source, pg`range_end`)}) AS ends (low, high)
  ORDER BY range_start`;

/** LakeTS' record of a zoneless chunk may lie this far from its bounds. */
const ZONELESS_MARGIN = 2 * 86_400_000;

/** Oldest first. Each row of the table that is not re-heated is in exactly one. */
export async function listPartitions(connection: Connection, source: Source): Promise<Partition[]> {
  return (await listChildren(connection, source)).filter((child) => !child.lease).map((child) => child.partition);
}

/**
 * A ChronoTable's chunks, oldest first and without overlap. Each row of the table is in exactly one. There may be years
 * of dropped ones, so within the ranges of `asOne`, neighbours without a partition come as one.
 */
export async function listChunks(
  connection: Connection,
  source: Source,
  asOne: readonly Range[] = [],
): Promise<Chunk[]> {
  if (source.kind === "rollup") return [];
  const children = await listChildren(connection, source);
  const margin = isZoneless(source) ? ZONELESS_MARGIN : 0;
  const moved = (time: string, by: number) => (by ? new Date(Date.parse(time) + by).toISOString() : time);
  const runs = without(joined(asOne), children)
    .filter(({ from, to }) => Date.parse(to) - Date.parse(from) > 2 * margin)
    .map(({ from, to }) => `[${moved(from, margin)},${moved(to, -margin)})`);
  const recorded = await connection.query<Recorded>(recordsOf(source), [source.id, `{${runs}}`]);
  return shareEdges(source, children, cut(children, asBounds(source, children, recorded)));
}

/** The chunks that have a partition, and between them the runs of those that have none. */
export const outlineChunks = (connection: Connection, source: Source) =>
  listChunks(connection, source, [ORDINARY_TIMES]);

/** Where LakeTS' sessions are in another zone than the database's, the partitions that are left show by how much. */
function asBounds(source: Source, children: readonly Child[], recorded: Recorded[]): Recorded[] {
  if (!isZoneless(source)) return recorded;
  const own = new Map(children.filter((each) => !each.lease).map((child) => [child.partition.record?.id, child]));
  const shifts = recorded.map((row) => {
    const [from = Number.NaN, to] = (["from", "to"] as const).map(
      (end) => Date.parse(own.get(row.id)?.[end] ?? "") - Date.parse(row[end]),
    );
    return from === to && Math.abs(from) <= 86_400_000 ? from : undefined;
  });
  let shift = shifts.find((each) => each !== undefined) ?? 0;
  const read = (end: string) => {
    if (!isoOf(end)) return end;
    const moved = new Date(Date.parse(end) + shift).toISOString();
    return isDated(source) ? `${moved.slice(0, 10)}T00:00:00.000000Z` : moved.slice(0, -1) + end.slice(-4);
  };
  return recorded.map((row, index) => {
    shift = shifts[index] ?? shift;
    return { ...row, from: read(row.from), to: read(row.to) };
  });
}

/** For spans in order of their start, and times asked in order: the first span that holds the time. */
function walker<T extends Span>(spans: readonly T[]): (time: string) => T | undefined {
  let next = 0;
  return (time) => {
    while (next < spans.length && (spans[next] as T).to <= time) next++;
    const span = spans[next];
    return span && span.from <= time ? span : undefined;
  };
}

/** Cuts time at every bound of a partition or a record, and joins the pieces that are alike. */
function cut(children: readonly Child[], recorded: readonly Recorded[]): Chunk[] {
  const fallback = children.find((child) => child.partition.isDefault);
  const ranged = children.filter((child) => child !== fallback && child.from < child.to);
  const starting = new Map(ranged.map((child) => [child.from, child]));
  const byId = new Map(recorded.map((row) => [row.id, row]));
  const byStart = new Map(recorded.map((row) => [row.from, row]));
  // Whatever its status, a chunk has lost its rows if its own partition has given way to a wider one.
  const named = new Set(ranged.map((child) => child.partition.record?.id));
  const stands = (row: Recorded) => named.has(row.id) || (starting.get(row.from)?.to ?? END) <= row.to;
  const marked = new Set(ranged.filter((child) => child.markedLate).map((child) => child.partition.record?.id));
  const gone = recorded.filter((row) => row.status === "dropped" || marked.has(row.id) || !stands(row));
  const [childAt, goneAt, recordAt] = [walker(ranged), walker(gone), walker(recorded)];

  const edges = [...new Set([START, ...[...ranged, ...recorded].flatMap(({ from, to }) => [from, to]), END])].sort();
  const chunks: Chunk[] = [];
  let previous: { child: Child | undefined; lost: Recorded | undefined } | undefined;
  for (const [index, from] of edges.slice(0, -1).entries()) {
    const own = childAt(from);
    const child = own ?? fallback;
    const lost = goneAt(from) ?? (own ? undefined : recordAt(from));
    const to = isoOf(edges[index + 1] as string);
    const last = chunks.at(-1);
    if (last && previous && previous.child === child && previous.lost === lost) last.to = to;
    else if (child || lost) {
      const record = lost ?? byId.get(Number(own?.partition.record?.id)) ?? (own && byStart.get(own.from));
      const range = { from: isoOf(from), to, lastWriteLsn: record?.lastWriteLsn ?? null, holdsNulls: false };
      if (!child || child.lease) chunks.push({ ...range, state: "dropped", lease: child?.lease });
      else chunks.push({ ...range, state: lost || child.markedLate ? "late" : "hot", partition: child.partition });
    }
    previous = child || lost ? { child, lost } : undefined;
  }
  return chunks;
}

/**
 * No ISO time tells the infinities, far years and NULL apart, so the first and the last range can each have rows of
 * several partitions. Such a chunk is read through the table itself.
 */
function shareEdges(source: Source, children: readonly Child[], chunks: Chunk[]): Chunk[] {
  const fallback = children.find((child) => child.partition.isDefault)?.partition;
  const time = quoteName(String(source.time));
  for (const [end, beyond] of [
    ["from", START],
    ["to", END],
  ] as const) {
    const reaching = children.filter((child) => !child.partition.isDefault && child[end] === beyond);
    const leavesRest = fallback && (end === "to" || !reaching.some((child) => child.unbounded.from));
    const sharing = [...reaching.map((child) => child.partition), ...(leavesRest ? [fallback] : [])];
    const [partition] = sharing;
    if (!partition) continue;
    let chunk = chunks.at(end === "from" ? 0 : -1);
    if (!chunk || chunk[end] !== null || chunk.state === "dropped") {
      const inner = chunk?.[end] ?? null;
      if (chunk && !inner) continue;
      const range = end === "from" ? { from: null, to: inner } : { from: inner, to: null };
      chunk = { ...range, lastWriteLsn: null, holdsNulls: false, state: "late", partition };
      chunks.splice(end === "from" ? 0 : chunks.length, 0, chunk);
    }
    chunk.holdsNulls ||= end === "to" && fallback !== undefined;
    if (sharing.some((each) => each !== chunk.partition))
      chunk.partition = { ...chunk.partition, relation: source.relation, condition: inChunk(time, chunk) };
  }
  return chunks;
}

/** True of a chunk's rows, in the table or in the shadow. `time` is the quoted time column. */
export function inChunk(time: Pg, { from, to, holdsNulls }: Pick<Chunk, "from" | "to" | "holdsNulls">): Pg {
  const tests = [
    from ? pg`${time} >= ${quoteText(from)}::timestamptz` : [],
    to ? pg`${time} < ${quoteText(to)}::timestamptz` : [],
  ];
  const within = joinPg([pg`${time} IS NOT NULL`, ...tests.flat()], " AND ");
  return holdsNulls ? pg`(${within} OR ${time} IS NULL)` : pg`(${within})`;
}

/** A role may have SELECT on the table and not on its partitions. It then reads the table, under the partition's condition. */
export const readableRelation = (source: Pick<Source, "relation">, { isReadable, relation }: Partition) =>
  isReadable ? relation : source.relation;

/** How long the chunks are that LakeTS makes from now on. */
export async function chunkSeconds(connection: Connection, { id }: Source): Promise<number> {
  const statement = pg`SELECT extract(epoch FROM chunk_interval)::float8 AS seconds FROM lakets._chronotable_registry WHERE id = $1`;
  return Number((await connection.query(statement, [id]))[0]?.seconds);
}

/** The chunks that LakeTS would now make for the times that a query gives, oldest first. */
export function chunksFor(connection: Connection, source: Source, times: Pg, values: unknown[]): Promise<Range[]> {
  const width = pg`(SELECT make_interval(secs => extract(epoch FROM chunk_interval)) FROM lakets._chronotable_registry WHERE id = ${source.id})`;
  const statement = pg`
    SELECT ${asIsoText(chunkBoundOf(source, pg`start`))} AS from, ${asIsoText(chunkBoundOf(source, pg`start + ${width}`))} AS to
    FROM (SELECT DISTINCT ${onGrid(source, width, instantIn(source, pg`moment`))} AS start FROM (${times}) AS times (moment)) AS starts
    ORDER BY start`;
  return connection.query<Range>(statement, values);
}
