import type { Project } from "../project.ts";
import { literal, qualified, sql } from "../sql/fragment.ts";
import { outputsOf } from "./definition.ts";
import type { ArchiveState } from "./state.ts";
import { setProperties } from "./statements/labels.ts";
import { CHANGES_STATE } from "./statements/log.ts";
import { amongWriters } from "./writer.ts";

// The archive notes which history has voided events, so that a log which has lost their lists cannot pass for whole.

const PROPERTY = "coldtier.erased";

const markOf = ({ definition, entry }: ArchiveState) => `${definition.generation}/${entry.origin}`;

/** The state with an erasure that has just changed something, in so many more `lists`. */
export function withErasure(
  state: ArchiveState,
  { lists = 0, lsn }: { lists?: number; lsn?: string } = {},
): ArchiveState {
  const { generation } = state.definition;
  const earlier = state.erasure?.generation === generation ? state.erasure : undefined;
  const at = new Date().toISOString();
  return { ...state, erasure: { at, generation, lists: (earlier?.lists ?? 0) + lists, lsn: lsn ?? earlier?.lsn } };
}

export async function markErased(project: Project, state: ArchiveState): Promise<void> {
  const lakehouse = await project.lakehouse();
  const { archive } = outputsOf(project.config.lakehouse, state.definition.table);
  await amongWriters(project, state.definition.table, async () => {
    const present = await lakehouse.properties(archive);
    if (present[PROPERTY]?.endsWith(`/${state.entry.origin}`)) return;
    await lakehouse.query(setProperties(archive, present, { [PROPERTY]: markOf(state) }), project);
  });
}

/** Whether the present history has events of erased rows that the log no longer tells of. */
export async function hasLostErasures(project: Project, state: ArchiveState): Promise<boolean> {
  const lakehouse = await project.lakehouse();
  const { definition, erasure, entry } = state;
  const { archive, log } = outputsOf(project.config.lakehouse, definition.table);
  const mark = (await lakehouse.properties(archive))[PROPERTY];
  if (!mark?.endsWith(`/${entry.origin}`)) return false;
  if (mark !== markOf(state) || erasure?.generation !== definition.generation) return true;
  const statement = sql`
    SELECT count(*) AS n FROM ${qualified(log)}
    WHERE ${CHANGES_STATE} AND generation = ${literal(definition.generation)} AND (kept LIKE '%:void' OR kept LIKE '%:erasing')
  `;
  return Number((await lakehouse.query(statement, project))[0]?.n) < erasure.lists;
}
