import type { Mirrored } from "../lakets/mirror.ts";
import type { Partition } from "../lakets/partitions.ts";
import { countDifferences, type Differences } from "../lakets/reconcile.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { joinPg, type Pg, pg } from "../sql/postgres.ts";
import { ORDINARY_TIMES } from "../time.ts";
import { sameTotal } from "../values/checksum.ts";
import type { OpenRange } from "../values/ranges.ts";
import { postgresTotals, QUICK_CHECKSUM, toTotals } from "../values/totals.ts";
import { cutInto, within } from "./postgres-side.ts";
import { holderOf, listSegments, type Segment } from "./segments.ts";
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

/**
 * One reading of each side finds the chunks that differ, so only those are sorted row by row. Oldest first. `only` has
 * the OIDs of the partitions to compare.
 */
export async function findGaps(project: Project, source: Mirrored, only?: ReadonlySet<string>): Promise<Gap[]> {
  const segments: Segment[] = [];
  for (const whole of await inPostgres(project, (connection) =>
    listSegments(connection, source, {}, undefined, [ORDINARY_TIMES]),
  )) {
    const isWanted = only?.has(String(holderOf(whole)?.oid)) ?? true;
    const segment = isWanted ? whole : { ...whole, partition: undefined, late: undefined };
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

/** The stretches of time in which segments have a partition. */
function runsOf(segments: readonly Segment[]): OpenRange[] {
  const runs: OpenRange[] = [];
  for (const { from, to, holdsNulls } of segments.filter(holderOf)) {
    const last = runs.at(-1);
    if (last?.to === from) Object.assign(last, { to, holdsNulls });
    else runs.push({ from, to, holdsNulls });
  }
  return runs;
}

async function gapsIn(project: Project, source: Mirrored, segments: readonly Segment[]): Promise<Gap[]> {
  return withSnapshot({ lakebase: await project.lakebase(), source, signal: project.signal }, async (snapshot) => {
    const line = pg`ROW(${source.columns.map(({ quoted }) => quoted)})::text`;
    const totals = async (part: Pg, relation: Pg, where: Pg, values?: unknown[]) =>
      toTotals(
        await snapshot.query(
          postgresTotals({ line, from: pg`${relation} WHERE ${where}`, by: { part } }, QUICK_CHECKSUM),
          values,
        ),
      );
    const inRuns = joinPg([pg`false`, ...runsOf(segments).map((run) => pg`(${within(source, run)})`)], " OR ");
    const cut = cutInto(source, segments);
    const shadow = await totals(cut.part, source.shadow.relation, inRuns, [cut.edges]);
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
