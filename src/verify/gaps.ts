import type { Mirrored } from "../lakets/mirror.ts";
import type { Partition } from "../lakets/partitions.ts";
import { countDifferences, type Differences } from "../lakets/reconcile.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import { sameTotal } from "../values/checksum.ts";
import { cutInto, quickChecksum, within } from "./postgres-side.ts";
import { holderOf, listSegments, type Segment, toTotals } from "./segments.ts";
import { withSnapshot } from "./snapshot.ts";

/** A backend keeps some 30 kB for each partition that it has opened. */
const CHUNKS_PER_SESSION = 1000;

/** A chunk in which the table and the shadow differ. */
export interface Gap extends Differences {
  from: string | null;
  to: string | null;
  partition: Partition;
  /** The chunk's part of the partition. */
  only: Pg;
  late: boolean;
}

/** One scan of each side finds the chunks that differ, so only those are sorted row by row. Oldest first. */
export async function findGaps(project: Project, source: Mirrored): Promise<Gap[]> {
  const segments: Segment[] = [];
  for (const segment of await inPostgres(project, (connection) => listSegments(connection, source))) {
    // Dropped chunks are not compared, however many there are.
    const last = segments.at(-1);
    if (last && !holderOf(last) && !holderOf(segment))
      Object.assign(last, { to: segment.to, holdsNulls: segment.holdsNulls });
    else segments.push(segment);
  }
  const gaps: Gap[] = [];
  for (let start = 0; start < segments.length; start += CHUNKS_PER_SESSION)
    gaps.push(...(await gapsIn(project, source, segments.slice(start, start + CHUNKS_PER_SESSION))));
  return gaps;
}

async function gapsIn(project: Project, source: Mirrored, segments: readonly Segment[]): Promise<Gap[]> {
  return withSnapshot({ lakebase: await project.lakebase(), source, signal: project.signal }, async (snapshot) => {
    const totals = async (part: Pg, relation: Pg, where: Pg) =>
      toTotals(
        await snapshot.query(pg`
          SELECT ${part} AS part, count(*) AS n, ${quickChecksum(pg`ROW(${source.columns.map(({ quoted }) => quoted)})::text`)} AS checksum
          FROM ${relation} WHERE ${where} GROUP BY 1`),
      );
    const cut = cutInto(source, segments);
    const shadow = await totals(cut.part, source.shadow.relation, cut.where);
    const gaps: Gap[] = [];
    for (const [index, segment] of segments.entries()) {
      const partition = holderOf(segment);
      if (!partition) continue;
      const chunk = { partition, only: within(source, segment), late: Boolean(segment.late) };
      const [inTable, inShadow] = [
        (await totals(pg`0::int`, partition.relation, chunk.only)).get(0),
        shadow.get(index),
      ];
      if (sameTotal(inTable, inShadow)) continue;
      const [rows, surplus] = [inTable?.rows ?? 0, inShadow?.rows ?? 0];
      const found =
        inTable && inShadow
          ? await countDifferences(snapshot, { source, ...chunk })
          : { rows, missing: rows, surplus, replaced: 0 };
      gaps.push({ from: segment.from, to: segment.to, ...chunk, ...found });
    }
    return gaps;
  });
}
