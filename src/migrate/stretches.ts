import { anyRow } from "../archive/any-row.ts";
import { ifRefused, lastSeen } from "../archive/lineage.ts";
import type { ArchiveState } from "../archive/state.ts";
import { type Arrivals, type HistoryShape, readShape, readSpan } from "../history/inspect.ts";
import { overwrittenVersions, unlessGone } from "../history/versions.ts";
import type { Project } from "../project.ts";
import { sql, type TableName } from "../sql/fragment.ts";
import { typed } from "../sql/functions.ts";
import { relationOf, type TableAt } from "../sql/query.ts";
import { isoTime } from "../time.ts";

/** A stretch of the feed's output that begins with a snapshot or an empty table, and is then only appended to. */
export interface Stretch {
  source: TableAt;
  shape: HistoryShape;
  span: Pick<Arrivals, "first"> | undefined;
}

/** Finding the first event reads the whole history, so it looks first for one that arrived at the archive's `origin`. */
export async function readStretch(project: Project, source: TableAt, origin?: string | null): Promise<Stretch> {
  const lakehouse = await project.lakehouse();
  const shape = await readShape(lakehouse, source);
  if (origin && (await anyRow(project, relationOf(source), sql`_timestamp = ${typed(origin, shape.timestampType)}`)))
    return { source, shape, span: { first: origin } };
  return { source, shape, span: await readSpan(lakehouse, source, shape.timestampType) };
}

/**
 * The stretches that came and went between the deployed history and the present one, oldest first. Two schema changes
 * in a row leave one, and it may hold rows that no other has. `tables` runs from the deployed one to the present one.
 */
export async function findSkippedStretches(
  project: Project,
  state: ArchiveState,
  tables: readonly TableName[],
): Promise<Stretch[]> {
  const lakehouse = await project.lakehouse();
  const seenUntil = await lastSeen(project, state);
  const stretches: Stretch[] = [];
  async function* statesOf(table: TableName): AsyncGenerator<TableAt> {
    if (table !== tables.at(-1)) yield { table };
    yield* overwrittenVersions(lakehouse, table, seenUntil && isoTime(seenUntil));
  }
  for (const table of tables) {
    const found: Stretch[] = [];
    for await (const source of statesOf(table)) {
      const skip = ifRefused((error) => {
        const message = `Rows that only an earlier state of the history had are not archived. ${error.message}`;
        project.notify({ kind: "warning", table: state.definition.table, message });
        return "refused" as const;
      });
      const stretch = await unlessGone(readStretch(project, source).catch(skip));
      if (stretch === "refused") continue;
      if (!stretch || (stretch.span && seenUntil && isoTime(stretch.span.first) <= isoTime(seenUntil))) break;
      if (stretch.span) found.unshift(stretch);
    }
    stretches.push(...found);
  }
  return stretches;
}
