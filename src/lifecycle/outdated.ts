import { timeColumnOf } from "../archive/definition.ts";
import { readOwnPairing } from "../archive/pairing.ts";
import type { ArchiveState } from "../archive/state.ts";
import { DEFAULT_MAX_REMOVED } from "../archive/statements/guard.ts";
import { isInheritedRow, subjectOf } from "../archive/statements/subject.ts";
import { settingsOf } from "../config/config.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import type { Column } from "../sql/types.ts";
import { ORDINARY_TIMES, type Range } from "../time.ts";
import { total } from "../total.ts";
import { inRanges, segmentNumber } from "../values/ranges.ts";
import { isBounded, joined } from "../values/spans.ts";
import { type Compared, compareTiers } from "../verify/compare.ts";
import { findOutdatedLate, removeOutdatedLate } from "../verify/late.ts";
import type { Findings } from "../verify/narrow.ts";
import { listSegments } from "../verify/segments.ts";
import { removeStale } from "../verify/stale.ts";
import type { Care } from "./care.ts";

/**
 * A live chunk's truth is the table. A new snapshot hides the deletes that the feed had yet to deliver, so this removes
 * the inherited rows that table, shadow and history all lack, and returns their number. A chunk that has had a loss in
 * Postgres keeps them, and so do all if they are more than `max_removed`. `verify` then objects.
 */
export async function removeOutdated(
  { project, dryRun }: Care,
  source: Mirrored,
  state: ArchiveState,
): Promise<number> {
  const comparisons: Compared[] = [];
  for (const stretch of joined(await findInheriting(project, source, state)))
    comparisons.push(await compareTiers(project, source, { ...stretch, listsStale: !dryRun }));
  const found = comparisons.flatMap((compared) =>
    compared.segments
      .filter(({ stale, lost, counts }) => stale > 0 && !lost && !isAwaiting(counts))
      .map((own) => ({ compared, ...own })),
  );
  const late = (await findOutdatedLate(project, source, state)).filter(({ lost }) => !lost);
  const rows = total(found, ({ stale }) => stale) + total(late, (each) => each.rows);
  if (rows > (settingsOf(project.config, state.definition).maxRemoved ?? DEFAULT_MAX_REMOVED)) return 0;
  for (const { compared, segment, staleRows } of dryRun ? [] : found)
    await removeStale(project, compared, segment, staleRows);
  for (const each of dryRun ? [] : late) await removeOutdatedLate(project, state, each);
  return rows;
}

/** The archive lacks rows of the chunk, which may be the new forms of inherited ones. */
const isAwaiting = (counts: Findings["counts"]) =>
  Boolean(counts["not-in-shadow"] || counts.undelivered || counts.unapplied);

/**
 * The live chunks that have an inherited row which the present history has not taken over. Left out are those that had
 * begun when a person adopted this database, which may be from a backup.
 */
async function findInheriting(project: Project, source: Mirrored, state: ArchiveState): Promise<Range[]> {
  const { definition, sealing } = state;
  const { archive, inheritance } = subjectOf(project.config.lakehouse, definition);
  if (source.kind !== "chronotable" || inheritance.length === 0) return [];
  const live = await inPostgres(project, async (connection) => {
    const adoptedAt = (await readOwnPairing(project, connection, source.table))?.adoptedAt;
    const segments = await listSegments(connection, source, {}, sealing, [ORDINARY_TIMES]);
    return segments.filter(isBounded).filter(({ partition, from }) => partition && from > (adoptedAt ?? ""));
  });
  if (live.length === 0) return [];
  const time = timeColumnOf(definition) as Column;
  const statement = sql`
    SELECT ${cast(segmentNumber(time, live), "INT")} AS part FROM ${archive}
    WHERE ${isInheritedRow(definition)} AND ${inRanges(time, joined(live))}
    GROUP BY 1
  `;
  const parts = (await (await project.lakehouse()).query(statement, project)).map(({ part }) => Number(part));
  return live.filter((_, part) => parts.includes(part)).map(({ from, to }) => ({ from, to }));
}
