import type { Project } from "../project.ts";
import { id, literal, type Sql, sql } from "../sql/fragment.ts";
import { cast, magnitude } from "../sql/functions.ts";
import type { Column } from "../sql/types.ts";
import { fullTime, type Range } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";

/** About how much is fetched at once. It bounds the temporary file, and the time that a link must last. */
export const SLICE_BYTES = 128_000_000;
const BYTES_PER_BATCH = 2_000_000;
const CELLS = 1024;

export interface Size {
  rows?: number | undefined;
  textBytes?: number | undefined;
}

export const batchRowsFor = ({ rows, textBytes }: Size) =>
  Math.ceil((BYTES_PER_BATCH * (rows || 1)) / (textBytes || 1));

/** Rows on their way to Postgres. */
export interface Moved extends Size {
  /** All that follows FROM. */
  from: Sql;
  /** Their time column, and about where it lies. */
  span: (Range & { time: Column }) | undefined;
  /** A number by which to share out the rows of one moment. */
  spread: Sql;
}

/** The rows in a range of time that meet `share`. */
export interface Slice extends OpenRange {
  share: Sql;
}

/** Slices of which each row is in exactly one. They cut by time, so that the lakehouse skips files. The counts only balance them. */
export async function slicesOf(
  project: Project,
  { from, span, spread, rows = 0, textBytes = 0 }: Moved,
): Promise<Slice[]> {
  const most = textBytes > SLICE_BYTES ? Math.ceil((rows * SLICE_BYTES) / textBytes) : Infinity;
  const cells = span && rows > most ? await countCells(project, from, span) : [{ from: null, rows }];
  const spans: typeof cells = [];
  for (const cell of cells) {
    const last = spans.at(-1);
    if (last && last.rows + cell.rows <= most) last.rows += cell.rows;
    else spans.push({ from: last ? cell.from : null, rows: cell.rows });
  }
  return spans.flatMap(({ from, rows }, index) => {
    const shares = Math.ceil(rows / most) || 1;
    return Array.from({ length: shares }, (_, nth) => ({
      from,
      to: spans[index + 1]?.from ?? null,
      holdsNulls: index === 0,
      share: shares > 1 ? sql`abs(${spread} % ${literal(shares)}) = ${literal(nth)}` : sql`TRUE`,
    }));
  });
}

async function countCells(project: Project, rows: Sql, { time, from, to }: NonNullable<Moved["span"]>) {
  const start = Math.floor(Date.parse(from) / 1000);
  const width = Math.ceil((Date.parse(to) / 1000 - start) / CELLS);
  const place = sql`floor((${magnitude(id(time.name), time.type)} - ${literal(start)}) / ${literal(width)})`;
  const statement = sql`
    SELECT ${cast(sql`least(greatest(coalesce(${place}, 0), 0), ${literal(CELLS - 1)})`, "INT")} AS cell, count(*) AS n
    FROM ${rows}
    GROUP BY 1
    ORDER BY 1
  `;
  return (await (await project.lakehouse()).query(statement, project)).map(({ cell, n }) => ({
    from: fullTime(new Date((start + Number(cell) * width) * 1000).toISOString()) as string | null,
    rows: Number(n),
  }));
}
