import { inSlices } from "../archive/claims.ts";
import { comparedColumns } from "../archive/compared.ts";
import { timeColumnOf } from "../archive/definition.ts";
import type { ArchiveState } from "../archive/state.ts";
import { isUnapplied } from "../archive/state.ts";
import { readNetTotals } from "../history/net.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import { pg } from "../sql/postgres.ts";
import type { Column } from "../sql/types.ts";
import type { Range } from "../time.ts";
import { postgresRowText, sameTotal, sumOf } from "../values/checksum.ts";
import { inRanges, segmentNumber } from "../values/ranges.ts";
import { joined } from "../values/spans.ts";
import { postgresTotals } from "../values/totals.ts";
import { placing, VERSIONS } from "./held.ts";

export interface Level {
  /** The archive has applied every change that made the shadow what it is. */
  isLevel: boolean;
  /** The shadow's rows, and the sum of their versions, which any write changes. */
  rows: number;
  versions: string;
}

/**
 * Whether changes are on their way to the archive in these ranges, which are in order and do not overlap. An update
 * leaves every count as it was, so this goes by checksums.
 */
export async function readLevels(project: Project, source: Mirrored, state: ArchiveState, ranges: readonly Range[]) {
  const { definition, history } = state;
  const { system } = definition;
  const time = timeColumnOf(definition) as Column;
  const levels: Level[] = [];
  for (const slice of inSlices(ranges)) {
    const columns = comparedColumns(project, source, definition);
    const { where, part } = placing(source, slice);
    const statement = postgresTotals({
      line: postgresRowText(columns),
      from: pg`${source.shadow.relation} WHERE ${where}`,
      by: { part },
      ...VERSIONS,
    });
    const inShadow = await inPostgres(project, (connection) => connection.query(statement));
    const isApplied = sql`${inRanges(time, joined(slice))} AND NOT ${isUnapplied(state)}`;
    const applied = await readNetTotals(
      project,
      { table: history, system, columns },
      { part: segmentNumber(time, slice), where: isApplied },
    );
    for (const place of slice.keys()) {
      const own = inShadow.filter((row) => Number(row.part) === place);
      const total = sumOf(own);
      levels.push({
        isLevel: sameTotal(total, applied(place)),
        rows: total.rows,
        versions: String(own[0]?.versions ?? 0),
      });
    }
  }
  return levels;
}
