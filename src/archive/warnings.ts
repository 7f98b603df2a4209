import { command } from "../command.ts";
import type { Project } from "../project.ts";
import { undoAdvice } from "./edited.ts";
import { recoverCommand } from "./removals.ts";
import type { ArchiveState } from "./state.ts";
import { EDITED } from "./statements/edits.ts";
import type { Entry } from "./statements/log.ts";
import { IGNORED } from "./statements/sealed.ts";
import { SURPLUS, UNREADABLE } from "./statements/start.ts";
import type { RunOptions } from "./steps.ts";

/** Warns of each thing that a run's `detail` has noticed and let pass. A dry run has no number. */
export async function warnOf(project: Project, state: ArchiveState, { detail, run }: Entry, options: RunOptions) {
  const { table } = state.definition;
  const warn = (...parts: (string | false | null)[]) =>
    project.notify({ kind: "warning", table, message: parts.filter(Boolean).join(" ").trim() });

  for (const noticed of detail?.split(/(?<=\.) (?=The )/) ?? []) {
    if (noticed.startsWith(IGNORED)) continue;
    if (noticed.startsWith(EDITED)) {
      const undo = !options.full && (await undoAdvice(project, state));
      warn(noticed, "The refresh goes on with it.", undo);
    } else if (noticed.startsWith(SURPLUS)) {
      warn(noticed, `If they should go, run \`${command(project, "refresh", table, "--full")}\`.`);
    } else if (noticed.startsWith(UNREADABLE)) {
      warn(noticed, "That history is being left, so such events stay behind, and all the others are applied.");
    } else {
      const outcome =
        options.removals === "allow"
          ? "They leave the archive, as --allow-removals asks."
          : "This is the archive's first refresh, which max_removed does not stop: only the history has those rows.";
      const back =
        run &&
        !options.source &&
        `While the history has them, ${recoverCommand(project, table, run)} brings them back.`;
      warn(noticed, outcome, back);
    }
  }
}
