import { z } from "zod";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import { cast, ordinal } from "../sql/functions.ts";
import { isoTime } from "../time.ts";
import type { ArchiveState } from "./state.ts";
import type { Bound } from "./statements/all.ts";
import { isOfTransaction } from "./statements/kinds.ts";
import { positionAt, subjectOf } from "./statements/subject.ts";

/** A view's bound, with how many events the archive had applied by then, and when the last of them arrived. */
export const boundSchema = z.object({
  origin: z.string(),
  position: z.string(),
  events: z.number(),
  arrivedAt: z.string(),
}) satisfies z.ZodType<Bound>;

export type DatedBound = z.infer<typeof boundSchema>;

/** Altering a view drops its columns' comments for a moment, so the bound moves only once a query would gain by it. */
const DUE = { shareOfEvents: 0.02, events: 10_000, milliseconds: 7 * 86_400_000 };

export function isDue(bound: DatedBound | undefined, { progress }: ArchiveState): boolean {
  if (!progress.origin || !progress.newest_at) return false;
  if (!bound) return true;
  const events = Number(progress.events_seen);
  const waited = Date.parse(isoTime(progress.newest_at)) - Date.parse(isoTime(bound.arrivedAt));
  return (
    Math.abs(events - bound.events) >= Math.max(DUE.events, DUE.shareOfEvents * events) || waited >= DUE.milliseconds
  );
}

/** A bound before the last transaction that the archive has read, of which more may come. Call it only if one `isDue`. */
export async function measureBound(project: Project, { definition, progress }: ArchiveState): Promise<DatedBound> {
  const subject = subjectOf(project.config.lakehouse, definition);
  const { history, event, positionType } = subject;
  const cursor = String(progress.reached);
  const statement = sql`
    SELECT ${cast(sql`${ordinal(sql`min(${event.position})`, positionType)} - 1`, "STRING")} AS start
    FROM ${history} AS e
    SEMI JOIN (
      SELECT ${event.xid} AS _coldtier_xid, coalesce(${event.lsn}, 0) AS _coldtier_lsn FROM ${history}
      WHERE ${event.position} = ${positionAt(subject, cursor)} AND ${event.xid} <> 0
    ) AS last_ones ON ${isOfTransaction(subject)}
  `;
  const [found] = await (await project.lakehouse()).query(statement, project);
  const [origin, arrivedAt] = [String(progress.origin), String(progress.newest_at)];
  return { origin, position: found?.start ?? cursor, events: Number(progress.events_seen), arrivedAt };
}
