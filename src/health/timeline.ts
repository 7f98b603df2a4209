import { inSlices } from "../archive/claims.ts";
import { outputsOf, timeColumnOf } from "../archive/definition.ts";
import { boundsOf } from "../lakets/leases.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { id, qualified, type Sql, sql } from "../sql/fragment.ts";
import { asText, cast } from "../sql/functions.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import { fullTime, isoTime, ORDINARY_TIMES, type Range } from "../time.ts";
import { inRanges, segmentNumber } from "../values/ranges.ts";
import { cutAt, inside, isBounded, joined, overlapping, overlaps, without } from "../values/spans.ts";
import { cutInto } from "../verify/postgres-side.ts";
import { type Segment, segmentsOf } from "../verify/segments.ts";
import { countedRanges, type TableOverview } from "./overview.ts";

/**
 * Where a range's rows are. `cold` and `missing` chunks have been dropped, and the archive has rows of them or has none.
 * A `late` one has been dropped too, and Postgres has rows that came after that.
 * With one side unread, all that is known is `dropped`, or `archived`.
 */
export type Tier = "hot" | "cold" | "late" | "reheated" | "missing" | "dropped" | "archived" | "expired";

export interface TimelineRange {
  from: string;
  to: string;
  tier: Tier;
}

/** By the position of a segment: the times of its first and its last archived row. */
export type Archived = ReadonlyMap<number, { from: string; to: string }>;

/** It looks only where neither a seal nor a partition tells the tier, and at all rows before the ISO time `before`. */
export async function readArchived(project: Project, own: TableOverview, before?: string): Promise<Archived> {
  const { table, state, chunks } = own;
  const time = state && timeColumnOf(state.definition);
  const archived = new Map<number, { from: string; to: string }>();
  if (!time) return archived;
  const sealed = countedRanges(state);
  const isKnown = (segment: Segment) =>
    isBounded(segment) &&
    segment.isChunk &&
    (segment.partition ? !segment.partition.isDefault : without([segment], sealed).length === 0);
  const wanted = segmentsOf(chunks, {}).flatMap((segment, index) => {
    if (!isKnown(segment)) return { from: segment.from, to: segment.to, index };
    return before ? inside([{ from: segment.from, to: segment.to, index }], [{ from: null, to: before }]) : [];
  });
  const type = time.type === "TIMESTAMP" ? time.type : "TIMESTAMP_NTZ";
  const text = (moment: Sql) => asText(cast(moment, type), type);
  const iso = (value: unknown) => fullTime(isoTime(String(value)));
  for (const slice of inSlices(wanted)) {
    const statement = sql`
      SELECT
        ${cast(segmentNumber(time, slice), "INT")} AS part,
        ${text(sql`min(${id(time.name)})`)} AS first_at,
        ${text(sql`max(${id(time.name)})`)} AS last_at
      FROM ${qualified(outputsOf(project.config.lakehouse, table).archive)}
      WHERE ${inRanges(time, joined(inside(slice, [ORDINARY_TIMES]).filter(isBounded)))}
      GROUP BY 1
    `;
    for (const row of await (await project.lakehouse()).query(statement, project))
      archived.set(Number(slice[Number(row.part)]?.index), { from: iso(row.first_at), to: iso(row.last_at) });
  }
  return archived;
}

/** By the position of a late segment: how many rows the table has in it. One without rows is absent. */
export async function countLate(project: Project, { source, chunks }: TableOverview): Promise<Map<number, number>> {
  const segments = segmentsOf(chunks, {});
  const holders = new Map<Pg, number[]>();
  for (const [index, { late }] of segments.entries()) {
    if (late) holders.set(late.relation, holders.get(late.relation)?.toSpliced(1, 1, index) ?? [index]);
  }
  const counts = new Map<number, number>();
  if (!source || holders.size === 0) return counts;
  await inPostgres(project, async (connection) => {
    for (const [relation, [first = 0, last = first]] of holders) {
      const { part, where, edges } = cutInto(source as Mirrored, segments.slice(first, last + 1));
      const rows = await connection.query(
        pg`SELECT ${part} AS part, count(*) FROM ${relation} WHERE ${where} GROUP BY 1`,
        [edges],
      );
      for (const row of rows) counts.set(first + Number(row.part), Number(row.count));
    }
  });
  return counts;
}

/**
 * A table's ranges up to now, oldest first. `archived` is undefined where the lakehouse could not be read, and
 * `lateRows` where the late partitions could not. `empty` are the seals without rows.
 */
export function timelineOf(
  { chunks, leases, state }: TableOverview,
  archived: Archived | undefined,
  lateRows?: ReadonlyMap<number, number>,
  empty: readonly Range[] = [],
): TimelineRange[] {
  const now = fullTime(new Date().toISOString());
  // A lease's partition spans a whole chunk, of which it may hold only some days.
  const leased = joined(leases.flatMap(({ attached, ranges }) => (attached ? ranges.map(boundsOf) : [])));
  const expired = state?.sealing?.expired ?? [];
  const sealedIn = overlapping(archived ? countedRanges(state) : []);
  const emptyIn = overlapping(empty);
  const ranges: TimelineRange[] = [];
  for (const [index, { from, to, partition, late, isChunk }] of segmentsOf(chunks, {}).entries()) {
    const rows = archived?.get(index);
    // Where only a default partition covers time, there is nothing to show but its rows.
    const isShown = isChunk && !partition?.isDefault;
    const range = isShown ? { from: from ?? rows?.from ?? to, to: to ?? [now, rows?.to ?? ""].sort()[1] } : rows;
    if (!range?.from || !range.to || range.from > now) continue;

    let tier: Tier | undefined;
    if (partition) tier = "hot";
    else if (late && lateRows?.has(index) !== false) tier = "late";
    else if (chunks.length === 0) tier = "archived";

    for (const part of cutAt([{ from: range.from, to: range.to }], [...leased, ...expired, ...emptyIn({ from, to })])) {
      const hasRows = isShown && sealedIn(part).length > 0 ? emptyIn(part).length === 0 : rows;
      let own: Tier = tier ?? (hasRows ? "cold" : archived ? "missing" : "dropped");
      if (isChunk && leased.some((each) => overlaps(each, part))) own = "reheated";
      if (!partition && !late && expired.some((each) => overlaps(each, part))) own = "expired";
      const last = ranges.at(-1);
      if (last?.tier === own && last.to === part.from) last.to = part.to;
      else ranges.push({ ...part, tier: own });
    }
  }
  return ranges;
}
