import { cellsWithRows } from "../archive/cells.ts";
import { proofOf } from "../archive/proof.ts";
import { findUnsealedRows } from "../archive/seals.ts";
import { readShortfalls } from "../archive/shortfalls.ts";
import type { ArchiveState } from "../archive/state.ts";
import type { Source } from "../lakets/catalog.ts";
import { readColdness } from "../lakets/cold.ts";
import { readGate } from "../lakets/gate.ts";
import { inPostgres } from "../lakets/session.ts";
import { fullTime, ORDINARY_TIMES, type Range } from "../time.ts";
import type { OpenRange } from "../values/ranges.ts";
import { covers, cutAt, inOrder, inside, overlapping, overlaps, without } from "../values/spans.ts";
import type { Care } from "./care.ts";

/** `fresh` are the cold chunks that have no seal, oldest first. With `clearedOnly` it does not read the history. */
export async function findUnsealed(care: Care, source: Source, state: ArchiveState, { clearedOnly = false } = {}) {
  const { project } = care;
  // A chunk that has expired has no seal, and needs one again if late rows have come.
  const late = state.sealing?.expired ? inside(await findUnsealedRows(project, state), state.sealing.expired) : [];
  const { dropped, writable, gate } = await inPostgres(project, async (connection) => ({
    ...(await readColdness(connection, source, without(state.sealing?.ranges ?? [], late))),
    gate: await readGate(connection, source),
  }));
  const writableIn = overlapping(writable);
  const isCold = (range: Range) => writableIn(range).length === 0;
  const proofs = inOrder(
    (gate?.clearances ?? []).flatMap((each) => proofOf(project, source.table, each) ?? []).filter(isCold),
  );
  const revived = cutAt(state.sealing?.expired ?? [], dropped).filter(
    (chunk) => isCold(chunk) && late.some((rows) => overlaps(rows, chunk)),
  );
  const sealed = without(state.sealing?.ranges ?? [], revived);

  // LakeTS' record of a chunk may have been deleted. Ours still say that it was there.
  const cold = [...dropped, ...without(revived, dropped)];
  for (const known of [proofs, clearedOnly ? [] : (await readShortfalls(project, source)).filter(isCold)])
    cold.push(
      ...without(
        known.map(({ from, to }) => ({ from, to })),
        cold,
      ),
    );
  if (!clearedOnly) cold.push(...(await outsideChunks(care, source, state, [...cold, ...writable, ...sealed])));
  return { fresh: without(inOrder(cold), sealed), proofs, isCold, gate };
}

/** The archive's rows of which Postgres knows no chunk, as after an import, cut as LakeTS would have cut them. */
async function outsideChunks({ project, now }: Care, source: Source, state: ArchiveState, known: readonly OpenRange[]) {
  const past = { from: ORDINARY_TIMES.from, to: fullTime(now.toISOString()) };
  const cells = await cellsWithRows(project, source, state.definition, without([past], known));
  return without(
    cells.filter((cell) => covers(past, cell)),
    known,
  );
}
