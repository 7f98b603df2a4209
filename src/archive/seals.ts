import type { Project } from "../project.ts";
import { join, literal, nothing, qualified, type Sql, sql } from "../sql/fragment.ts";
import { cast, elementsOf, itemsOf, magnitude, numbersBetween, typed } from "../sql/functions.ts";
import { all, step, withSteps } from "../sql/query.ts";
import type { Range } from "../time.ts";
import { hourOf, spansIn, timeSpan } from "../values/hours.ts";
import { inRange, type OpenRange, segmentNumber } from "../values/ranges.ts";
import { cutAt, inOrder, joined, overlapping, overlaps, without } from "../values/spans.ts";
import { type Claim, claimSchema, inSlices, takeCensus, takeClaims } from "./claims.ts";
import { restoreConflicts } from "./conflicts.ts";
import { booksOf, type Definition, outputsOf, timeColumnOf } from "./definition.ts";
import { asFact, rangeIn, record } from "./ledger.ts";
import { writeMarker } from "./seal-marker.ts";
import { type ArchiveState, readState, type SealedRange, type Sealing, stateOf } from "./state.ts";
import { asTexts, type Fact, LEDGER_COLUMNS } from "./statements/ledger.ts";
import { OWN } from "./statements/subject.ts";
import { amongWriters } from "./writer.ts";

export interface Seal extends Claim {
  /**
   * What its rows were held against: the chunk's `clearance`, or the `shadow`. Rows that no shadow holds, and those
   * whose earlier seal was lost or broken, are sealed `as they stood`.
   */
  basis: "clearance" | "shadow" | "as they stood";
  /** The archive's version when it was last found to match, where the engine has versions. */
  version?: number | undefined;
}

/** A seal's name in a pass's list: the second at which its range begins. */
export const nameOfSeal = ({ from }: Range) => String(Math.floor(Date.parse(from) / 1000));

export const sealFact = (seal: Seal): Fact => ({
  fact: "seal",
  act: seal.basis,
  ...asFact(seal),
  run: seal.run,
  generation: seal.generation,
  row_count: seal.rows,
  checksum: seal.checksum,
  checksum_of: JSON.stringify(seal.columns),
  archive_version: seal.version,
});

export interface LoggedSeal extends Seal {
  /** The archive has been changed from outside since the seal was last checked. */
  isInDoubt: boolean;
}

const WEEK = literal(7 * 86_400);

/** The relation `seals`: those that overlap the range, and that no later fact has taken the place of. */
function standingSeals(
  ledger: Sql,
  { voidUntil = 0 }: Sealing,
  { from, to }: Partial<Record<keyof Range, string | undefined>>,
) {
  const weekOf = (end: Sql) => cast(sql`floor(${magnitude(end, "TIMESTAMP")} / ${WEEK})`, "BIGINT");
  return [
    step(
      sql`by_week`,
      sql`
        SELECT entry, range_from, range_to, ${elementsOf(numbersBetween(weekOf(sql`range_from`), weekOf(sql`range_to`)))} AS week
        FROM ${ledger} WHERE fact IN ('seal', 'unseal')
      `,
      sql`-- Without a column to join on, each seal would be held against every other.`,
    ),
    step(
      sql`replaced`,
      sql`
        SELECT earlier.entry, earlier.range_from FROM by_week AS earlier
        SEMI JOIN by_week AS later ON later.week = earlier.week
          AND later.entry > earlier.entry AND later.range_from < earlier.range_to AND later.range_to > earlier.range_from
      `,
    ),
    step(
      sql`seals`,
      sql`
        SELECT * FROM ${ledger} ANTI JOIN replaced USING (entry, range_from)
        WHERE ${all(
          sql`fact = 'seal' AND entry > ${literal(voidUntil)}`,
          from ? sql`range_to > ${typed(from, "TIMESTAMP")}` : nothing,
          to ? sql`range_from < ${typed(to, "TIMESTAMP")}` : nothing,
        )}
      `,
    ),
  ];
}

/** The ranges of the seals that have no row, and of the first that has one. */
export async function outlineSeals(project: Project, { definition, sealing }: ArchiveState) {
  if (!sealing) return { empty: [] };
  const statement = withSteps(
    standingSeals(booksOf(project, definition.table).ledger, sealing, {}),
    sql`
      SELECT ${asTexts(LEDGER_COLUMNS)} FROM (
        SELECT *, min(CASE WHEN row_count > 0 THEN range_from END) OVER () AS first_from FROM seals
      ) AS ordered
      WHERE row_count = 0 OR range_from = first_from
    `,
  );
  const rows = await (await project.lakehouse()).query(statement, project);
  const rangesOf = (areEmpty: boolean) => rows.filter((row) => (row.row_count === "0") === areEmpty).map(rangeIn);
  return { empty: joined(rangesOf(true)), first: rangesOf(false)[0] };
}

/** The seals that overlap a range, or the `limit` that were checked longest ago. Those come first. */
export async function readSeals(
  project: Project,
  state: ArchiveState,
  { from, to, limit }: Partial<Record<keyof Range, string | undefined>> & { limit?: number } = {},
) {
  if (!state.sealing) return [];
  const { ledger, log } = booksOf(project, state.definition.table);
  const statement = withSteps(
    [
      ...standingSeals(ledger, state.sealing, { from, to }),
      step(
        sql`audits`,
        sql`
          SELECT name, max(logged_at) AS audited_at, max(archive_version) AS audited_in
          FROM (SELECT ${itemsOf(sql`audited`)} AS name, logged_at, archive_version FROM ${log}) AS items
          GROUP BY name
        `,
      ),
      step(sql`edits`, sql`SELECT max(logged_at) AS edited_at FROM ${log} WHERE found_edit`),
    ],
    sql`
      SELECT
        ${asTexts(LEDGER_COLUMNS)},
        CASE WHEN audited_at > logged_at THEN audited_in END AS audited_in,
        greatest(logged_at, audited_at) < edited_at AS is_doubted
      FROM seals
      LEFT JOIN audits ON ${cast(sql`name`, "BIGINT")} = floor(${magnitude(sql`range_from`, "TIMESTAMP")})
      CROSS JOIN edits
      ORDER BY greatest(seals.logged_at, audited_at), seals.range_from
      ${limit === undefined ? nothing : sql`LIMIT ${literal(limit)}`}
    `,
  );
  return (await (await project.lakehouse()).query(statement, project)).map((row): LoggedSeal => {
    const version = row.audited_in ?? row.archive_version;
    return {
      ...rangeIn(row),
      run: Number(row.run),
      generation: Number(row.generation),
      rows: Number(row.row_count),
      checksum: String(row.checksum),
      columns: claimSchema.shape.columns.parse(JSON.parse(String(row.checksum_of))),
      basis: row.act as Seal["basis"],
      version: version ? Number(version) : undefined,
      isInDoubt: row.is_doubted === "true",
    };
  });
}

/** The seals that overlap any of these ranges. */
export async function sealsAround(project: Project, state: ArchiveState, ranges: readonly Range[]): Promise<Seal[]> {
  const spans = joined(ranges);
  if (spans.length === 0) return [];
  const seals = await readSeals(project, state, { from: spans[0]?.from, to: spans.at(-1)?.to });
  const spansAt = overlapping(spans);
  return seals.filter((seal) => spansAt(seal).length > 0);
}

/** Where the sealed ranges have rows that came after their seals, to the hour or better. */
export async function findUnsealedRows(project: Project, { definition, sealing }: ArchiveState): Promise<Range[]> {
  const time = timeColumnOf(definition);
  if (!sealing || !time) return [];
  const archive = qualified(outputsOf(project.config.lakehouse, definition.table).archive);
  const found: Range[] = [];
  for (const ranges of inSlices(sealing.ranges)) {
    const isLate = ranges.map((range) => sql`${inRange(time, range)} AND ${OWN.run} > ${literal(range.run)}`);
    const statement = sql`
      SELECT ${timeSpan(time)}
      FROM ${archive}
      WHERE ${join(isLate, "\nOR ")}
      GROUP BY ${cast(segmentNumber(time, ranges), "INT")}, ${hourOf(time)}
    `;
    found.push(...spansIn(await (await project.lakehouse()).query(statement, project)));
  }
  return found;
}

/** The ranges once `seals` are added. A range moves up to `run` where that seals no further row, and so joins its neighbours. */
function rangesWith(
  ranges: readonly SealedRange[],
  seals: readonly SealedRange[],
  run: number,
  unsealed: readonly Range[],
) {
  const pieces = [...without(ranges, seals), ...seals].map(({ from, to, run: own }) => ({
    from,
    to,
    run: unsealed.some((rows) => overlaps(rows, { from, to })) ? own : run,
  }));
  return joined(pieces, (a, b) => a.run === b.run);
}

/** A statement may have 16 MiB, and a seal names up to 1,600 columns. */
const SEALS_PER_COMMIT = 100;

/**
 * Records seals that were taken under `checked`, and returns those that still held. A seal is left out if its range has
 * gained or lost a row since, unless that range was sealed already.
 */
export async function commitSeals(
  project: Project,
  checked: ArchiveState,
  seals: readonly Seal[],
  { fillsGaps = false } = {},
): Promise<Seal[]> {
  const { definition } = checked;
  const { table } = definition;
  const committed: Seal[] = [];
  await restoreConflicts(project, table);
  const slices = seals.length > 0 ? inSlices(inOrder(seals), SEALS_PER_COMMIT) : [[]];
  for (const slice of slices) {
    await amongWriters(project, table, async () => {
      const state = await stateOf(project, definition);
      // An erasure may have removed rows that these seals count.
      if (fillsGaps && state.erasure?.at !== checked.erasure?.at) return;
      const census = fillsGaps ? [] : await takeCensus(project, definition, slice);
      const standing = slice.filter(
        ({ rows, run }, index) => fillsGaps || (census[index]?.rows === rows && census[index].newestRun <= run),
      );
      if (standing.length === 0 && !fillsGaps) return;

      const { ranges = [], expired, hasGaps } = state.sealing ?? {};
      const unsealed = without(await findUnsealedRows(project, state), fillsGaps ? [] : standing);
      const sealing = {
        ...state.sealing,
        ranges: rangesWith(ranges, fillsGaps ? [] : standing, lastWholeRun(state), unsealed),
        expired: expired && without(expired, standing),
        hasGaps: (hasGaps && !(fillsGaps && slice === slices.at(-1))) || undefined,
      };
      const recorded = await record(project, { ...state, sealing }, standing.map(sealFact));
      committed.push(...standing);
      await writeMarker(project, recorded);
    });
  }
  return committed;
}

/** Facts that end each seal which overlaps one of the ranges. What stays sealed of those is a gap. */
export const endingsOf = (ranges: readonly Range[], act: "erased" | "expired" | "restored" | "adopted") =>
  joined(ranges).map((range): Fact => ({ fact: "unseal", act, ...asFact(range) }));

/** The sealed ranges that have rows, and none of these seals to count them. `chunks` cut them. */
export const gapsIn = ({ ranges, expired = [] }: Sealing, seals: readonly Range[], chunks: readonly OpenRange[]) =>
  cutAt(without(ranges, [...seals, ...expired]), chunks);

/** Counts sealed ranges afresh. They must take in every gap. */
export async function sealAsTheyStand(project: Project, state: ArchiveState, ranges: readonly SealedRange[]) {
  const version = await versionOf(project, state.definition);
  const claims = await takeClaims(project, state.definition, ranges);
  const seals = claims.map((claim): Seal => ({ ...claim, basis: "as they stood", version }));
  await commitSeals(project, state, seals, { fillsGaps: true });
}

/** Seals what is left of seals that have been ended, in the ranges that they had. */
export async function renewSeals(project: Project, table: string, ended: readonly Range[]): Promise<void> {
  const state = await readState(project, table);
  if (!state.sealing?.hasGaps) return;
  await sealAsTheyStand(project, state, gapsIn(state.sealing, await readSeals(project, state), ended));
}

/** The last run that has ended. Any that is under way has a higher number. */
export const lastWholeRun = ({ progress }: ArchiveState) => Number(progress.run);

/** The newest version of an archive; undefined on an engine without versions. */
export async function versionOf(project: Project, { table }: Definition): Promise<number | undefined> {
  return (await (await project.lakehouse()).versions(outputsOf(project.config.lakehouse, table).archive, 1))[0]
    ?.version;
}
