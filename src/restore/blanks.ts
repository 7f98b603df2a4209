import { anyRow } from "../archive/any-row.ts";
import type { Definition } from "../archive/definition.ts";
import { timeColumnOf } from "../archive/definition.ts";
import type { Editing } from "../archive/edit.ts";
import { editArchive } from "../archive/edit.ts";
import { convertedColumns, hasOnlyEarlier } from "../archive/statements/filled.ts";
import { OWN, subjectOf } from "../archive/statements/subject.ts";
import type { Project } from "../project.ts";
import { id, literal, sql } from "../sql/fragment.ts";
import { all } from "../sql/query.ts";
import type { Column } from "../sql/types.ts";
import type { Range } from "../time.ts";
import { describeRanges } from "../time.ts";
import { inRanges } from "../values/ranges.ts";

// After a conversion, the shadow has NULL in its cold rows, and so have the archived rows that those took over. A restore
// replaces them in the shadow. So the archived ones go back to their earlier form first, where no delete reaches them.

/** Returns the columns in which the shadow's rows of these ranges may be blank. Call it once their seals are lifted. */
export async function releaseBlanks(
  project: Project,
  definition: Definition,
  ranges: readonly Range[],
): Promise<string[]> {
  const { archive } = subjectOf(project.config.lakehouse, definition);
  const blanked: string[] = [];
  for (const column of ranges.length > 0 ? convertedColumns(definition) : []) {
    const within = inRanges(timeColumnOf(definition) as Column, ranges);
    if (!(await anyRow(project, archive, all(within, hasOnlyEarlier(definition, column))))) continue;
    blanked.push(column.name);
    const isBlank = all(within, sql`${id(column.name)} IS NULL AND ${OWN.generation} >= ${literal(column.since)}`);
    if (!(await anyRow(project, archive, isBlank))) continue;
    const release = ({ once }: Editing) => sql`
      MERGE INTO ${archive} USING ${once}
      ON ${isBlank}
      WHEN MATCHED THEN UPDATE SET ${OWN.generation} = ${literal(column.since - 1)}, ${OWN.held} = TRUE
    `;
    const purpose = `Rows wait for their converted ${column.name}: ${describeRanges(ranges)}.`;
    await editArchive(project, definition, { purpose, merges: [release] });
  }
  return blanked;
}
