import type { Project } from "../project.ts";
import { literal, perEngine, type Sql, sql } from "../sql/fragment.ts";
import { cast, inSpanOf, ordinal, typed } from "../sql/functions.ts";
import { anyRow } from "./any-row.ts";
import { editArchive } from "./edit.ts";
import { type ArchiveState, readState } from "./state.ts";
import { OWN, type Subject, subjectOf } from "./statements/subject.ts";
import { writeArchive } from "./writer.ts";

// A row that someone inserts into an archive has no id, so no MERGE can remove it alone. It gets one under run 0, which
// leaves it as sealed as it was. It stays without a generation until a migration inherits it.

const { generation, run, row, offered, offeredIn } = OWN;

const IS_UNNUMBERED = sql`${run} IS NULL AND ${generation} IS NULL`;

const RANDOM_ID = perEngine({ databricks: sql`xxhash64(uuid())`, duckdb: cast(sql`hash(uuid()) >> 1`, "BIGINT") });

/** Whether the history has events in the time of the rows that have no id. */
function meetsHistory(project: Project, { archive, history, time }: Subject): Promise<boolean> {
  return anyRow(project, history, time && inSpanOf(time.column, time.column, sql`${archive} WHERE ${IS_UNNUMBERED}`));
}

/**
 * Gives imported rows their ids. From here on a delete in the history removes one. True if the archive now needs a
 * refresh, since it may have had some of them already. A history that is being left is not asked.
 */
export async function numberImports(project: Project, deployed: ArchiveState, { leavesHistory = false } = {}) {
  const { definition } = deployed;
  const subject = subjectOf(project.config.lakehouse, definition, { table: deployed.history });
  const { archive, positionType } = subject;
  // A run that was cut short on a history that is gone can never be finished.
  if (leavesHistory && deployed.entry.outcome === "started") return false;
  if (!(await anyRow(project, archive, IS_UNNUMBERED))) return false;

  const recomputes = !leavesHistory && (await meetsHistory(project, subject));
  const cursor = typed((await readState(project, definition.table)).entry.read_to, positionType);
  const merge = (stands: Sql) => sql`
    MERGE INTO ${archive}
    USING (SELECT 1 AS _coldtier_once WHERE ${stands}) AS once
    ON ${IS_UNNUMBERED}
    WHEN MATCHED THEN UPDATE SET
      ${run} = 0,
      ${row} = ${RANDOM_ID},
      ${offered} = ${ordinal(cursor, positionType)},
      ${offeredIn} = ${literal(definition.generation)}
  `;
  await editArchive(project, definition, { purpose: "Imported rows get their ids.", recomputes, merges: [merge] });
  return recomputes;
}

/** A step of a migration: the rows that were imported in an earlier generation are inherited from it. */
export async function inheritImports(project: Project, state: ArchiveState): Promise<void> {
  const { archive } = subjectOf(project.config.lakehouse, state.definition);
  const isEarlier = sql`${generation} IS NULL AND ${offeredIn} < ${literal(state.definition.generation)}`;
  if (!(await anyRow(project, archive, isEarlier))) return;
  const alter = sql`UPDATE ${archive} SET ${generation} = ${offeredIn} WHERE ${isEarlier}`;
  await writeArchive(project, state, { alter });
}
