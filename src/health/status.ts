import { type Expiry, readExpiry } from "../archive/expiry.ts";
import type { Run } from "../archive/log.ts";
import { outlineSeals } from "../archive/seals.ts";
import { forEachTable } from "../archive/tables.ts";
import { requireDuration } from "../duration.ts";
import { type Problem, toProblem } from "../errors.ts";
import type { TableJob } from "../jobs/deployed.ts";
import { feedEntryOf } from "../lakets/catalog.ts";
import { endedPartitions, isCleared } from "../lakets/gate.ts";
import type { Lease } from "../lakets/leases.ts";
import { isManaged } from "../lakets/retention.ts";
import type { Project } from "../project.ts";
import { ORDINARY_TIMES, type Range, secondsSince } from "../time.ts";
import { joined, without } from "../values/spans.ts";
import { alarmOf, nothingToWatch } from "./alarm.ts";
import { concernOf } from "./concern.ts";
import { WATCH_SECONDS } from "./delivery.ts";
import { patientOf } from "./doctor/patient.ts";
import { type Overview, readOverview, type TableOverview } from "./overview.ts";
import { readShadowSize, type ShadowSize } from "./shadow-size.ts";
import { countLate, readArchived, type TimelineRange, timelineOf } from "./timeline.ts";

export interface StatusOptions {
  tables?: readonly string[] | undefined;
  /** A duration. A table whose archive is further behind than this, or that writes cannot reach, gets a `problem`. */
  maxLag?: string | undefined;
}

export interface TableStatus {
  table: string;
  /** The feed's own word in lower case, such as `streaming` or `skipped`; or `off`, `waiting` or `unknown`. */
  feed: string;
  /** `blocked` cannot be refreshed: its history, its log or the archive itself has changed. */
  archive: "current" | "behind" | "blocked" | "undeployed" | "unknown";
  /** The events that the archive has yet to apply, and the age of the oldest. */
  behind: { events: number; seconds: number } | null;
  lastRefresh: Run | null;
  job: TableJob | null;
  leases: Lease[];
  timeline: TimelineRange[];
  /** With a gate: how many of the chunks that have ended retention may drop, and how many it may not. */
  gate: { cleared: number; shut: number } | null;
  /** Neighbours are joined. */
  sealed: Range[];
  expired: Range[];
  /** The time of the archive's oldest row. */
  archiveBegins: string | null;
  expiry: Expiry | null;
  shadow: ShadowSize | null;
  /** Why it needs a person, if it does. Unlike `problem` it is there without `maxLag`, and takes in the gate and the jobs. */
  concern?: Problem | undefined;
  problem?: Problem | undefined;
}

export interface StatusResult {
  /** The sides that were read, and those that could not be. */
  read: Overview["read"];
  unreachable: Overview["unreachable"];
  tables: TableStatus[];
  /** With `maxLag`, where there is no table at all. */
  problem?: Problem | undefined;
}

/** Where each table's data is, and how far its archive is behind. It shows what it can when a side is unreachable. */
export async function status(project: Project, options: StatusOptions = {}): Promise<StatusResult> {
  const maxLag = requireDuration("--max-lag", options.maxLag);
  const overview = await readOverview(project, options.tables);
  if (maxLag !== undefined && !project.config.lakebase)
    project.notify({
      kind: "warning",
      message: "The configuration has no `lakebase`, so only the lakehouse is checked.",
    });
  const byName = new Map(overview.tables.map((each) => [each.table, each]));
  const tables = await forEachTable([...byName.keys()], async (table) => {
    const own = byName.get(table) as TableOverview;
    const result = summarise(overview, own);
    const patient = patientOf(project, overview, own, WATCH_SECONDS);
    try {
      // A role that may read only the catalogs still gets its timeline.
      const lateRows = await countLate(project, own).catch(() => undefined);
      const isRead = isReadable(result, own);
      const seals = isRead && own.state ? await outlineSeals(project, own.state) : undefined;
      // The oldest row is in the first seal that has any, or before it.
      const archived = isRead ? await readArchived(project, own, seals?.first?.to ?? ORDINARY_TIMES.to) : undefined;
      result.timeline = timelineOf(own, archived, lateRows, seals?.empty);
      result.archiveBegins = [...(archived?.values() ?? [])].map(({ from }) => from).sort()[0] ?? null;
      result.expiry = own.state ? await readExpiry(project, own.state) : null;
      result.shadow = (patient.mirrored && (await readShadowSize(project, patient.mirrored).catch(() => null))) ?? null;
      if (maxLag !== undefined) result.problem ??= await alarmOf(patient, result.behind, maxLag);
      result.concern = result.problem ?? (await concernOf(patient, maxLag === undefined && result));
    } catch (error) {
      project.signal?.throwIfAborted();
      result.problem ??= toProblem(error, table);
      result.concern = result.problem;
    }
    return result;
  });
  const problem = maxLag === undefined ? undefined : nothingToWatch(overview);
  return { read: overview.read, unreachable: overview.unreachable, tables, ...(problem && { problem }) };
}

/** An archive that is gone, or has lost its log or perhaps its time column, cannot say which ranges it holds. */
function isReadable({ archive }: TableStatus, { backlog }: TableOverview): boolean {
  return archive !== "unknown" && (backlog?.changed?.code.startsWith("HISTORY_") ?? true);
}

export function behindOf({ backlog, lastRun }: TableOverview): TableStatus["behind"] {
  if (!backlog || backlog.changed) return null;
  // Events that turned up behind the cursor have no known age, but came after the last refresh.
  const oldest = backlog.events ? (backlog.oldestAt ?? lastRun?.startedAt) : undefined;
  return { events: backlog.events, seconds: oldest ? Math.max(0, Math.round(secondsSince(oldest))) : 0 };
}

function summarise({ feed, read }: Overview, own: TableOverview): TableStatus {
  const { table, source, state, backlog, leases, gate, problem } = own;
  const ended = endedPartitions(own.chunks, new Date()).filter(isManaged);
  const cleared = ended.filter((partition) => isCleared(gate, partition)).length;
  const expired = state?.sealing?.expired ?? [];
  let feedState = "unknown";
  if (own.renamed || (source && !source.synced)) feedState = "off";
  else if (source && feed && feed !== "denied")
    feedState = feedEntryOf(feed, source)?.status.toLowerCase() ?? "waiting";

  let archive: TableStatus["archive"] = backlog?.events ? "behind" : "current";
  if (problem || !read.includes("lakehouse")) archive = "unknown";
  else if (backlog?.changed) archive = "blocked";
  else if (!state) archive = "undeployed";

  return {
    table,
    feed: feedState,
    archive,
    behind: behindOf(own),
    lastRefresh: own.lastRun ?? null,
    job: own.job ?? null,
    leases,
    timeline: timelineOf(own, undefined),
    gate: gate ? { cleared, shut: ended.length - cleared } : null,
    sealed: joined(without(state?.sealing?.ranges ?? [], expired)).map(({ from, to }) => ({ from, to })),
    expired,
    archiveBegins: null,
    expiry: null,
    shadow: null,
    problem,
  };
}
