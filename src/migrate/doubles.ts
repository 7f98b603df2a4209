import { timeColumnOf } from "../archive/definition.ts";
import type { ArchiveState } from "../archive/state.ts";
import { isMirroredRow, OWN, subjectOf } from "../archive/statements/subject.ts";
import { alterUnder } from "../archive/writer.ts";
import type { Project } from "../project.ts";
import { join, literal, sql } from "../sql/fragment.ts";
import { all, wrapped } from "../sql/query.ts";
import { inRange } from "../values/ranges.ts";
import { readFirstRuns } from "./first-runs.ts";

/**
 * For a column that is retired in the middle of a history. A row that this history added beside its old form leaves,
 * so that the recomputation which follows lets its insert take that form over.
 */
export async function removeDoubles(project: Project, state: ArchiveState): Promise<void> {
  const { definition, sealing } = state;
  const subject = subjectOf(project.config.lakehouse, definition);
  const common = subject.inheritance.at(-1)?.common;
  if (!common) return;
  const { run, row, generation } = OWN;
  const time = timeColumnOf(definition);
  const isSealed = time
    ? (sealing?.ranges ?? []).map((range) => sql`${inRange(time, range)} AND ${run} <= ${literal(range.run)}`)
    : [];
  const first = (await readFirstRuns(project, definition)).find((each) => each.generation === definition.generation);
  const isOld = sql`${generation} < ${literal(definition.generation)}`;
  const isAdded = all(
    isMirroredRow(definition),
    sql`${run} >= ${literal(first?.run ?? 0)}`,
    sql`NOT coalesce(${join([sql`FALSE`, ...isSealed], "\nOR ")}, FALSE)`,
  );
  const statement = sql`
    MERGE INTO ${subject.archive} AS archive
    USING (
      SELECT
        ${run}, ${row},
        NOT ${isOld} AND row_number() OVER (PARTITION BY ${wrapped(common)}, ${isOld} ORDER BY ${run}, ${row})
          <= count_if(${isOld}) OVER (PARTITION BY ${wrapped(common)}) AS _coldtier_doubles
      FROM ${subject.archive}
      WHERE ${isOld} OR ${isAdded}
    ) AS found
    ON archive.${run} = found.${run} AND archive.${row} = found.${row} AND _coldtier_doubles
    WHEN MATCHED THEN DELETE
  `;
  await alterUnder(project, state, statement);
}
