import type { Run } from "../archive/state.ts";
import { forEachTable } from "../archive/tables.ts";
import { requireDuration } from "../duration.ts";
import { type Problem, toProblem } from "../errors.ts";
import type { TableJob } from "../jobs/deployed.ts";
import { feedEntryOf } from "../lakebase/lakets.ts";
import type { Lease } from "../lakebase/leases.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { roughly, secondsSince } from "./advice.ts";
import { findStall, QUIET_SECONDS, readDelivery, WATCH_SECONDS } from "./delivery.ts";
import { isMirrored } from "./mirror.ts";
import { type Overview, readOverview, type TableOverview } from "./overview.ts";
import { readArchived, type TimelineRange, timelineOf } from "./timeline.ts";

export interface StatusOptions {
  tables?: readonly string[] | undefined;
  /** A duration. A table whose archive is further behind than this gets a `problem`. */
  maxLag?: string | undefined;
}

export interface TableStatus {
  table: string;
  /** The feed's own word in lower case, such as `streaming` or `skipped`; or `off`, `waiting` or `unknown`. */
  feed: string;
  /** `blocked` is behind a history that has changed, and needs `deploy-views`. */
  archive: "current" | "behind" | "blocked" | "undeployed" | "unknown";
  /** The events that the archive has yet to apply, and the age of the oldest. */
  behind: { events: number; seconds: number } | null;
  lastRefresh: Run | null;
  job: TableJob | null;
  leases: Lease[];
  timeline: TimelineRange[];
  problem?: Problem | undefined;
}

export interface StatusResult {
  /** The sides that were read, and those that could not be. */
  read: Overview["read"];
  unreachable: Overview["unreachable"];
  tables: TableStatus[];
}

/** Where each table's data is, and how far its archive is behind. It shows what it can when a side is unreachable. */
export async function status(project: Project, options: StatusOptions = {}): Promise<StatusResult> {
  const maxLag = requireDuration("--max-lag", options.maxLag);
  const overview = await readOverview(project, options.tables);
  const byName = new Map(overview.tables.map((each) => [each.table, each]));
  const tables = await forEachTable([...byName.keys()], async (table) => {
    const own = byName.get(table) as TableOverview;
    const result = summarise(overview, own);
    try {
      if (result.archive !== "unknown") result.timeline = timelineOf(own, await readArchived(project, own));
      if (maxLag !== undefined)
        result.problem ??= lagOf(result, own, maxLag) ?? (await stallOf(project, overview, own, maxLag));
    } catch (error) {
      project.signal?.throwIfAborted();
      result.problem ??= toProblem(error, table);
    }
    return result;
  });
  return { read: overview.read, unreachable: overview.unreachable, tables };
}

function summarise({ feed, read }: Overview, own: TableOverview): TableStatus {
  const { table, source, state, backlog, leases, problem } = own;
  let feedState = "unknown";
  if (source && !source.synced) feedState = "off";
  else if (source && feed && feed !== "denied")
    feedState = feedEntryOf(feed, source)?.status.toLowerCase() ?? "waiting";

  let archive: TableStatus["archive"] = backlog?.events ? "behind" : "current";
  if (problem || !read.includes("lakehouse")) archive = "unknown";
  else if (!state) archive = "undeployed";
  else if (backlog?.changed) archive = "blocked";

  // Events that turned up behind the cursor have no known age, but came after the last refresh.
  const oldest = backlog?.events ? (backlog.oldestAt ?? own.lastRun?.startedAt) : undefined;
  const seconds = oldest ? Math.max(0, Math.round(secondsSince(oldest))) : 0;
  return {
    table,
    feed: feedState,
    archive,
    behind: backlog && !backlog.changed ? { events: backlog.events, seconds } : null,
    lastRefresh: own.lastRun ?? null,
    job: own.job ?? null,
    leases,
    timeline: timelineOf(own, undefined),
    problem,
  };
}

const lagging = (table: string, message: string, hint: string): Problem => ({
  code: "LAGGING",
  kind: "check",
  table,
  message,
  hint,
});

function lagOf({ table, feed, archive, behind }: TableStatus, own: TableOverview, maxLag: number): Problem | undefined {
  if (archive === "blocked") return own.backlog?.changed && { ...own.backlog.changed, kind: "check" };
  if (archive === "undeployed" && own.histories) {
    return lagging(table, "It has a history and no archive.", "Run `coldtier deploy-views`.");
  }
  if (feed === "skipped") return lagging(table, "The feed skips its shadow.", "Run `coldtier doctor`.");
  if (!behind || behind.seconds <= maxLag) return undefined;
  const message = `The archive is ${roughly(behind.seconds)} behind (${count(behind.events, "event")}), which is more than --max-lag.`;
  return lagging(table, message, "Run `coldtier refresh`, and `coldtier doctor` to see why the job did not.");
}

/** A stalled feed leaves the archive level with its history, and ever further from the table. */
async function stallOf(project: Project, { feed }: Overview, own: TableOverview, maxLag: number) {
  const { source, table } = own;
  const entry = source && feed && feedEntryOf(feed, source);
  if (!entry || !isMirrored(source)) return undefined;
  const delivery = () => readDelivery(project, source, own);
  const stall = await findStall(project, {
    source,
    entry,
    delivery,
    quietSeconds: Math.max(maxLag, QUIET_SECONDS),
    watchSeconds: WATCH_SECONDS,
  });
  return (
    stall &&
    lagging(table, "The feed has writes to deliver, and has not moved within --max-lag.", "Run `coldtier doctor`.")
  );
}
