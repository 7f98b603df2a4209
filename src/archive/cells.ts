import type { Source } from "../lakets/catalog.ts";
import { chunkSeconds, chunksFor } from "../lakets/chunks.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { id, literal, qualified, sql } from "../sql/fragment.ts";
import { cast, magnitude } from "../sql/functions.ts";
import { pg } from "../sql/postgres.ts";
import type { Range } from "../time.ts";
import { inRanges } from "../values/ranges.ts";
import { inSlices } from "./claims.ts";
import { type Definition, outputsOf, timeColumnOf } from "./definition.ts";

/** The chunks that LakeTS would make for the archive's rows in these ranges, whole and oldest first. */
export async function cellsWithRows(
  project: Project,
  source: Source,
  definition: Definition,
  ranges: readonly Range[],
) {
  const time = timeColumnOf(definition);
  if (!time || ranges.length === 0) return [];
  const seconds = await inPostgres(project, (connection) => chunkSeconds(connection, source));
  const second = cast(sql`floor(${magnitude(id(time.name), time.type)})`, "BIGINT");
  const ends: unknown[] = [];
  for (const slice of inSlices(ranges)) {
    // Only Postgres knows the grid. Half a chunk's time lies in the chunks of its two ends, even if summer time shortens one.
    const statement = sql`
      SELECT min(${second}) AS earliest, max(${second}) AS latest
      FROM ${qualified(outputsOf(project.config.lakehouse, definition.table).archive)}
      WHERE ${inRanges(time, slice)}
      GROUP BY floor(2 * ${second} / ${literal(seconds)})
    `;
    for (const row of await (await project.lakehouse()).query(statement, project)) ends.push(row.earliest, row.latest);
  }
  if (ends.length === 0) return [];
  const times = pg`SELECT to_timestamp(unnest($1::float8[]))`;
  return inPostgres(project, (connection) => chunksFor(connection, source, times, [ends]));
}
