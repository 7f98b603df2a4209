import type { Project } from "../project.ts";
import { id, literal, qualified, sql } from "../sql/fragment.ts";
import { cast, magnitude } from "../sql/functions.ts";
import { fullTime, type Range } from "../time.ts";
import { inRanges } from "../values/ranges.ts";
import { inOrder } from "../values/spans.ts";
import { inSlices } from "./claims.ts";
import { type Definition, outputsOf, timeColumnOf } from "./definition.ts";

/** LakeTS counts its chunks from the start of 2000. */
const ORIGIN = 946_684_800;

const isoAt = (seconds: number) => fullTime(new Date(seconds * 1000).toISOString());

/** The chunks of so many seconds that LakeTS would make for the archive's rows in these ranges, whole and oldest first. */
export async function cellsWithRows(
  project: Project,
  definition: Definition,
  ranges: readonly Range[],
  seconds: number,
) {
  const time = timeColumnOf(definition);
  if (!time) return [];
  const cell = sql`floor((${magnitude(id(time.name), time.type)} - ${literal(ORIGIN)}) / ${literal(seconds)})`;
  const found = new Set<number>();
  for (const slice of inSlices(ranges)) {
    const statement = sql`
      SELECT DISTINCT ${cast(cell, "BIGINT")} AS cell
      FROM ${qualified(outputsOf(project.config.lakehouse, definition.table).archive)}
      WHERE ${inRanges(time, slice)}
    `;
    for (const row of await (await project.lakehouse()).query(statement, project)) found.add(Number(row.cell));
  }
  return inOrder(
    [...found].map((nth): Range => ({ from: isoAt(ORIGIN + nth * seconds), to: isoAt(ORIGIN + (nth + 1) * seconds) })),
  );
}
