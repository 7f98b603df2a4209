import type { Source } from "../lakets/catalog.ts";
import { lsnValue } from "../lakets/catalog.ts";
import { bucketsTouching, type Drop, listDroppedRanges, listDrops, tableUnder } from "../lakets/cold-buckets.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import type { TableAt } from "../sql/query.ts";
import { describeRanges, fullTime, isoTime, type Range } from "../time.ts";
import { inOrder, inside, joined, without } from "../values/spans.ts";
import { type Editing, editArchive } from "./edit.ts";
import { readForgotten } from "./erasure.ts";
import { record } from "./ledger.ts";
import { writeMarker } from "./seal-marker.ts";
import { endingsOf, gapsIn, lastWholeRun, readSeals, renewSeals } from "./seals.ts";
import { type ArchiveState, findState } from "./state.ts";
import { type Buckets, bucketsStatement } from "./statements/buckets.ts";
import { subjectOf } from "./statements/subject.ts";
import { overtaken } from "./stops.ts";
import { amongWriters } from "./writer.ts";

// RollUps go cold with their chunks. LakeTS can recompute a bucket that has lost a chunk only from a part, and a refresh
// may apply that before a pass comes. So such a bucket is put back to what it was at the drop, and then sealed.

const boundsOnly = (ranges: readonly Range[]) => joined(ranges.map(({ from, to }) => ({ from, to })));

/** The `cold` buckets that have no seal with a count, and the sealed ones that are `whole`. */
interface Changed {
  cold: Range[];
  whole: Range[];
  drops: Drop[];
}

export async function findChangedBuckets(project: Project, rollup: Source, state: ArchiveState): Promise<Changed> {
  const sealed = boundsOnly(state.sealing?.ranges ?? []);
  const gaps = state.sealing?.hasGaps ? gapsIn(state.sealing, await readSeals(project, state), []) : [];
  return inPostgres(project, async (connection) => {
    const table = await tableUnder(connection, rollup);
    if (!table) return { cold: [], whole: [], drops: [] };
    const touching = <T extends Range>(ranges: readonly T[]) => bucketsTouching(connection, { table, rollup }, ranges);
    const gone = await listDroppedRanges(connection, table);
    const lost = joined(await touching(gone));
    const cold = without(lost, without(sealed, gaps));
    const drops = cold[0] ? await touching(await listDrops(connection, table, gone, cold[0].from)) : [];

    // A new database has dropped no chunk, and has none of the rows. Only a restore or a person lifts the table's own seals.
    const live = without(sealed, lost);
    const own = live.length > 0 ? await findState(project, table.table) : undefined;
    return { cold, drops, whole: without(live, await touching(boundsOnly(own?.sealing?.ranges ?? []))) };
  });
}

/** A bucket goes by its first drop. Without one on record, it stays as it stands. */
function asAtTheirDrops(
  { progress, erasure }: ArchiveState,
  cold: readonly Range[],
  drops: readonly Drop[],
): Buckets[] {
  const began = progress.origin && fullTime(isoTime(progress.origin));
  const dated: (Range & Pick<Drop, "lsn" | "at">)[] = [];
  for (const drop of drops) dated.push(...without(inside([drop], cold), dated));
  return dated.flatMap(({ from, to, lsn, at }): Buckets[] => {
    if (began && began > at) return [{ from, to, truth: "inherited" }];
    // What the history had before an erasure may be an erased row.
    return erasure?.cursor && fullTime(erasure.at) > at ? [] : [{ from, to, truth: { before: lsnValue(lsn) } }];
  });
}

/** Rows change only while their range is sealed and has no count, so the next pass finishes what a kill has left. */
export async function rewriteBuckets(
  project: Project,
  found: ArchiveState,
  { cold, whole, drops }: Changed,
  history: TableAt = { table: found.history },
) {
  const { definition } = found;
  const { table } = definition;
  const subject = subjectOf(project.config.lakehouse, definition, history);
  const buckets = [
    ...asAtTheirDrops(found, cold, drops),
    ...whole.map((range): Buckets => ({ ...range, truth: "applied" })),
  ];
  const changing = boundsOnly([...cold, ...whole]);
  const isForgotten = await readForgotten(project, subject, found);
  const ended = whole.length > 0 ? await readSeals(project, found, { from: whole[0]?.from, to: whole.at(-1)?.to }) : [];

  async function prepare(state: ArchiveState) {
    const own = changing.map((range) => ({ ...range, run: lastWholeRun(state) }));
    const ranges = inOrder([...without(state.sealing?.ranges ?? [], own), ...own]);
    return {
      state: { ...state, sealing: { ...state.sealing, ranges, hasGaps: true } },
      facts: endingsOf(whole, "restored"),
    };
  }
  const purpose = `Buckets follow their chunks: ${describeRanges(changing)}.`;
  const merge = (editing: Editing) => bucketsStatement(subject, buckets, editing, isForgotten);
  await amongWriters(project, table, async () => {
    const edited = await editArchive(project, definition, {
      purpose,
      prepare,
      merges: buckets.length > 0 ? [merge] : [],
    });
    const { sealing, progress, lowestCursor } = edited;
    if (!sealing || whole.length === 0) return;
    if (BigInt(String(progress.reached)) > BigInt(lowestCursor)) throw overtaken(project, table);
    const lifted = { ...edited, sealing: { ...sealing, ranges: without(sealing.ranges, whole) } };
    await writeMarker(project, lifted);
    await record(project, lifted);
  });
  await renewSeals(project, table, ended);
}
