import { ColdtierError, hasCode, messageOf } from "../errors.ts";
import type { Project } from "../project.ts";
import { retrying } from "../retry.ts";
import type { Sql } from "../sql/fragment.ts";
import { literal, sql } from "../sql/fragment.ts";
import { anyRow } from "./any-row.ts";
import { booksOf } from "./definition.ts";
import { executeAll } from "./objects.ts";
import type { ArchiveState } from "./state.ts";
import { HISTORY_SHIFTED } from "./statements/merge.ts";
import { overtaken } from "./stops.ts";

/** A step of a migration, often DDL, which can carry no fence. It is sent only while `state` is the ledger's last entry. */
export async function alterUnder(
  project: Project,
  { definition: { table }, entry }: ArchiveState,
  statement: Sql,
): Promise<void> {
  if (statement.render((await project.lakehouse()).dialect) === "") return;
  if (await anyRow(project, booksOf(project, table).ledger, sql`entry > ${literal(entry)}`))
    throw overtaken(project, table);
  await executeAll(project, [statement]);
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
