import { outputsOf } from "../archive/definition.ts";
import type { Project } from "../project.ts";
import { id, qualified, type Sql, sql } from "../sql/fragment.ts";
import { asText, cast } from "../sql/functions.ts";
import { isoTime } from "../time.ts";
import type { TableOverview } from "./overview.ts";
import { inRange, segmentNumber } from "./verify/ranges.ts";
import { segmentsOf } from "./verify/segments.ts";

/**
 * Where a range's rows are. `cold` and `missing` chunks have been dropped, and the archive has rows of them or has none.
 * With one side unread, all that is known is `dropped`, or `archived`.
 */
export type Tier = "hot" | "cold" | "reheated" | "missing" | "dropped" | "archived";

export interface TimelineRange {
  from: string;
  to: string;
  tier: Tier;
}

/** By the position of a segment: the times of its first and its last archived row. */
export type Archived = ReadonlyMap<number, { from: string; to: string }>;

/** The times that ISO text sorts. */
const ORDINARY = { from: "0001-01-02T00:00:00.000000Z", to: "9999-12-30T00:00:00.000000Z" };

export async function readArchived(project: Project, { table, state, chunks }: TableOverview): Promise<Archived> {
  const time = state?.definition.columns.find(({ name }) => name === state.definition.time);
  if (!time) return new Map();
  const type = time.type === "TIMESTAMP" ? time.type : "TIMESTAMP_NTZ";
  const text = (moment: Sql) => asText(cast(moment, type), type);
  const statement = sql`
    SELECT
      ${cast(segmentNumber(time, segmentsOf(chunks, {})), "INT")} AS part,
      ${text(sql`min(${id(time.name)})`)} AS first_at,
      ${text(sql`max(${id(time.name)})`)} AS last_at
    FROM ${qualified(outputsOf(project.config.lakehouse, table).archive)}
    WHERE ${inRange(time, ORDINARY)}
    GROUP BY 1
  `;
  const rows = await (await project.lakehouse()).query(statement, project);
  const iso = (value: unknown) => isoTime(String(value)).replace("Z", "000Z");
  return new Map(rows.map((row) => [Number(row.part), { from: iso(row.first_at), to: iso(row.last_at) }]));
}

/** A table's ranges up to now, oldest first. `archived` is undefined where the lakehouse could not be read. */
export function timelineOf({ chunks, leases }: TableOverview, archived: Archived | undefined): TimelineRange[] {
  const now = new Date().toISOString();
  const ranges: TimelineRange[] = [];
  for (const [index, { from, to, partition, isChunk }] of segmentsOf(chunks, {}).entries()) {
    const rows = archived?.get(index);
    const range = isChunk && from && to ? { from, to } : rows;
    if (!range || range.from > now) continue;
    const [start, end] = [Date.parse(range.from), Date.parse(range.to)];
    const leased = leases.some(
      (lease) => lease.attached && Date.parse(lease.from) < end && Date.parse(lease.to) > start,
    );

    let tier: Tier = rows ? "cold" : archived ? "missing" : "dropped";
    if (partition) tier = "hot";
    else if (leased) tier = "reheated";
    else if (chunks.length === 0) tier = "archived";

    const last = ranges.at(-1);
    if (last?.tier === tier && last.to === range.from) last.to = range.to;
    else ranges.push({ ...range, tier });
  }
  return ranges;
}
