import type { Project } from "../project.ts";
import { literal, perEngine, type Sql, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { wrapped } from "../sql/query.ts";
import { anyRow } from "./any-row.ts";
import type { Definition } from "./definition.ts";
import { type Editing, editArchive } from "./edit.ts";
import type { ArchiveState } from "./state.ts";
import { digestOf, isMirroredRow, OWN, type Subject, subjectOf } from "./statements/subject.ts";
import { alterUnder } from "./writer.ts";

// A row that someone inserts into an archive has no id, so no MERGE can change it alone. It gets one under the negative of a
// run's number, which leaves it as sealed as it was, and is held from then on.

const { generation, run, row, held } = OWN;
const RANDOM_ID = perEngine({ databricks: sql`xxhash64(uuid())`, duckdb: cast(sql`hash(uuid()) >> 1`, "BIGINT") });

/** Each mirrored row has already taken over one equal import, or under a key every import of that key. Those go. */
function settlement(subject: Subject, { once, run: thisRun }: Editing): Sql {
  const { archive, key, definition } = subject;
  const isImport = sql`${run} IS NULL`;
  const equal = wrapped(key ?? subject.columns);
  const mirrored = sql`count_if(NOT ${isImport}) OVER (PARTITION BY ${equal})`;
  const nth = sql`row_number() OVER (PARTITION BY ${equal}, ${isImport} ORDER BY ${row})`;
  return sql`
    MERGE INTO ${archive} AS archive
    USING (
      SELECT * FROM (
        SELECT ${run}, ${row}, ${key ? sql`1` : nth} <= ${mirrored} AS _coldtier_taken
        FROM ${archive} AS own
        SEMI JOIN (SELECT ${digestOf(subject)} AS _coldtier_digest FROM ${archive} WHERE ${isImport}) AS imports ON _coldtier_digest = ${digestOf(subject)}
        WHERE ${isImport} OR ${isMirroredRow(definition)}
      ) AS weighed CROSS JOIN ${once}
      WHERE ${isImport}
    ) AS found
    ON archive.${run} IS NULL AND archive.${row} = found.${row}
    WHEN MATCHED AND _coldtier_taken THEN DELETE
    WHEN MATCHED THEN UPDATE SET ${run} = -${thisRun}, ${generation} = ${literal(definition.generation)}, ${held} = TRUE
  `;
}

export const hasImports = (project: Project, definition: Definition) =>
  anyRow(project, subjectOf(project.config.lakehouse, definition).archive, sql`${run} IS NULL`);

export function numberImports(project: Project, definition: Definition): Promise<ArchiveState> {
  const subject = subjectOf(project.config.lakehouse, definition);
  const numbering = ({ once }: Editing) => sql`
    MERGE INTO ${subject.archive} USING ${once} ON ${run} IS NULL
    WHEN MATCHED THEN UPDATE SET ${row} = ${RANDOM_ID}, ${OWN.mark} = NULL
  `;
  // As many rows may have gone as have come, which the tally does not show.
  const prepare = async (state: ArchiveState) => ({
    state: { ...state, progress: { ...state.progress, is_doubtful: "true" } },
  });
  const merges = [numbering, (editing: Editing) => settlement(subject, editing)];
  return editArchive(project, definition, { purpose: "Imported rows get their ids.", prepare, merges });
}

/** A row that was copied by hand shares its id with the original. */
export async function renumberCopies(project: Project, state: ArchiveState): Promise<void> {
  const { archive } = subjectOf(project.config.lakehouse, state.definition);
  const shared = sql`(SELECT ${run}, ${row} FROM ${archive} GROUP BY 1, 2 HAVING count(*) > 1) AS shared`;
  if (!(await anyRow(project, shared))) return;
  const statement = sql`
    MERGE INTO ${archive} AS archive USING ${shared} ON archive.${run} = shared.${run} AND archive.${row} = shared.${row}
    WHEN MATCHED THEN UPDATE SET ${row} = ${RANDOM_ID}
  `;
  await alterUnder(project, state, statement);
}
