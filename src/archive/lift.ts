import type { Project } from "../project.ts";
import { type Sql, sql } from "../sql/fragment.ts";
import { cast, typed } from "../sql/functions.ts";
import { withSteps } from "../sql/query.ts";
import type { Column } from "../sql/types.ts";
import type { Range } from "../time.ts";
import { inRanges } from "../values/ranges.ts";
import { inOrder, overlaps, without } from "../values/spans.ts";
import { amendState, listsOf } from "./amend.ts";
import { sealsBroken } from "./broken-seals.ts";
import { checkClaims } from "./claims.ts";
import { timeColumnOf } from "./definition.ts";
import { writeMarker } from "./seal-marker.ts";
import { endingsOf, readSeals, renewSeals, type Seal } from "./seals.ts";
import { type ArchiveState, hasKeeps } from "./state.ts";
import { knownBasis } from "./statements/basis.ts";
import { inKeptTransaction, isDelete, isSpared, keptSteps } from "./statements/kept.ts";
import { beginningOf, subjectOf } from "./statements/subject.ts";
import { amongWriters } from "./writer.ts";

interface Lifting {
  /** True of a seal whose rows and columns the caller has just counted. */
  isShown?: (seal: Seal) => boolean;
  /** The next refresh recomputes every row. */
  recomputes?: boolean;
}

/**
 * Lets the history have its say again on these ranges, which are in order. From here on a row of theirs is neither
 * sealed nor kept, and stays until an event past the cursor of `state` removes it.
 */
export async function liftSeals(
  project: Project,
  state: ArchiveState,
  ranges: readonly Range[],
  { isShown, recomputes }: Lifting = {},
): Promise<void> {
  if (ranges.length === 0) return;
  const { definition } = state;
  const near = await readSeals(project, state, { from: ranges[0]?.from, to: ranges.at(-1)?.to });
  const seals = near.filter((seal) => ranges.some((range) => overlaps(range, seal)));
  const unshown = seals.filter((seal) => !isShown?.(seal));
  const broken = (await checkClaims(project, definition, unshown)).filter(({ holds }) => !holds);
  if (broken.length > 0) throw await sealsBroken(project, state, broken);

  const { generation } = definition;
  const cursor = state.entry.applied_to ?? beginningOf(definition);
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
  for await (const kept of listsOf(project, keptDeletes(project, state, ranges, cursor)))
    await amendState(project, definition, (now) => now, { kept });
}

/** The items that make the kept deletes in these ranges count after all. Their rows are about to be inserted again. */
function keptDeletes(project: Project, state: ArchiveState, ranges: readonly Range[], cursor: string): Sql {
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
