import type { Project } from "../project.ts";
import { join, type Sql, sql } from "../sql/fragment.ts";
import { inRange } from "../values/ranges.ts";
import { timeColumnOf } from "./definition.ts";
import { readProperties, writeProperties } from "./properties.ts";
import type { ArchiveState, Erasure } from "./state.ts";
import { isNoted, notedTransactions } from "./statements/kinds.ts";
import { positionAt, type Subject } from "./statements/subject.ts";
import { amongWriters } from "./writer.ts";

// An erasure records no value. Its deletes from the shadow take its rows out of the history's net, and until they have,
// nothing from before it is read back from the history.

/** The archive notes which history has events of erased rows, in case the ledger is lost. */
export const ERASED = "coldtier.erased";

/** The state with an erasure that has just changed something. */
export function withErasure(state: ArchiveState, more: Pick<Erasure, "lsn" | "deletesOwed"> = {}): ArchiveState {
  const { erasure, progress, lowestCursor } = state;
  const cursor = BigInt(lowestCursor) > BigInt(String(progress.reached)) ? lowestCursor : String(progress.reached);
  const deletesOwed = Math.max(erasure?.deletesOwed ?? 0, more.deletesOwed ?? 0);
  return { ...state, erasure: { at: new Date().toISOString(), cursor, lsn: more.lsn ?? erasure?.lsn, deletesOwed } };
}

export async function markErased(
  project: Project,
  { definition: { table, generation }, progress }: ArchiveState,
): Promise<void> {
  const mark = `${generation}/${progress.origin}`;
  if ((await readProperties(project, table))[ERASED] === mark) return;
  await amongWriters(project, table, () => writeProperties(project, table, { [ERASED]: mark }));
}

/** The history's deletes that erasures have made, as what follows FROM. */
export function erasingDeletes(subject: Subject): Sql {
  return sql`
    ${subject.history} AS e
    SEMI JOIN ${notedTransactions(subject)} ON _coldtier_act = 'erasing' AND ${isNoted(subject.event.xid, subject.event.lsn)}
    WHERE ${subject.event.removes}
  `;
}

/** Whether an erased row may still be alive in the history. */
export async function isErasureOwed(project: Project, subject: Subject, { erasure }: ArchiveState): Promise<boolean> {
  if (!erasure?.deletesOwed) return false;
  const [row] = await (await project.lakehouse()).query(
    sql`SELECT count(*) AS n FROM ${erasingDeletes(subject)}`,
    project,
  );
  return Number(row?.n) < erasure.deletesOwed;
}

/** A condition on an event at a position: it may be of a row that has expired or been erased, and so adds none. */
export async function readForgotten(project: Project, subject: Subject, state: ArchiveState) {
  const time = timeColumnOf(state.definition);
  const erasedTo = (await isErasureOwed(project, subject, state)) && state.erasure?.cursor;
  return (position: Sql) => {
    const upTo = (cursor: string) => sql`${position} <= ${positionAt(subject, cursor)}`;
    const expired = (state.forgotten ?? []).map((range) => sql`${upTo(range.cursor)} AND ${inRange(time, range)}`);
    return sql`coalesce(${join([erasedTo ? upTo(erasedTo) : sql`FALSE`, ...expired], "\nOR ")}, FALSE)`;
  };
}
