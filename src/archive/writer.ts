import { ColdtierError, hasCode, messageOf } from "../errors.ts";
import type { Row } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import { retrying } from "../retry.ts";
import type { Sql } from "../sql/fragment.ts";
import type { ArchiveState } from "./state.ts";
import { knownBasis } from "./statements/basis.ts";
import { HISTORY_SHIFTED, runStands } from "./statements/continuity.ts";
import { CHANGES_STATE, lastEntryQuery } from "./statements/log.ts";
import { subjectOf } from "./statements/subject.ts";
import { stopError } from "./stops.ts";

/** A change to an archive. A run's MERGE is given the condition that the run still stands. A migration's step, often DDL, carries none. */
type Write = { merge: (stands: Sql) => Sql } | { alter: Sql };

/**
 * The one way in which the CLI changes an archive's rows or columns: under `entry`, which the caller has logged, and
 * only while no other writer has taken over.
 */
export async function writeArchive(
  project: Project,
  { definition, entry }: Pick<ArchiveState, "definition" | "entry">,
  change: Write,
): Promise<Row[]> {
  const lakehouse = await project.lakehouse();
  const subject = subjectOf(project.config.lakehouse, definition);
  if ("merge" in change) return lakehouse.query(change.merge(runStands(subject, knownBasis(entry))), project);
  if (change.alter.render(lakehouse.dialect) === "") return [];
  const [last] = await lakehouse.query(lastEntryQuery(subject.log, CHANGES_STATE), project);
  if (last?.entry !== entry.entry) throw stopError(project, definition.table, { reason: "OVERTAKEN", detail: null });
  return lakehouse.query(change.alter, project);
}

const MOST_ATTEMPTS = 12;

const isContention = (error: unknown) =>
  hasCode(error, "LAKEHOUSE_CONFLICT", "OVERTAKEN") || messageOf(error).includes(HISTORY_SHIFTED);

/** Tries a run again for as long as other writers get in its way. */
export function amongWriters<T>(
  { signal }: Project,
  table: string,
  attempt: (number: number) => Promise<T>,
): Promise<T> {
  const backoff = { retries: MOST_ATTEMPTS - 1, minTimeout: 60, factor: 1.4, randomize: true };
  return retrying(attempt, { ...backoff, signal, shouldRetry: ({ error }) => isContention(error) }).catch((cause) => {
    if (!isContention(cause)) throw cause;
    throw new ColdtierError({
      code: "REFRESH_CONTENDED",
      table,
      message: `Other writers got in the way of ${MOST_ATTEMPTS} attempts to write.`,
      hint: "The archive is whole. Run it again when the other refresh has ended.",
      cause,
    });
  });
}
