import { wordingOf } from "../archive/catalog.ts";
import { firstLabels } from "../archive/comments.ts";
import { outputsOf } from "../archive/definition.ts";
import { beforeEdit } from "../archive/edit.ts";
import { record } from "../archive/ledger.ts";
import { executeAll } from "../archive/objects.ts";
import { noteOf, writeProperties } from "../archive/properties.ts";
import { lastWholeRun } from "../archive/seals.ts";
import type { ArchiveState } from "../archive/state.ts";
import { stateOf } from "../archive/state.ts";
import { lastEntryQuery } from "../archive/statements/log.ts";
import { createArchive, createBook } from "../archive/statements/objects.ts";
import { progressOf } from "../archive/statements/progress.ts";
import { BEGINNING, OWN, subjectOf } from "../archive/statements/subject.ts";
import { amongWriters } from "../archive/writer.ts";
import type { Project } from "../project.ts";
import { literal, qualified, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { joined } from "../values/spans.ts";
import { alterArchive, checkReshape } from "./alter.ts";
import { withoutRenamed } from "./convert.ts";
import type { TablePlan } from "./plan.ts";
import { NO_RESHAPE, type Reshape, reshapeIn } from "./reshape.ts";
import type { Stage } from "./stages.ts";

// How an archive gets a definition. The ledger goes first: it shuts out refreshes, and says what the columns are to become.

/** Creates what is missing, and returns a state whose archive has its definition's columns. */
export async function prepare(project: Project, plan: TablePlan): Promise<ArchiveState> {
  const { table, own, state, stages } = plan;
  const outputs = outputsOf(project.config.lakehouse, table);
  for (const role of ["ledger", "log"] as const)
    if (!own[role])
      await executeAll(project, [
        createBook(role, outputs[role], table, firstLabels(wordingOf(role, plan.definition, plan))),
      ]);
  if (state && own.archive) {
    const retiring = plan.amendments.flatMap(({ reshape }) => reshape.renames.map(({ from }) => from));
    return state.isMigrating ? finish(project, state, retiring) : state;
  }
  if (state)
    project.notify({
      kind: "warning",
      table,
      message: "The archive was dropped. Its history is whole, and refills it.",
    });
  // A log that is left of an earlier archive must not pass for this one's.
  const [last] = state
    ? []
    : await (await project.lakehouse()).query(lastEntryQuery(qualified(outputs.log), sql`outcome = 'done'`), project);
  const first = state
    ? { ...state, recomputes: true, progress: { ...state.progress, rows_after: null } }
    : { ...beginning(stages[0] as Stage), entry: Number(last?.ledger_entry ?? 0), logged: Number(last?.entry ?? 0) };
  const migrating = await record(project, { ...first, isMigrating: true });
  // Without a state, an archive that is there has no rows.
  if (own.archive) await executeAll(project, [sql`DROP TABLE ${qualified(outputs.archive)}`]);
  const { comments, properties } = firstLabels(wordingOf("archive", first.definition, plan));
  await executeAll(project, [
    createArchive(outputs.archive, first.definition, { comments, properties: { ...properties, ...noteOf(first) } }),
  ]);
  await record(project, { ...migrating, isMigrating: false });
  return stateOf(project, first.definition);
}

/** What a stage's history begins with. Its marks lie above all of the `earlier` state's. */
export function beginning({ definition, source, feeder, traces, span }: Stage, earlier?: ArchiveState) {
  return {
    definition,
    history: source.table,
    feeder,
    traces,
    base: earlier ? String(BigInt(earlier.base) + BigInt(earlier.lowestCursor) + 2n) : "0",
    lowestCursor: BEGINNING,
    recomputes: false,
    forgotten: undefined,
    erasure: earlier?.erasure && { at: earlier.erasure.at },
    progress: progressOf({
      run: earlier?.progress.run ?? "0",
      origin: span?.first,
      reached: BEGINNING,
      events_seen: "0",
    }),
  };
}

export async function redefine(
  project: Project,
  state: ArchiveState,
  change: (settled: ArchiveState) => Partial<ArchiveState> & Pick<ArchiveState, "definition">,
  planned: Reshape = NO_RESHAPE,
  check?: () => Promise<void>,
): Promise<ArchiveState> {
  const { state: settled } = await beforeEdit(project, state);
  const changes = change(settled);
  const reshape = JSON.stringify(await checkReshape(project, state, changes.definition, planned));
  await check?.();
  const conversions = withoutRenamed(settled.conversions, planned);
  return finish(project, await record(project, { ...settled, ...changes, conversions, isMigrating: true, reshape }));
}

/** A change of its properties also fails any MERGE that is still under way. */
export const noteDeployment = (project: Project, state: ArchiveState) =>
  amongWriters(project, state.definition.table, () => writeProperties(project, state.definition.table, noteOf(state)));

async function finish(project: Project, migrating: ArchiveState, unwidened?: readonly string[]): Promise<ArchiveState> {
  await noteDeployment(project, migrating);
  const state = await alterArchive(project, await aboveEveryMark(project, migrating), unwidened);
  const { sealing } = state;
  // The mending of a rename takes rows apart and joins them, so what it leaves in a sealed range is sealed afresh.
  const afresh = sealing &&
    reshapeIn(state).rejoin && {
      sealing: {
        ...sealing,
        ranges: joined(sealing.ranges).map((range) => ({ ...range, run: lastWholeRun(state) })),
        voidUntil: state.entry,
        hasGaps: true,
      },
    };
  await record(project, { ...state, ...afresh, isMigrating: false, reshape: undefined });
  // A stage's definition lacks LakeTS' policy, which the guard needs.
  return stateOf(project, state.definition);
}

/** A run on the earlier history may have committed just after the ledger's entry. */
async function aboveEveryMark(project: Project, state: ArchiveState): Promise<ArchiveState> {
  const { archive } = subjectOf(project.config.lakehouse, state.definition);
  const statement = sql`SELECT ${cast(sql`max(${OWN.mark}) + 2`, "STRING")} AS base FROM ${archive} WHERE ${OWN.generation} < ${literal(state.definition.generation)}`;
  const isFresh = state.lowestCursor === BEGINNING;
  const base = isFresh && (await (await project.lakehouse()).query(statement, project))[0]?.base;
  if (!base || BigInt(base) <= BigInt(state.base)) return state;
  await noteDeployment(project, { ...state, base });
  return { ...state, base };
}
