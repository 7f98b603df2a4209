import { hasCode, type Problem, toProblem } from "../errors.ts";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import { withSteps } from "../sql/query.ts";
import { record } from "./record.ts";
import { previewCatchUp } from "./run.ts";
import { type ArchiveState, readState } from "./state.ts";
import { tallyStep } from "./statements/edits.ts";
import { TALLY } from "./statements/log.ts";
import { subjectOf } from "./statements/subject.ts";

const loggedTally = ({ entry }: ArchiveState) => (entry.outcome === "started" ? null : entry[TALLY]);

async function readTally(project: Project, { definition }: ArchiveState): Promise<string | null> {
  const step = tallyStep(subjectOf(project.config.lakehouse, definition));
  const [row] = await (await project.lakehouse()).query(withSteps([step], sql`SELECT tally FROM archive_now`), project);
  return row?.tally ?? null;
}

/** Why the next refresh will stop, if that is because the archive was changed from outside. It only reads. */
export async function findOutsideChange(project: Project, state: ArchiveState): Promise<Problem | undefined> {
  if (loggedTally(state) === null || loggedTally(state) === (await readTally(project, state))) return undefined;
  try {
    await previewCatchUp({ ...project, notify() {} }, state, { removals: "allow", skipUnreadable: true });
  } catch (error) {
    if (!hasCode(error, "ARCHIVE_CHANGED", "LOG_DAMAGED")) throw error;
    return toProblem(error);
  }
  return undefined;
}

/** Runs a change of ours to the archive that is no refresh, so that the next one does not take it for someone else's. */
export async function withOwnChange(project: Project, table: string, change: () => Promise<void>): Promise<void> {
  const state = await readState(project, table);
  const before = await readTally(project, state);
  await change();
  if (loggedTally(state) !== before) return;
  const entry = { ...state.entry, [TALLY]: await readTally(project, state) };
  await record(project, "deployed", { ...state, entry }).catch((error) => {
    // A refresh has come in between, and has taken its own tally.
    if (!hasCode(error, "OVERTAKEN", "LAKEHOUSE_CONFLICT")) throw error;
  });
}
