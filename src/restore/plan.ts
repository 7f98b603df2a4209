import { cellsWithRows } from "../archive/cells.ts";
import { inSlices } from "../archive/claims.ts";
import { comparedColumns } from "../archive/compared.ts";
import { timeColumnOf } from "../archive/definition.ts";
import { expiredIn } from "../archive/expiry.ts";
import { readFlows } from "../archive/flow.ts";
import type { ArchiveState } from "../archive/state.ts";
import { listChunks } from "../lakets/chunks.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { listDetached } from "../lakets/retention.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import type { Call, PlannedChunk } from "../reheat/functions.ts";
import { type Pinned, survey } from "../reheat/pinned.ts";
import { id, join, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import type { Column } from "../sql/types.ts";
import type { Range } from "../time.ts";
import { lakehouseRowText, postgresRowText, sameTotal } from "../values/checksum.ts";
import { inRanges, segmentNumber } from "../values/ranges.ts";
import { covers, inOrder, inside, isBounded, joined, overlaps, without } from "../values/spans.ts";
import { lakehouseTotals, postgresTotals, type Totals, toTotals } from "../values/totals.ts";
import { placing } from "../verify/held.ts";
import { type Level, readLevels } from "../verify/level.ts";

/** The part of one chunk that lies in the range, and in which the archive has rows. */
export interface Piece extends Range {
  /** `wait` has changes that the archive has yet to get. `detached` has a partition that is not attached. */
  verdict: "restore" | "complete" | "wait" | "detached" | "shared keys";
  /** The chunk that LakeTS is to create for it, if it has no partition. */
  create: Range | undefined;
  /** What the mover loads, with the archive's count and checksum. */
  load: PlannedChunk;
  rows: { archive: number; table: number; shadow: number };
  /** Of the shadow's rows, as they were when the archive was found level with them. */
  versions: string;
}

export interface Restoring {
  project: Project;
  source: Mirrored;
  /** Read before the archive was pinned, so that whatever was applied in between counts as waiting. */
  state: ArchiveState;
  pinned: Pinned;
}

/** Finds what each chunk lacks. It only reads. */
export async function planRestore(restoring: Restoring, call: Call, range: Range): Promise<Piece[]> {
  const { project, source, state, pinned } = restoring;
  const { chunks, detached } = await inPostgres(project, async (connection) => ({
    chunks: await listChunks(connection, source),
    detached: await listDetached(connection, source),
  }));
  const wanted = without([range], expiredIn(state, range));
  const recorded = chunks.flatMap((chunk) => {
    const create = chunk.state === "dropped" && isBounded(chunk) ? { from: chunk.from, to: chunk.to } : undefined;
    return inside(wanted, [chunk]).map((part) => ({ ...part, create }));
  });
  const unknown = without(wanted, chunks);
  const cells = await cellsWithRows(project, source, state.definition, unknown);
  const parts = inOrder([
    ...recorded,
    ...cells.flatMap((create) => inside(unknown, [create]).map((part) => ({ ...part, create }))),
  ]);

  const loads: PlannedChunk[] = [];
  for (const { from, to } of parts) {
    const filter = await call("filter", pinned.source, [{ from, to, match: {} }]);
    loads.push({ from, to, filter, action: "compare", reason: "restore" });
  }
  const surveyed = await survey(project, pinned, loads);
  const held = parts.flatMap((part, index) => (surveyed[index]?.rows ? { ...part, load: surveyed[index] } : []));
  if (held.length === 0) return [];

  const flows = await readFlows(project, state, held);
  const levels = await readLevels(project, source, state, held);
  const sharingKeys = await withSharedKeys(restoring, held);
  const partitioned = held.filter(({ create }) => !create);
  const inTable = await totalsIn(project, source, partitioned);
  const counted = held.map((piece, index) => {
    const table = inTable.get(partitioned.indexOf(piece))?.rows ?? 0;
    const { rows: shadow, versions, isLevel } = levels[index] as Level;
    const rows = { archive: Number(piece.load.rows), table, shadow };
    // Only a stage that may become the partition gets indexes.
    const action = table === 0 ? ("load" as const) : piece.load.action;
    const isSettled = isLevel && flows[index]?.unapplied === 0;
    const verdict = sharingKeys.includes(piece) ? "shared keys" : isSettled ? "restore" : "wait";
    return { ...piece, load: { ...piece.load, action }, rows, versions, verdict } as const;
  });

  const { ranges = [] } = state.sealing ?? {};
  const isLive = (piece: Range) =>
    !ranges.some((each) => overlaps(each, piece)) &&
    chunks.some(
      (chunk) => covers(chunk, piece) && (chunk.state === "hot" || (chunk.state === "late" && !covers(piece, chunk))),
    );
  const full = counted.filter(
    ({ rows, ...piece }) => rows.table === rows.archive && rows.shadow >= rows.table && isLive(piece),
  );
  const complete = await withEqualRows(restoring, full);

  return counted.map((piece): Piece => {
    if (complete.includes(piece)) return { ...piece, verdict: "complete" };
    return detached.some((each) => overlaps(each, piece)) ? { ...piece, verdict: "detached" } : piece;
  });
}

/** Those of the ranges in which archived rows have the same key. Only a seal keeps them all. */
async function withSharedKeys<T extends Range>({ project, state, pinned }: Restoring, ranges: readonly T[]) {
  const { key } = state.definition;
  const time = timeColumnOf(state.definition) as Column;
  const sealed = ranges.filter((range) => key && state.sealing?.ranges.some((each) => overlaps(each, range)));
  const sharing: T[] = [];
  for (const slice of inSlices(sealed)) {
    const statement = sql`
      SELECT DISTINCT ${cast(segmentNumber(time, slice), "INT")} AS part
      FROM ${pinned.archive}
      WHERE ${inRanges(time, joined(slice))}
      GROUP BY ${join((key ?? []).map(id))}
      HAVING count(*) > 1
    `;
    const found = await (await project.lakehouse()).query(statement, project);
    sharing.push(...found.map(({ part }) => slice[Number(part)] as T));
  }
  return sharing;
}

/** Without a `line`, only the counts tell anything. */
async function totalsIn(project: Project, source: Mirrored, ranges: readonly Range[], line?: Pg) {
  if (ranges.length === 0) return new Map() as Totals;
  const { where, part } = placing(source, ranges);
  const rows = { line: line ?? pg`''`, from: pg`${source.relation} WHERE ${where}`, by: { part } };
  return toTotals(
    await inPostgres(project, (connection) => connection.query(postgresTotals(rows, line ? undefined : pg`''`))),
  );
}

/** Those of the ranges in which the table has the archive's checksum. */
async function withEqualRows<T extends Range>({ project, source, state, pinned }: Restoring, ranges: readonly T[]) {
  const columns = comparedColumns(project, source, state.definition);
  const time = timeColumnOf(state.definition) as Column;
  const equal: T[] = [];
  for (const slice of inSlices(ranges)) {
    const statement = lakehouseTotals({
      line: lakehouseRowText(columns),
      from: sql`${pinned.archive} WHERE ${inRanges(time, joined(slice))}`,
      by: { part: cast(segmentNumber(time, slice), "INT") },
    });
    const archived = toTotals(await (await project.lakehouse()).query(statement, project));
    const live = await totalsIn(project, source, slice, postgresRowText(columns));
    equal.push(...slice.filter((_, index) => sameTotal(archived.get(index), live.get(index))));
  }
  return equal;
}
