// Refusals to mirror rows again that somebody has pruned from the shadow. The archive would count a kept row and its
// new copy as two.

import { presentHistory } from "../archive/changed.ts";
import { previewCatchUp } from "../archive/run.ts";
import type { ArchiveState } from "../archive/state.ts";
import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { discoverHistories } from "../history/discover.ts";
import { readShape } from "../history/inspect.ts";
import { restartSyncAdvice } from "../lakets/advice.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { countAgainstShadow } from "./truncated.ts";

const newShadow = (project: Project, table: string) =>
  `${command(project, "refresh", table)}\n${restartSyncAdvice(project, table, "--force")}`;

export function keptRows(project: Project, table: string): ColdtierError {
  return new ColdtierError({
    code: "SHADOW_PRUNED",
    kind: "check",
    table,
    message:
      "The archive has kept rows that were pruned or truncated from the shadow, and mirroring them again would double them.",
    hint: `Start a new shadow:\n${newShadow(project, table)}`,
  });
}

const UNTIL_SETTLED = "Late rows may be among them, so none is mirrored again until that is settled.";

/** For a late chunk's rows, which a keep takes for cold ones whether or not they have been mirrored again. */
export async function refuseUndecidedPrune(project: Project, source: Mirrored, state: ArchiveState): Promise<void> {
  const { key, system, table } = state.definition;
  if (key) return;
  await previewCatchUp({ ...project, notify() {} }, state, {}).catch((error) => {
    if (!hasCode(error, "REMOVALS")) throw error;
    throw new ColdtierError({ ...error.toJSON(), message: `${error.message} ${UNTIL_SETTLED}` });
  });
  const { surplus } = await countAgainstShadow(project, source, state.history, system);
  if (surplus <= 0) return;
  throw new ColdtierError({
    code: "SHADOW_PRUNED",
    kind: "check",
    table,
    message: `The history has yet to hear that the shadow has lost ${count(surplus, "row")}. ${UNTIL_SETTLED}`,
    hint: `Try again once the feed has caught up. If it has, start a new shadow:\n${newShadow(project, table)}`,
  });
}

/** The same for a history that has changed, whose removals the guard has yet to see. */
export async function refuseUndeployedPrune(project: Project, source: Mirrored, state: ArchiveState): Promise<void> {
  const { key, table } = state.definition;
  if (key) return;
  const histories = (await discoverHistories(project)).get(table);
  if (!histories) return;
  const name = (await presentHistory(project, histories, state)).history;
  const history = { ...project.config.lakehouse.historySchema, name };
  const { system } = await readShape(await project.lakehouse(), { table: history });
  const { removes, surplus } = await countAgainstShadow(project, source, history, system);
  if (removes === 0 && surplus <= 0) return;
  throw new ColdtierError({
    code: "HISTORY_CHANGED",
    kind: "check",
    table,
    message: `The history has changed, and rows have left the shadow since. ${UNTIL_SETTLED}`,
    hint: ["Run:", command(project, "deploy-views", table), command(project, "verify", table, "--repair")].join("\n"),
  });
}
