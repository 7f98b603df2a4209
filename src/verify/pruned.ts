// Refusals to mirror rows again that somebody has pruned from the shadow. The archive would count a kept row and its
// new copy as two.
import { previewCatchUp } from "../archive/run.ts";
import type { ArchiveState } from "../archive/state.ts";
import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { restartSyncAdvice } from "../lakets/advice.ts";
import type { Project } from "../project.ts";

export function keptRows(project: Project, table: string): ColdtierError {
  return new ColdtierError({
    code: "SHADOW_PRUNED",
    kind: "check",
    table,
    message:
      "The archive has kept rows that were pruned or truncated from the shadow, and mirroring them again would double them.",
    hint: `Start a new shadow:\n${command(project, "refresh", table)}\n${restartSyncAdvice(project, table, "--force")}`,
  });
}

/** For a late chunk's rows, which a keep takes for cold ones whether or not they have been mirrored again. */
export async function refuseUndecidedPrune(project: Project, state: ArchiveState): Promise<void> {
  if (state.definition.key) return;
  await previewCatchUp({ ...project, notify() {} }, state, {}).catch((error) => {
    if (!hasCode(error, "REMOVALS")) throw error;
    const message = `${error.message} Late rows may be among them, so none is mirrored again until that is settled.`;
    throw new ColdtierError({ ...error.toJSON(), message });
  });
}
