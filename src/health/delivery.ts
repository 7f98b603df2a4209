import { eventColumns } from "../history/system-columns.ts";
import { type FeedEntry, feedEntryOf, readFeedStatus } from "../lakets/catalog.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { qualified, sql } from "../sql/fragment.ts";
import { asText } from "../sql/functions.ts";
import { pg } from "../sql/postgres.ts";
import { isoTime, secondsSince } from "../time.ts";
import { untilSettled } from "../until-settled.ts";
import type { TableOverview } from "./overview.ts";

/** The feed delivers about every 15 seconds, so a working one moves within this time. */
export const WATCH_SECONDS = 20;
/** A feed that has delivered this recently is taken to work. */
export const QUIET_SECONDS = 120;

/** How much a shadow has, and how much of it the feed has delivered. */
export interface Delivery {
  shadowRows: number;
  /** Inserts less deletes. Absent unless the archive's history is the present one. */
  historyRows: number | undefined;
  lastEventAt?: string | undefined;
}

export async function readDelivery(
  project: Project,
  source: Mirrored,
  { state, backlog }: TableOverview,
): Promise<Delivery> {
  const [shadow] = await inPostgres(project, (connection) =>
    connection.query(pg`SELECT count(*) FROM ${source.shadow.relation}`),
  );
  const shadowRows = Number(shadow?.count);
  if (!state || !backlog || backlog.changed) return { shadowRows, historyRows: undefined, lastEventAt: undefined };
  const event = eventColumns(state.definition.system);
  const statement = sql`
    SELECT
      coalesce(sum(${event.sign}), 0) AS net,
      ${asText(sql`max(${event.timestamp})`, state.definition.timestampType)} AS last_at
    FROM ${qualified(state.history)}
  `;
  const [history] = await (await project.lakehouse()).query(statement, project);
  return {
    shadowRows,
    historyRows: Number(history?.net),
    lastEventAt: history?.last_at ? isoTime(history.last_at) : undefined,
  };
}

// A policy that is added later may give many chunks one stamp, though nobody has written to them.
const STAMPED = pg`
  SELECT FROM lakets._chunk_metadata WHERE chronotable_id = $1 AND last_write_lsn > $2::pg_lsn
  GROUP BY last_write_lsn
  HAVING count(*) = 1 OR NOT EXISTS (SELECT FROM lakets._policy_registry WHERE chronotable_id = $1 AND created_at > $3)`;

export interface StallQuestion {
  source: Mirrored;
  entry: FeedEntry;
  /** When the newest event that the archive has applied arrived. */
  appliedAt: string | null | undefined;
  delivery(): Promise<Delivery>;
  quietSeconds: number;
  watchSeconds: number;
}

/**
 * Says since when a feed that calls itself STREAMING has left writes undelivered. Its position also stands still on an
 * idle table, where a write of a moment ago looks the same, so a feed under suspicion is watched for a while.
 */
export async function findStall(
  project: Project,
  question: StallQuestion,
): Promise<{ since: string | undefined } | undefined> {
  const { source, entry, appliedAt, quietSeconds, watchSeconds } = question;
  const isRecent = (time: string | null | undefined) => time && secondsSince(time) < quietSeconds;
  if (entry.status !== "STREAMING" || isRecent(entry.lastWriteAt ?? (appliedAt && isoTime(appliedAt))))
    return undefined;
  const { shadowRows, historyRows = shadowRows, lastEventAt } = await question.delivery();
  const since = entry.lastWriteAt ?? lastEventAt;
  if (isRecent(since)) return undefined;

  if (historyRows === shadowRows) {
    // Updates leave the count as it is, and show only in the chunks' stamps.
    const values = [source.id, entry.committedLsn ?? "0/0", since ?? "infinity"];
    const stamped = source.kind === "chronotable" && (await inPostgres(project, (each) => each.query(STAMPED, values)));
    if (!stamped || stamped.length === 0) return undefined;
  }

  project.notify({ kind: "step", table: source.table, message: `Watching the feed for up to ${watchSeconds} s.` });
  const isStill = await untilSettled(
    async () => feedEntryOf(await inPostgres(project, readFeedStatus), source)?.committedLsn === entry.committedLsn,
    Boolean,
    { deadline: Date.now() + watchSeconds * 1000, signal: project.signal, isCheap: true },
  );
  return isStill ? { since: since && new Date(since).toISOString() } : undefined;
}
