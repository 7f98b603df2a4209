import { z } from "zod";
import type { Project } from "../project.ts";
import { id, literal, sql } from "../sql/fragment.ts";
import { asText, cast, magnitude, secondsAgo, typed } from "../sql/functions.ts";
import { isoTime } from "../time.ts";
import type { ArchiveState } from "./state.ts";
import { SAME_TRANSACTION_LSNS } from "./statements/kept.ts";
import { subjectOf } from "./statements/subject.ts";
import { type Bound, slottedTime } from "./statements/waiting.ts";

/** A view's bound, with how many events the archive had applied by then, and when the last of them arrived. */
export const boundSchema = z.object({
  origin: z.string(),
  position: z.string(),
  xid: z.string(),
  time: z.string().optional(),
  events: z.number(),
  arrivedAt: z.string(),
}) satisfies z.ZodType<Bound>;

export type DatedBound = z.infer<typeof boundSchema>;

const DAY_SECONDS = 86_400;

/** Altering a view drops its columns' comments for a moment, so the bound moves only once a query would gain by it. */
const DUE = { shareOfEvents: 0.02, events: 10_000, milliseconds: 7 * DAY_SECONDS * 1000 };

export function isDue(bound: DatedBound | undefined, { entry }: ArchiveState): boolean {
  if (entry.applied_to !== entry.read_to || !entry.origin || !entry.newest_at) return false;
  if (!bound) return true;
  const events = Number(entry.events_seen);
  const waited = Date.parse(isoTime(entry.newest_at)) - Date.parse(isoTime(bound.arrivedAt));
  return (
    Math.abs(events - bound.events) >= Math.max(DUE.events, DUE.shareOfEvents * events) || waited >= DUE.milliseconds
  );
}

/** A bound at the state's cursor. Call it only if one `isDue`. */
export async function measureBound(project: Project, { definition, entry }: ArchiveState): Promise<DatedBound> {
  const lakehouse = await project.lakehouse();
  const subject = subjectOf(project.config.lakehouse, definition);
  const { history, event, positionType } = subject;
  const position = String(entry.applied_to);
  const [end] = await lakehouse.query(
    sql`SELECT ${asText(sql`max(${event.lsn})`, "BIGINT")} AS lsn FROM ${history}`,
    project,
  );

  // A reading from the future must not make all the others old.
  const time = slottedTime(subject);
  const newest = time
    ? magnitude(sql`max(CASE WHEN ${id(time.name)} < ${secondsAgo(0, time.type)} THEN ${id(time.name)} END)`, time.type)
    : literal(null);
  // Transaction ids wrap around, so only those count that could still be going on.
  const [found] = await lakehouse.query(
    sql`
      SELECT ${asText(sql`max(${event.xid})`, "BIGINT")} AS xid, ${asText(cast(newest, "BIGINT"), "BIGINT")} AS seconds
      FROM ${history}
      WHERE ${event.position} <= ${typed(position, positionType)}
        AND (${event.lsn} > ${typed(end?.lsn ?? "0", "BIGINT")} - 2 * ${SAME_TRANSACTION_LSNS} OR ${event.lsn} IS NULL)
    `,
    project,
  );
  const seconds = Number(found?.seconds);
  return {
    origin: String(entry.origin),
    position,
    xid: found?.xid ?? "0",
    // A day's grace, for readings that come late and corrections that come soon.
    time: seconds > DAY_SECONDS ? new Date((seconds - DAY_SECONDS) * 1000).toISOString() : undefined,
    events: Number(entry.events_seen),
    arrivedAt: String(entry.newest_at),
  };
}
