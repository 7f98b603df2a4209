import { BOOKKEEPING } from "../archive/definition.ts";
import type { Project } from "../project.ts";
import { id, join, literal, type Sql, sql } from "../sql/fragment.ts";
import { cast, magnitude } from "../sql/functions.ts";
import { compareTime } from "../values/ranges.ts";
import type { Filter, PlannedChunk } from "./functions.ts";
import type { Pinned } from "./pinned.ts";
import { condition } from "./queries.ts";

/** About how much of a chunk is fetched at once. It bounds the temporary file, and the time that a link must last. */
export const SLICE_BYTES = 128_000_000;
const CELLS = 1024;

/**
 * Conditions of which each of a chunk's rows meets exactly one. They cut by time, so that the lakehouse skips files,
 * and by row id where too many rows share a moment. The counts only balance them.
 */
export async function slicesOf(
  project: Project,
  { archive, source }: Pick<Pinned, "archive" | "source">,
  chunk: PlannedChunk,
): Promise<Sql[]> {
  const whole = condition(chunk.filter as Filter);
  const time = source.time.origin;
  const { rows = 0, textBytes = 0 } = chunk;
  if (textBytes <= SLICE_BYTES) return [whole];

  const most = Math.ceil((rows * SLICE_BYTES) / textBytes);
  const start = Math.floor(Date.parse(chunk.from) / 1000);
  const width = Math.ceil((Date.parse(chunk.to) / 1000 - start) / CELLS);
  const place = sql`floor((${magnitude(id(time.name), time.type)} - ${literal(start)}) / ${literal(width)})`;
  const cells = await (await project.lakehouse()).query(
    sql`
      SELECT ${cast(sql`least(greatest(coalesce(${place}, 0), 0), ${literal(CELLS - 1)})`, "INT")} AS cell, count(*) AS n
      FROM ${archive}
      WHERE ${whole}
      GROUP BY 1
      ORDER BY 1
    `,
    project,
  );

  const spans: { from: string; rows: number }[] = [];
  for (const { cell, n } of cells) {
    const last = spans.at(-1);
    if (last && last.rows + Number(n) <= most) last.rows += Number(n);
    else spans.push({ from: new Date((start + Number(cell) * width) * 1000).toISOString(), rows: Number(n) });
  }
  return spans.flatMap(({ from, rows }, index) => {
    const to = spans[index + 1]?.from;
    const tests = [whole];
    if (index > 0) tests.push(compareTime(time, sql`>=`, from));
    if (to) tests.push(compareTime(time, sql`<`, to));
    const shares = Math.ceil(rows / most);
    const share = sql`abs(coalesce(${id(BOOKKEEPING.run)} + ${id(BOOKKEEPING.row)}, 0)) % ${literal(shares)}`;
    return Array.from({ length: shares }, (_, nth) =>
      join(shares > 1 ? [...tests, sql`${share} = ${literal(nth)}`] : tests, " AND "),
    );
  });
}
