import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { type Choice, chooseHistory } from "../history/choose.ts";
import type { Histories } from "../history/discover.ts";
import { readShape, readSpan } from "../history/inspect.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { sameName } from "../text.ts";
import { isoTime } from "../time.ts";
import { checkLateClashes } from "./clashes.ts";
import { hasShape } from "./definition.ts";
import { lastSeen, sameTable } from "./lineage.ts";
import { describeReach } from "./reach.ts";
import type { ArchiveState } from "./state.ts";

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
function isYoung({ entry: { origin, newest_at, outcome } }: ArchiveState): boolean {
  if (outcome === "migrating") return false;
  return !origin || !newest_at || Date.parse(isoTime(newest_at)) - Date.parse(isoTime(origin)) < 86_400_000;
}

/** The history to read, which is never one that the archive has left, unless `history:` names it. */
export async function presentHistory(project: Project, histories: Histories, state?: ArchiveState): Promise<Choice> {
  const deployed = state?.history.name;
  const choice = await chooseHistory(project, histories, deployed);
  const isGone = state && !histories.candidates.some((name) => sameName(name, deployed ?? ""));
  if (!isGone || project.config.tables.get(histories.table)?.history) return choice;
  const table = { ...project.config.lakehouse.historySchema, name: choice.history };
  const [span, seen] = [await readSpan(await project.lakehouse(), { table }), await lastSeen(project, state)];
  if (span && seen && isoTime(span.last) <= isoTime(seen)) throw historyMissing(project, state);
  return choice;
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
