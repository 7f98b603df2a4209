import { command } from "../command.ts";
import type { Project } from "../project.ts";
import { record } from "./record.ts";
import { type ArchiveState, isOutdated, readState } from "./state.ts";
import { amongWriters } from "./writer.ts";

// An earlier release's log moves to this release's format by one entry, which `record` writes. No archived row changes.

/** An unfinished run or migration must stay the log's last word. Whoever finishes it upgrades the log. */
const isDue = ({ entry }: ArchiveState) => isOutdated(entry) && ["done", "deployed"].includes(String(entry.outcome));

/** For a command that is about to write. */
export function upgraded(project: Project, known: ArchiveState): Promise<ArchiveState> {
  const { table } = known.definition;
  return amongWriters(project, table, async (attempt) => {
    const state = attempt === 1 ? known : await readState(project, table);
    return isDue(state) ? record(project, "deployed", state) : state;
  });
}

/** For a command that only reads. */
export function nameUpgrade(project: Project, state: ArchiveState | undefined): void {
  if (!state || !isOutdated(state.entry)) return;
  const { table } = state.definition;
  const message = `Its refresh log is an earlier release's. \`${command(project, "deploy-views", table)}\` upgrades it, as does any command that writes to it.`;
  project.notify({ kind: "warning", table, message });
}
