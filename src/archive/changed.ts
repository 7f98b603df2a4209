import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { type Candidate, type Choice, chooseHistory, examineCandidates } from "../history/choose.ts";
import type { Histories } from "../history/discover.ts";
import { readShape, readSpan } from "../history/inspect.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { sameName } from "../text.ts";
import { isoTime } from "../time.ts";
import { checkLateClashes } from "./clashes.ts";
import { type Definition, hasShape, historyOf } from "./definition.ts";
import { lastSeen, sameTable } from "./lineage.ts";
import { type Origin, traceOrigins } from "./origin.ts";
import { describeReach } from "./reach.ts";
import type { ArchiveState } from "./state.ts";
import { stopError } from "./stops.ts";

/**
 * Fails if the history has gone, moved or changed its columns, and otherwise returns warnings about it.
 * An overwrite that keeps the columns shows only in the events.
 */
export async function checkHistory(
  project: Project,
  state: ArchiveState,
  histories: Histories | undefined,
): Promise<string[]> {
  const deployed = displayName(state.history);
  if (!histories) throw historyMissing(project, state);
  const { history, warnings } = await presentHistory(project, histories, state);
  const table = { ...project.config.lakehouse.historySchema, name: history };
  if (!sameTable(table, state.history)) {
    throw await historyChanged(project, state, `The history has moved from ${deployed} to ${displayName(table)}.`);
  }
  if (!hasShape(state.definition, await readShape(await project.lakehouse(), { table }))) {
    throw await historyChanged(project, state, `The columns of ${deployed} have changed.`);
  }
  if (isYoung(state)) {
    await checkLateClashes(project, state).catch((error) => {
      throw hasCode(error, "SNAPSHOT_DIFFERS")
        ? new ColdtierError({ ...error.toJSON(), code: "HISTORY_CHANGED" })
        : error;
    });
  }
  return warnings;
}

/** A snapshot or a backfill may go on arriving until the archive has a day of the history's events. */
export function isYoung({ progress: { origin, newest_at }, isMigrating }: ArchiveState): boolean {
  if (isMigrating) return false;
  return !origin || !newest_at || Date.parse(isoTime(newest_at)) - Date.parse(isoTime(origin)) < 86_400_000;
}

export interface Present extends Choice {
  /** Of the histories that the archive has not read, where that had to be asked. */
  origins: ReadonlyMap<string, Origin>;
}

/** The history to read. Unless `history:` names it, that is never one that the archive has left, or another database's. */
export async function presentHistory(
  project: Project,
  histories: Histories,
  state?: ArchiveState,
  { adopts = false } = {},
): Promise<Present> {
  const { table } = histories;
  const examined = await examineCandidates(project, histories);
  const deployed = examined.find(({ name }) => sameName(name, state?.history.name ?? ""));
  const isPinned = project.config.tables.get(table)?.history !== undefined;
  const others = examined.filter((each) => each !== deployed);
  // A history that has been overwritten begins later than what the archive has read of it.
  const seen = state && others.length > 0 ? await lastSeen(project, state) : undefined;
  const [since] = [deployed?.span?.first, seen].flatMap((time) => (time ? isoTime(time) : [])).sort();
  // A lone candidate has not been looked at.
  const isRival = ({ span }: Candidate) =>
    span ? !since || isoTime(span.last) > since : state && examined.length === 1;
  const origins = await traceOrigins(project, isPinned ? [] : others.filter(isRival), {
    table,
    state,
    deployed,
    adopts,
  });

  const foreign = examined.filter(({ name }) => origins.get(name) === "foreign");
  const left = examined.filter((each) => !foreign.includes(each));
  if (left.length === 0 && state) throw historyMissing(project, state);
  const choice = chooseHistory(project, table, left.length > 0 ? left : examined, state?.history.name);
  for (const { name } of left.length > 0 ? foreign : [])
    choice.warnings.push(
      `${name} is not from this database's feed, and is left alone. Give each branch's feed a schema of its own. If it is this database's after all, name it in \`history:\`.`,
    );
  if (state && !deployed && !isPinned) await refuseLeftHistory(project, state, choice);
  return { ...choice, origins };
}

async function refuseLeftHistory(project: Project, state: ArchiveState, { history }: Choice): Promise<void> {
  const table = { ...project.config.lakehouse.historySchema, name: history };
  const [span, seen] = [await readSpan(await project.lakehouse(), { table }), await lastSeen(project, state)];
  if (span && seen && isoTime(span.last) <= isoTime(seen)) throw historyMissing(project, state);
}

function historyMissing(project: Project, { history, definition: { table } }: ArchiveState): ColdtierError {
  return new ColdtierError({
    code: "HISTORY_MISSING",
    kind: "check",
    table,
    message: `${displayName(history)} is gone, and no other history has taken its place. The archive is unchanged.`,
    hint: `Check the feed with \`${command(project, "doctor", table)}\`. If the table is no longer synced, add it to \`exclude\`.`,
  });
}

/** The error for a changed history, with how long its last events can still be drained. */
export async function historyChanged(project: Project, state: ArchiveState, cause?: string): Promise<ColdtierError> {
  const deployed = displayName(state.history);
  const reach = await describeReach(project, state);
  return new ColdtierError({
    code: "HISTORY_CHANGED",
    kind: "check",
    table: state.definition.table,
    message: `${cause ?? `${deployed} has been overwritten.`} The archive is unchanged.`,
    hint: `Run \`${command(project, "deploy-views", state.definition.table)}\` to migrate. ${reach}`,
  });
}

/** A statement's error, or a better one if the feed has changed the history's columns since they were checked. */
export async function orHistoryChanged(project: Project, definition: Definition, error: unknown): Promise<unknown> {
  if (!hasCode(error, "LAKEHOUSE_FAILED")) return error;
  const table = historyOf(project.config.lakehouse, definition);
  const shape = await readShape(await project.lakehouse(), { table }).catch(() => undefined);
  if (!shape || hasShape(definition, shape)) return error;
  return stopError(project, definition.table, { reason: "HISTORY_CHANGED", detail: null });
}
