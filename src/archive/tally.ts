import { hasCode, type Problem, toProblem } from "../errors.ts";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import { withSteps } from "../sql/query.ts";
import { previewCatchUp } from "./run.ts";
import type { ArchiveState } from "./state.ts";
import { tallyStep } from "./statements/edits.ts";
import { TALLY } from "./statements/log.ts";
import { subjectOf } from "./statements/subject.ts";

const loggedTally = ({ entry }: ArchiveState) => (entry.outcome === "started" ? null : entry[TALLY]);

export async function readTally(project: Project, { definition }: ArchiveState): Promise<string> {
  const step = tallyStep(subjectOf(project.config.lakehouse, definition));
  const [row] = await (await project.lakehouse()).query(withSteps([step], sql`SELECT tally FROM archive_now`), project);
  return String(row?.tally);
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
