import { type ColdtierError, hasCode } from "../errors.ts";
import { type HistoryShape, readShape } from "../history/inspect.ts";
import { isPastRetention, type Overwritten, overwrittenVersions } from "../history/versions.ts";
import type { Project } from "../project.ts";
import { displayName, qualified, sql, type TableName } from "../sql/fragment.ts";
import { type TableAt, withSteps } from "../sql/query.ts";
import { sameName } from "../text.ts";
import { isoTime } from "../time.ts";
import { hasShape, outputsOf } from "./definition.ts";
import type { ArchiveState } from "./state.ts";
import { progressIn } from "./state.ts";
import { lastEntryQuery } from "./statements/log.ts";
import { subjectOf } from "./statements/subject.ts";
import { continuityStep } from "./statements/survey.ts";

export const sameTable = (a: TableName, b: TableName) => sameName(displayName(a), displayName(b));

/** Whether `source` is the history that the archive was built from, with at most more events. */
export async function continues(
  project: Project,
  state: ArchiveState,
  source: TableAt,
  shape: HistoryShape,
): Promise<boolean> {
  if (!hasShape(state.definition, shape)) return false;
  const steps = [continuityStep(subjectOf(project.config.lakehouse, state.definition, source), progressIn(state))];
  const lakehouse = await project.lakehouse();
  const [row] = await lakehouse.query(withSteps(steps, sql`SELECT overwritten FROM history_now`), project);
  return row?.overwritten === "false";
}

/** Where the deployed history can still be read to its end: its table, or the version before an overwrite. */
export async function findDrainSource(
  project: Project,
  state: ArchiveState,
): Promise<TableAt | Overwritten | undefined> {
  return (await searchForDrain(project, state)).source;
}

/** `tooOld` is the version at which the search ended, if Delta refused it for its age. */
export async function searchForDrain(
  project: Project,
  state: ArchiveState,
): Promise<{ source?: TableAt | Overwritten; tooOld?: Overwritten }> {
  const lakehouse = await project.lakehouse();
  const holdsIt = async (source: TableAt) => continues(project, state, source, await readShape(lakehouse, source));
  try {
    if (await holdsIt({ table: state.history })) return { source: { table: state.history } };
  } catch (error) {
    if (hasCode(error, "LAKEHOUSE_NOT_FOUND")) return {};
    throw error;
  }
  const seen = await lastSeen(project, state);
  for await (const version of overwrittenVersions(lakehouse, state.history, seen && isoTime(seen))) {
    try {
      if (await holdsIt(version).catch(ifRefused(() => false))) return { source: version };
    } catch (error) {
      if (!hasCode(error, "VERSION_GONE")) throw error;
      return isPastRetention(error) ? { tooOld: version } : {};
    }
  }
  return {};
}

/** When the newest event that the archive knows of arrived. If its history is empty, that was in an earlier one. */
export async function lastSeen(project: Project, { progress, definition }: ArchiveState): Promise<string | undefined> {
  const seen = progress.newest_at ?? progress.origin;
  if (seen) return seen;
  const log = qualified(outputsOf(project.config.lakehouse, definition.table).log);
  const [last] = await (await project.lakehouse()).query(lastEntryQuery(log, sql`origin IS NOT NULL`), project);
  return last?.newest_at ?? last?.origin ?? undefined;
}

/** A column that was refused, and has since been renamed or dropped, lives on in old versions. They must not block. */
export function ifRefused<T>(instead: (error: ColdtierError) => T) {
  return (error: unknown): T => {
    if (hasCode(error, "UNSAFE_NAME", "UNSUPPORTED_TYPE", "NOT_A_HISTORY")) return instead(error);
    throw error;
  };
}
