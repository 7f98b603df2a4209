import type { Project } from "../project.ts";
import { join, literal, type Sql, sql } from "../sql/fragment.ts";
import { step, withSteps, wrapped } from "../sql/query.ts";
import type { Column } from "../sql/types.ts";
import { describeRanges, type Range } from "../time.ts";
import { inRange, inRanges } from "../values/ranges.ts";
import { inside, joined, overlaps, without } from "../values/spans.ts";
import { anyRow } from "./any-row.ts";
import { sealsBroken } from "./broken-seals.ts";
import { checkClaims, inSlices } from "./claims.ts";
import { booksOf, timeColumnOf } from "./definition.ts";
import { type Editing, editArchive } from "./edit.ts";
import { rangeIn, record } from "./ledger.ts";
import { writeMarker } from "./seal-marker.ts";
import { endingsOf, readSeals, renewSeals, type Seal } from "./seals.ts";
import type { ArchiveState } from "./state.ts";
import { amendState } from "./state.ts";
import { versionSteps } from "./statements/keyed.ts";
import { asTexts } from "./statements/ledger.ts";
import { isInheritedRow, isMirroredRow, OWN, positionAt, type Subject, subjectOf } from "./statements/subject.ts";
import { overtaken } from "./stops.ts";
import { amongWriters } from "./writer.ts";

const { run, row, held } = OWN;

/** The rows of these ranges that the history does not account for, as after a prune, become held. */
function holding(subject: Subject, ranges: readonly Range[], { once, mark, state }: Editing): Sql {
  const { archive, history, event, definition, key, alias } = subject;
  const columns = wrapped(subject.columns);
  const sign = alias("sign");
  const within = inRanges(timeColumnOf(definition) as Column, ranges);
  const applied = sql`SELECT * FROM ${history} WHERE ${within} AND ${event.position} <= ${positionAt(subject, state.lowestCursor)}`;
  const net = key
    ? sql`SELECT ${columns}, NULL, NULL, 1 FROM versions WHERE ${alias("wins")}`
    : sql`SELECT ${columns}, NULL, NULL, ${subject.event.sign} FROM applied`;
  const source = withSteps(
    [step(sql`applied`, applied), ...(key ? versionSteps(subject, key, sql`applied`) : [])],
    sql`
      SELECT
        ${run}, ${row},
        row_number() OVER (PARTITION BY ${columns} ORDER BY ${run} NULLS LAST, ${row}) > sum(${sign}) OVER (PARTITION BY ${columns}) AS _coldtier_holds
      FROM (
        SELECT ${columns}, ${run}, ${row}, 0 AS ${sign} FROM ${archive} WHERE ${within}
        UNION ALL
        ${net}
      ) AS both_sides CROSS JOIN ${once}
    `,
  );
  // An inherited row that the history has is mirrored from here on, though its seal kept any insert from taking it over.
  return sql`
    MERGE INTO ${archive} AS archive
    USING (
      ${source}
    ) AS found
    ON archive.${run} = found.${run} AND archive.${row} = found.${row} AND ${within}
    WHEN MATCHED AND _coldtier_holds AND ${held} IS NOT TRUE THEN UPDATE SET ${held} = TRUE, ${OWN.mark} = ${mark}
    WHEN MATCHED AND NOT (_coldtier_holds OR ${isMirroredRow(definition)}) THEN UPDATE SET
      ${held} = FALSE, ${OWN.generation} = ${literal(definition.generation)}
  `;
}

/**
 * A condition on an archived row: an earlier history had it, and it may be outdated. A row that was kept then counts
 * too, since Postgres may have had no say in that keep. One that a restore has yet to put back does not.
 */
export async function readInherited(project: Project, { definition, sealing }: ArchiveState): Promise<Sql> {
  if (!sealing || definition.generation === 1) return isInheritedRow(definition);
  const { ledger } = booksOf(project, definition.table);
  const columns = { range_from: "TIMESTAMP", range_to: "TIMESTAMP", generation: "INT" } as const;
  const statement = sql`SELECT ${asTexts(columns)} FROM ${ledger} WHERE fact = 'unseal' AND act = 'restored'`;
  const awaited = (await (await project.lakehouse()).query(statement, project)).map(
    (fact) =>
      sql`${inRange(timeColumnOf(definition), rangeIn(fact))} AND ${OWN.generation} <= ${literal(Number(fact.generation))}`,
  );
  return sql`(${isInheritedRow(definition)} AND NOT coalesce(${held} AND (${join([sql`FALSE`, ...awaited], " OR ")}), FALSE))`;
}

/** The rows that the history has added in these ranges, and the archive lacks. */
function unarchived({ history, archive, event, definition, columns }: Subject, ranges: readonly Range[]): Sql {
  const within = inRanges(timeColumnOf(definition) as Column, ranges);
  return sql`
    (
      SELECT ${wrapped(columns)} FROM ${history} WHERE ${within} AND ${event.adds}
      EXCEPT
      SELECT ${wrapped(columns)} FROM ${archive} WHERE ${within}
    ) AS unarchived
  `;
}

/** Lets the history have its say again on these ranges, which are in order. `isShown` is true of a seal that the caller has just counted. */
export async function liftSeals(
  project: Project,
  state: ArchiveState,
  ranges: readonly Range[],
  { act = "adopted", isShown }: { act?: "adopted" | "restored"; isShown?: (seal: Seal) => boolean } = {},
): Promise<void> {
  const { definition, history } = state;
  const lifted = joined(inside(ranges, state.sealing?.ranges ?? []));
  if (lifted.length === 0) {
    // A new entry shuts out a seal that is on its way.
    if (ranges.length > 0) await amendState(project, definition, (now) => now);
    return;
  }
  const near = await readSeals(project, state, { from: lifted[0]?.from, to: lifted.at(-1)?.to });
  const seals = near.filter((seal) => lifted.some((range) => overlaps(range, seal)));
  const broken = (
    await checkClaims(
      project,
      definition,
      seals.filter((seal) => !isShown?.(seal)),
    )
  ).filter(({ holds }) => !holds);
  if (broken.length > 0) throw await sealsBroken(project, state, broken);

  const subject = subjectOf(project.config.lakehouse, definition, { table: history });
  const merges = inSlices(lifted).map((slice) => (editing: Editing) => holding(subject, slice, editing));
  // The rows go first: while they are sealed, being held changes nothing.
  await amongWriters(project, definition.table, async () => {
    const edited = await editArchive(project, definition, {
      purpose: `Seals are lifted: ${describeRanges(lifted)}.`,
      merges,
    });
    const { sealing = { ranges: [] }, progress, lowestCursor } = edited;
    if (BigInt(String(progress.reached)) > BigInt(lowestCursor)) throw overtaken(project, definition.table);
    const hasGaps = sealing.hasGaps || without(seals, lifted).length > 0;
    // A late row that lost its key to a sealed one now wins it, and has no new event to say so.
    const recomputes = (subject.key && (await anyRow(project, unarchived(subject, lifted)))) || edited.recomputes;
    const next = { ...edited, recomputes, sealing: { ...sealing, ranges: without(sealing.ranges, lifted), hasGaps } };
    await writeMarker(project, next);
    await record(project, next, endingsOf(lifted, act));
  });
  await renewSeals(project, definition.table, seals);
}
