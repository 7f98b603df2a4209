import { command } from "../command.ts";
import type { Project } from "../project.ts";
import { literal, nothing, type Sql, sql } from "../sql/fragment.ts";
import { all, withSteps } from "../sql/query.ts";
import { inRanges } from "../values/ranges.ts";
import { joined } from "../values/spans.ts";
import { anyRow } from "./any-row.ts";
import { timeColumnOf } from "./definition.ts";
import { archiveChanged, undoAdvice } from "./edited.ts";
import { readForgotten } from "./erasure.ts";
import { narrowInheritance } from "./inheritance.ts";
import type { Attempt } from "./run.ts";
import type { ArchiveState } from "./state.ts";
import { changeSteps } from "./statements/changes.ts";
import { archivedSteps, keepSteps } from "./statements/kinds.ts";
import { literally, type Span, spanOf } from "./statements/plan.ts";
import { sideSteps } from "./statements/sides.ts";
import { BEGINNING, digestOf, positionAt, type Subject } from "./statements/subject.ts";
import { EDITED } from "./statements/survey.ts";

// What the history says of the whole archive.

/** The steps to the `changes` that make the mirrored rows those of the history, and give it back any kept row that it lacks. */
export async function recomputingSteps(
  project: Project,
  whole: Subject,
  state: ArchiveState,
  span: Span,
): Promise<Sql[]> {
  const subject = await narrowInheritance(project, whole, nothing);
  const isKeep = sql`act = 'kept' AND generation = ${literal(state.definition.generation)}`;
  const keeps = await anyRow(project, subject.ledger, isKeep);
  const isForgotten = await readForgotten(project, subject, state);
  return [
    // An erased row may be among those that were kept before the erasure.
    ...(keeps ? keepSteps(subject, state.erasure?.cursor ?? BEGINNING) : []),
    ...archivedSteps(subject, span.entry, sql`SELECT * FROM ${subject.archive}`),
    ...sideSteps(subject, span, { keeps, recomputes: { isForgotten } }),
    ...changeSteps(subject, Infinity),
  ];
}

/** How many rows a recomputation at this cursor would add and remove, of those that meet a condition. It only reads. */
export async function previewRecomputing(
  project: Project,
  subject: Subject,
  state: ArchiveState,
  cursor: string,
  which = sql`TRUE`,
) {
  const given = literally({ entry: String(state.entry), applied_to: cursor, read_to: cursor }, { anywhere: true });
  const steps = await recomputingSteps(project, subject, state, spanOf(subject, given));
  const counts = sql`SELECT count_if(_coldtier_action = 'add') AS added, count_if(_coldtier_action = 'remove') AS removed FROM changes WHERE ${which}`;
  const [row] = await (await project.lakehouse()).query(withSteps(steps, counts), project);
  return { added: Number(row?.added), removed: Number(row?.removed) };
}

/**
 * For an archive whose tally is off. If it `audits`, it throws where rows are missing. Sealed ranges have an audit of
 * their own, and a row that a pending event removes does not matter.
 */
export async function checkOutsideChange(
  { project, subject, state, plan, options, warn }: Attempt,
  { audits }: { audits: boolean },
) {
  const { history, event, definition } = subject;
  const time = timeColumnOf(definition);
  // An archive that has lost its last runs is held to the log's word, while RESTORE can still undo that.
  const isBehind = plan.detail !== null && BigInt(String(plan.applied_to)) < BigInt(String(state.progress.reached));
  const cursor = String(isBehind ? state.progress.reached : plan.applied_to);
  const isUnsealed = time
    ? sql`NOT coalesce(${inRanges(time, joined(state.sealing?.ranges ?? []))}, FALSE)`
    : sql`TRUE`;
  const isStaying = sql`${digestOf(subject)} NOT IN (SELECT ${digestOf(subject)} FROM ${history} WHERE ${event.removes} AND ${event.position} > ${positionAt(subject, cursor)})`;
  const { added = 0, removed = 0 } = audits
    ? await previewRecomputing(project, subject, state, cursor, all(isUnsealed, isStaying))
    : {};
  if (added > 0)
    throw await archiveChanged(project, state, `${EDITED}: it lacks ${added} row(s) that the history holds.`);
  if (plan.detail)
    warn(plan.detail, "The refresh goes on with it.", !options.full && (await undoAdvice(project, state)));
  if (removed > 0)
    warn(
      `The history does not account for ${removed} of its rows. If they should go, run \`${command(project, "refresh", definition.table, "--full")}\`.`,
    );
}
