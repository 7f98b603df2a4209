import { amendState, listsOf } from "../archive/amend.ts";
import { sealsBroken } from "../archive/broken-seals.ts";
import { checkClaims } from "../archive/claims.ts";
import { timeColumnOf } from "../archive/definition.ts";
import { writeMarker } from "../archive/seal-marker.ts";
import { endingsOf, readSeals, renewSeals, type Seal } from "../archive/seals.ts";
import { type ArchiveState, hasKeeps } from "../archive/state.ts";
import { knownBasis } from "../archive/statements/basis.ts";
import { inKeptTransaction, isDelete, isSpared, keptSteps } from "../archive/statements/kept.ts";
import { beginningOf, subjectOf } from "../archive/statements/subject.ts";
import { amongWriters } from "../archive/writer.ts";
import { type Sql, sql } from "../sql/fragment.ts";
import { cast, typed } from "../sql/functions.ts";
import { withSteps } from "../sql/query.ts";
import type { Column } from "../sql/types.ts";
import type { Range } from "../time.ts";
import { inRanges } from "../values/ranges.ts";
import { inOrder, joined, overlaps, without } from "../values/spans.ts";
import type { Piece, Restoring } from "./plan.ts";

/**
 * Lets the history have its say again on these pieces, before their rows go into the shadow. From here on a row of
 * theirs is neither sealed nor kept, and stays until an event past the cursor that the plan saw removes it.
 */
export async function liftSeals({ project, state }: Restoring, pieces: readonly Piece[]): Promise<void> {
  const { definition } = state;
  const isSealed = (piece: Range) => state.sealing?.ranges.some((range) => overlaps(range, piece));
  const lifted = pieces.filter((piece) => isSealed(piece) || hasKeeps(state));
  if (lifted.length === 0) return;
  const ranges = joined(lifted.map(({ from, to }) => ({ from, to })));

  const near = await readSeals(project, state, { from: ranges[0]?.from, to: ranges.at(-1)?.to });
  const seals = near.filter((seal) => ranges.some((range) => overlaps(range, seal)));
  // Where the plan has counted just a seal's rows and columns, that was its check.
  const isShown = (seal: Seal) =>
    lifted.some(({ load }) =>
      (["from", "to", "rows", "checksum"] as const).every((field) => load[field] === seal[field]),
    );
  const broken = (
    await checkClaims(
      project,
      definition,
      seals.filter((seal) => !isShown(seal)),
    )
  ).filter(({ holds }) => !holds);
  if (broken.length > 0) throw await sealsBroken(project, state, broken);

  const { generation } = definition;
  const cursor = state.entry.applied_to ?? beginningOf(definition);
  // A late row that lost its key to a sealed one now wins it, and has no new event to say so.
  const recomputes = definition.key && lifted.some((piece) => isSealed(piece) && piece.rows.table > 0);
  const lift = ({ sealing = { ranges: [] }, entry, ...rest }: ArchiveState): ArchiveState => ({
    ...rest,
    entry: recomputes ? { ...entry, applied_to: beginningOf(definition) } : entry,
    sealing: {
      ...sealing,
      ranges: without(sealing.ranges, ranges),
      restored: inOrder([
        ...without(sealing.restored ?? [], ranges),
        ...ranges.map((range) => ({ ...range, cursor, generation })),
      ]),
      hasGaps: sealing.hasGaps || without(seals, ranges).length > 0 || undefined,
    },
  });
  const recorded = await amendState(project, definition, lift, { seals: endingsOf(ranges, "RESTORED") });
  await amongWriters(project, definition.table, () => writeMarker(project, recorded));
  if (recorded.sealing?.hasGaps) await renewSeals(project, definition.table, seals);

  if (!hasKeeps(state)) return;
  for await (const kept of listsOf(project, keptDeletes({ project, state }, ranges, cursor)))
    await amendState(project, definition, (now) => now, { kept });
}

/** The items that make the kept deletes in these ranges count after all. Their rows are about to be inserted again. */
function keptDeletes(
  { project, state }: Pick<Restoring, "project" | "state">,
  ranges: readonly Range[],
  cursor: string,
): Sql {
  const subject = subjectOf(project.config.lakehouse, state.definition, { table: state.history });
  const { history, event, positionType } = subject;
  return withSteps(
    keptSteps(subject, knownBasis(state.entry)),
    sql`
      SELECT concat_ws(':', ${cast(event.xid, "STRING")}, ${cast(event.place, "STRING")}, '0', 'spared') AS item
      FROM ${history} AS e
      WHERE ${inRanges(timeColumnOf(state.definition) as Column, ranges)}
        AND ${isDelete(subject)} AND ${event.position} <= ${typed(cursor, positionType)}
        AND ${inKeptTransaction(subject, sql`NOT k.erases`)}
        AND NOT ${isSpared(subject)}
    `,
  );
}
