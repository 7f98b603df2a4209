import { z } from "zod";
import type { Project } from "../project.ts";
import { id, join, literal, nothing, qualified, sql } from "../sql/fragment.ts";
import { asText, cast, itemsOf, magnitude } from "../sql/functions.ts";
import { all, step, withSteps } from "../sql/query.ts";
import { fullTime, isoTime, type Range } from "../time.ts";
import { inRange, type OpenRange, segmentNumber } from "../values/ranges.ts";
import { cutAt, inOrder, joined, overlaps, without } from "../values/spans.ts";
import { claimSchema, inSlices, takeCensus, takeClaims } from "./claims.ts";
import { restoreConflicts } from "./conflicts.ts";
import { type Definition, outputsOf, timeColumnOf } from "./definition.ts";
import type { Sealing } from "./deployment.ts";
import { settledState } from "./edit.ts";
import { record } from "./record.ts";
import { writeMarker } from "./seal-marker.ts";
import { type ArchiveState, readState } from "./state.ts";
import { EDITED } from "./statements/edits.ts";
import { IS_PASS } from "./statements/log.ts";
import { IS_SEAL, type SealedRange } from "./statements/sealed.ts";
import { OWN } from "./statements/subject.ts";
import { amongWriters } from "./writer.ts";

const sealSchema = claimSchema.extend({
  /**
   * What its rows were held against: the chunk's `clearance`, or the `shadow`. Rows that no shadow holds, and those
   * whose earlier seal was lost or broken, are sealed `as they stood`.
   */
  basis: z.enum(["clearance", "shadow", "as they stood"]),
  /** The archive's version when it was last found to match, where the engine has versions. */
  version: z.int().optional(),
});

export type Seal = z.infer<typeof sealSchema>;

const logOf = (project: Project, { definition }: ArchiveState) =>
  qualified(outputsOf(project.config.lakehouse, definition.table).log);

/** A seal's name in the log. A later seal of the same range takes its place. */
export const nameOfSeal = ({ from, to }: Range) => `${from}/${to}`;

export interface LoggedSeal extends Seal {
  /** The archive has been changed from outside since the seal was last checked. */
  isInDoubt: boolean;
}

/** The seals that overlap a range, or the `limit` that were checked longest ago. Those come first. */
export async function readSeals(
  project: Project,
  state: ArchiveState,
  { from, to, limit }: Partial<Record<keyof Range, string | undefined>> & { limit?: number } = {},
) {
  if (!state.sealing) return [];
  const log = logOf(project, state);
  const statement = withSteps(
    [
      step(
        sql`endings`,
        sql`
          SELECT entry AS ended_at, split_part(windows, '/', 1) AS low, split_part(windows, '/', 2) AS high
          FROM ${log}
          WHERE ${IS_SEAL} AND reason IS NOT NULL
        `,
      ),
      step(
        sql`seals`,
        sql`
          SELECT windows AS name, max(entry) AS entry, max_by(detail, entry) AS detail
          FROM ${log}
          ANTI JOIN endings ON ended_at > entry AND low < split_part(windows, '/', 2) AND high > split_part(windows, '/', 1)
          WHERE ${all(
            sql`${IS_SEAL} AND reason IS NULL AND entry > ${literal(state.sealing.voidUntil ?? 0)}`,
            from ? sql`split_part(windows, '/', 2) > ${literal(from)}` : nothing,
            to ? sql`split_part(windows, '/', 1) < ${literal(to)}` : nothing,
          )}
          GROUP BY windows
        `,
      ),
      step(
        sql`audits`,
        sql`
          SELECT name, max(entry) AS entry, max(rows_before) AS version
          FROM (SELECT ${itemsOf(sql`windows`)} AS name, entry, rows_before FROM ${log} WHERE ${IS_PASS}) AS audited
          GROUP BY name
        `,
      ),
      step(
        sql`edits`,
        sql`SELECT max(entry) AS edited_at FROM ${log} WHERE outcome = 'started' AND instr(detail, ${literal(EDITED)}) > 0`,
      ),
    ],
    sql`
      SELECT
        detail,
        CASE WHEN audits.entry > seals.entry THEN version END AS version,
        greatest(seals.entry, audits.entry) < edited_at AS in_doubt
      FROM seals LEFT JOIN audits ON audits.name = seals.name CROSS JOIN edits
      ORDER BY greatest(seals.entry, audits.entry), seals.name
      ${limit === undefined ? nothing : sql`LIMIT ${literal(limit)}`}
    `,
  );
  return (await (await project.lakehouse()).query(statement, project)).map(
    ({ detail, version, in_doubt }): LoggedSeal => {
      const seal = sealSchema.parse(JSON.parse(String(detail)));
      return { ...seal, version: version ? Number(version) : seal.version, isInDoubt: in_doubt === "true" };
    },
  );
}

/** Where the sealed ranges have rows that came after their seals, to the hour or better. */
export async function findUnsealedRows(project: Project, { definition, sealing }: ArchiveState): Promise<Range[]> {
  const time = timeColumnOf(definition);
  if (!sealing || !time) return [];
  const archive = qualified(outputsOf(project.config.lakehouse, definition.table).archive);
  const type = time.type === "TIMESTAMP" ? time.type : "TIMESTAMP_NTZ";
  const found: Range[] = [];
  for (const ranges of inSlices(sealing.ranges)) {
    const isLate = ranges.map((range) => sql`${inRange(time, range)} AND ${OWN.run} > ${literal(range.run)}`);
    const statement = sql`
      SELECT ${asText(cast(sql`min(${id(time.name)})`, type), type)} AS first_at, ${asText(cast(sql`max(${id(time.name)})`, type), type)} AS last_at
      FROM ${archive}
      WHERE ${join(isLate, "\nOR ")}
      GROUP BY ${cast(segmentNumber(time, ranges), "INT")}, floor(${magnitude(id(time.name), time.type)} / 3600)
    `;
    for (const { first_at, last_at } of await (await project.lakehouse()).query(statement, project)) {
      const iso = (time: unknown, milliseconds = 0) =>
        fullTime(new Date(Date.parse(isoTime(String(time))) + milliseconds).toISOString());
      found.push({ from: iso(first_at), to: iso(last_at, 1) });
    }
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
 * Logs seals that were taken under `checked`, and returns those that still held. A seal is left out if its range has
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
      const state = await settledState(project, definition);
      // An erasure may have removed rows that these seals count.
      if (fillsGaps && state.erasure?.at !== checked.erasure?.at) return;
      const census = fillsGaps ? [] : await takeCensus(project, definition, slice);
      const standing = slice.filter(
        ({ rows, run }, index) => fillsGaps || (census[index]?.rows === rows && census[index].newestRun <= run),
      );
      if (standing.length === 0 && !fillsGaps) return;

      const { ranges = [], restored, hasGaps } = state.sealing ?? {};
      const unsealed = without(await findUnsealedRows(project, state), fillsGaps ? [] : standing);
      const sealing = {
        ...state.sealing,
        ranges: rangesWith(ranges, fillsGaps ? [] : standing, Number(state.entry.run), unsealed),
        restored: restored && without(restored, standing),
        hasGaps: (hasGaps && !(fillsGaps && slice === slices.at(-1))) || undefined,
      };
      const entries = standing.map((seal) => ({
        outcome: sql`'sealed'`,
        windows: literal(nameOfSeal(seal)),
        detail: literal(JSON.stringify(sealSchema.parse(seal))),
      }));
      const recorded = await record(project, "deployed", { ...state, sealing }, { seals: entries });
      committed.push(...standing);
      await amongWriters(project, table, () => writeMarker(project, recorded));
    });
  }
  return committed;
}

/** Entries for `record` that end each seal which overlaps one of the ranges. What stays sealed of those is a gap. */
export const endingsOf = (ranges: readonly Range[], reason: "ERASED" | "EXPIRED" | "RESTORED") =>
  joined(ranges).map((range) => ({
    outcome: sql`'sealed'`,
    windows: literal(nameOfSeal(range)),
    reason: literal(reason),
  }));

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

/** The last run whose rows are all in the archive. An unfinished one may still add some. */
export const lastWholeRun = ({ entry }: ArchiveState) => Number(entry.run) - Number(entry.outcome === "started");

/** The newest version of an archive; undefined on an engine without versions. */
export async function versionOf(project: Project, { table }: Definition): Promise<number | undefined> {
  return (await (await project.lakehouse()).versions(outputsOf(project.config.lakehouse, table).archive, 1))[0]
    ?.version;
}
