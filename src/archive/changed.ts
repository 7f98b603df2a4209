import { ColdtierError } from "../errors.ts";
import { chooseHistory } from "../history/choose.ts";
import type { Histories } from "../history/discover.ts";
import { readShape } from "../history/inspect.ts";
import { reachableUntil } from "../history/versions.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { hasShape } from "./evolve.ts";
import { findDrainSource, sameTable } from "./lineage.ts";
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
  if (!histories) {
    throw new ColdtierError({
      code: "HISTORY_MISSING",
      kind: "check",
      table: state.definition.table,
      message: `${deployed} is gone, and no other history has taken its place. The archive is unchanged.`,
      hint: "Check the feed with `coldtier doctor`. If the table is no longer synced, add it to `exclude`.",
    });
  }
  const { history, warnings } = await chooseHistory(project, histories);
  const table = { ...project.config.lakehouse.historySchema, name: history };
  if (!sameTable(table, state.history)) {
    throw await historyChanged(project, state, `The history has moved from ${deployed} to ${displayName(table)}.`);
  }
  if (!hasShape(state.definition, await readShape(await project.lakehouse(), { table }))) {
    throw await historyChanged(project, state, `The columns of ${deployed} have changed.`);
  }
  return warnings;
}

/** The error for a changed history, with how long its last events can still be drained. */
export async function historyChanged(project: Project, state: ArchiveState, cause?: string): Promise<ColdtierError> {
  const deployed = displayName(state.history);
  const source = await findDrainSource(project, state);
  let reach =
    "Time travel does not reach the history as it was, so its last events cannot be drained. Archived rows are kept.";
  if (source && "overwrittenAt" in source) {
    const until = await reachableUntil(await project.lakehouse(), source);
    reach = `Time travel reaches the events from before the overwrite until ${until.toISOString()}. After that VACUUM may remove them.`;
  } else if (source) reach = `It first drains ${deployed}, which needs no time travel: keep that table until then.`;
  return new ColdtierError({
    code: "HISTORY_CHANGED",
    kind: "check",
    table: state.definition.table,
    message: `${cause ?? `${deployed} has been overwritten.`} The archive is unchanged.`,
    hint: `Run \`coldtier deploy-views\` to migrate. ${reach}`,
  });
}
