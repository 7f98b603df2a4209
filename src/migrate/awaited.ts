import { readBacklog } from "../archive/backlog.ts";
import { presentHistory } from "../archive/changed.ts";
import { type Feeder, readFeeder, standingOf } from "../archive/feeder.ts";
import { findState } from "../archive/state.ts";
import { forEachTable } from "../archive/tables.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { findHistories, type Histories } from "../history/discover.ts";
import { deployOnceFed, startTheFeed } from "../history/feed-advice.ts";
import { readShape } from "../history/inspect.ts";
import { type FeedStatus, feedEntryOf, listSources, readFeedStatus } from "../lakets/catalog.ts";
import { hasRow, isMirrored, type Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { sameName } from "../text.ts";
import { untilSettled } from "../until-settled.ts";

// Until the feed has caught up with a new or altered shadow, a deployment finds nothing to do.

interface Shadow {
  source: Mirrored;
  feed: FeedStatus;
  now: Feeder;
  isFilled: boolean;
}

/** By table: what the feed has yet to write. */
type Awaited = Map<string, { message: string; hasFeed: boolean }>;

/** Waits for the snapshots of the `named` tables, or of all. Returns an error for each that has not come in time. */
export async function awaitSnapshots(project: Project, named: readonly string[] | undefined, seconds: number) {
  const awaited = await untilSettled<Awaited>(
    async (earlier) => {
      const found = await findAwaited(project, earlier ? [...earlier.keys()] : named);
      for (const table of earlier || seconds === 0 ? [] : found.keys())
        project.notify({ kind: "step", table, message: "Waiting for the feed's snapshot." });
      return found;
    },
    ({ size }) => size > 0,
    { deadline: Date.now() + seconds * 1000, signal: project.signal, isCheap: true },
  );
  const errors = [...awaited].map(([table, { message, hasFeed }]) => {
    const [again, doctor] = [deployOnceFed(project, table), command(project, "doctor", table)];
    const hint = hasFeed
      ? `Run \`${again}\` to go on waiting. If the snapshot does not come, \`${doctor}\` says why.`
      : `${startTheFeed(project.config)} Then run \`${again}\`.`;
    return [table, new ColdtierError({ code: "SNAPSHOT_PENDING", kind: "check", table, message, hint })] as const;
  });
  return new Map(errors);
}

/** For a deployment that does not wait. It reports for itself whatever cannot be reached. */
export async function warnOfAwaited(project: Project, named: readonly string[]): Promise<void> {
  const awaited = project.config.lakebase && (await findAwaited(project, named, true).catch(() => undefined));
  for (const [table, { message }] of awaited ?? []) {
    const advice = `Until then the archive cannot follow. \`${deployOnceFed(project, table)}\` waits for it.`;
    project.notify({ kind: "warning", table, message: `${message} ${advice}` });
  }
}

/** What the feed has yet to write for the table, if anything. */
export const findOwed = async (project: Project, table: string) =>
  (await findAwaited(project, [table])).get(table)?.message;

async function findAwaited(project: Project, named: readonly string[] = [], withQueues = false): Promise<Awaited> {
  const shadows = await readShadows(project, named);
  const histories = await findHistories(project);
  const awaited: Awaited = new Map();
  await forEachTable([...shadows.keys()], async (table) => {
    const shadow = shadows.get(table) as Shadow;
    const queued = withQueues && !shadow.source.shadow.isAligned && "The shadow has yet to follow the table.";
    const message = (await whatIsOwed(project, shadow, histories?.get(table)).catch(unlessObjection)) || queued;
    if (message) awaited.set(table, { message, hasFeed: shadow.feed !== "absent" });
  });
  return awaited;
}

/** The deployment meets the same objection, and has the advice for it. */
const unlessObjection = (error: unknown) =>
  error instanceof ColdtierError && error.kind !== "failed" ? undefined : Promise.reject(error);

function readShadows(project: Project, named: readonly string[]): Promise<Map<string, Shadow>> {
  const isWanted = ({ table }: Mirrored) =>
    !project.config.exclude.includes(table) && (named.length === 0 || named.some((name) => sameName(name, table)));
  return inPostgres(project, async (connection) => {
    const feed = await readFeedStatus(connection);
    const shadows = new Map<string, Shadow>();
    for (const source of (await listSources(connection)).filter(isMirrored).filter(isWanted)) {
      const [isFilled, now] = [
        await hasRow(connection, source.shadow),
        await readFeeder(project, connection, source.shadow),
      ];
      shadows.set(source.table, { source, feed, isFilled, now });
    }
    return shadows;
  });
}

async function whatIsOwed(project: Project, { source, feed, now, isFilled }: Shadow, histories: Histories | undefined) {
  const entry = feedEntryOf(feed, source);
  // The feed takes up a shadow at its first row.
  if (!isFilled && !(histories && entry?.status === "STREAMING")) return undefined;
  if (!histories) return "The feed has yet to write the table's history.";
  const hasStatus = typeof feed !== "string";
  if (hasStatus && entry?.status !== "STREAMING")
    return `The feed has yet to write a whole snapshot of ${source.shadow.relation}.`;

  const ofColumns = "The feed has yet to write a snapshot with the shadow's present columns.";
  const state = await findState(project, source.table).catch(unlessObjection);
  const { history: name, origins } = await presentHistory(project, histories, state);
  if (state && origins.get(name) === "awaited") return `${name} has yet to show that it is this database's history.`;
  const table = { ...project.config.lakehouse.historySchema, name };
  const { columns } = await readShape(await project.lakehouse(), { table });
  const isAtItsPlace = ({ name }: { name: string }, place: number) => sameName(name, columns[place]?.name ?? "");
  if (columns.length !== now.columns.length || !now.columns.every(isAtItsPlace)) return ofColumns;

  // Names do not show a new type or a new shadow. Those have arrived once the history is no longer the deployed one.
  if (!state?.feeder) return undefined;
  const standing = standingOf(state.feeder, now);
  const isRetyped = state.feeder.columns.some(
    (old) => !now.columns.some(({ number, type }) => number === old.number && type === (old.type ?? type)),
  );
  const isOutdated = standing === "feeder" ? isRetyped : standing === "other shadow" && !hasStatus;
  return isOutdated && !(await readBacklog(project, state)).changed ? ofColumns : undefined;
}
