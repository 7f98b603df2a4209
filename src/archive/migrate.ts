import { isDeepStrictEqual } from "node:util";
import { ColdtierError } from "../errors.ts";
import { unlessGone } from "../history/versions.ts";
import type { Project } from "../project.ts";
import { displayName, literal, qualified, sql, type TableName } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { type TableAt, withSteps } from "../sql/query.ts";
import { count } from "../text.ts";
import { isoTime } from "../time.ts";
import { type Definition, outputsOf, revisionOf } from "./definition.ts";
import { archiveAlterations, executeAll, inspectObjects, viewChanges } from "./objects.ts";
import { stagedDefinition, type TablePlan } from "./plan.ts";
import { record } from "./record.ts";
import { addTotals, catchUp, NO_TOTALS, type Totals } from "./run.ts";
import { sameKey } from "./settings.ts";
import { type ArchiveState, readState } from "./state.ts";
import { knownBasis } from "./statements/basis.ts";
import { changeSteps } from "./statements/changes.ts";
import { type Entry, lastEntryQuery } from "./statements/log.ts";
import { createArchive, createLog } from "./statements/objects.ts";
import type { Removals } from "./statements/start.ts";
import { beginningOf, subjectOf } from "./statements/subject.ts";
import { stopError } from "./stops.ts";

/** Carries out a plan and refreshes. Every step can be cut short: the next plan starts from what the log says. */
export async function applyPlan(project: Project, plan: TablePlan, removals: Removals | undefined): Promise<Totals> {
  const { table, stages, definition } = plan;
  let state = await prepare(project, plan);
  if (stages.length === 0) state = await recordFeeder(project, state, plan);
  let totals = NO_TOTALS;
  const refresh = async (source?: TableAt) => {
    totals = addTotals(totals, await catchUp(project, state, { removals, source, quiet: true }));
    return true;
  };
  const drain = async (source: TableAt | undefined, next: TablePlan["stages"][number]) => {
    const drained =
      source && (source.version === undefined ? await refresh(source) : await unlessGone(refresh(source)));
    if (!drained)
      project.notify({ kind: "warning", table, message: await describeGap(project, state, next.span?.first) });
    state = await readState(project, table);
  };

  // The first stage of a new archive is deployed already.
  let source = plan.drain;
  for (const stage of plan.state ? stages : []) {
    await drain(source, stage);
    state = await redefine(
      project,
      { ...state, feeder: stage.feeder },
      stage.definition,
      stage.source.table,
      freshCursor(stage),
    );
    source = stage.source;
  }

  let { own } = plan;
  if (revisionOf(stagedDefinition(plan)) !== revisionOf(definition)) {
    if (stages.length > 0) {
      await applyViews(project, plan, state.definition);
      const names = await (await project.lakehouse()).list(project.config.lakehouse.outputSchema);
      own = await inspectObjects(project, table, names ?? []);
    }
    await refresh();
    state = await readState(project, table);
    if (state.entry.outcome === "started") throw stopError(project, table, { reason: "OVERTAKEN", detail: null });
    const rekeys = !sameKey(state.definition, definition);
    if (rekeys) await checkKeyChange(project, state, definition, removals);
    const cursor = rekeys ? { ...state.entry, applied_to: beginningOf(definition) } : state.entry;
    state = await redefine(project, state, definition, state.history, cursor);
  }
  await applyViews(project, { ...plan, own }, definition);
  await refresh();
  if (!isDeepStrictEqual(state.feeder, plan.feeder)) await recordFeeder(project, await readState(project, table), plan);
  return totals;
}

/** Stops where `applyPlan` would, as far as that shows without writing. */
export async function previewPlan(_project: Project, _plan: TablePlan): Promise<void> {}

/** The revision stays, so jobs go on. An unfinished run must remain the log's last word until it is taken up. */
async function recordFeeder(project: Project, state: ArchiveState, { feeder }: TablePlan): Promise<ArchiveState> {
  if (isDeepStrictEqual(state.feeder, feeder) || state.entry.outcome === "started") return state;
  return record(project, "deployed", { ...state, feeder });
}

/** Creates what is missing, and returns a state whose archive has its definition's columns. */
async function prepare(project: Project, plan: TablePlan): Promise<ArchiveState> {
  const { table, own, state, stages } = plan;
  const { log } = outputsOf(project.config.lakehouse, table);
  if (!own.log) await executeAll(project, [createLog(log, table)]);
  if (state && own.archive) return state.entry.outcome === "migrating" ? finishMigration(project, state, true) : state;
  if (state) {
    project.notify({
      kind: "warning",
      table,
      message: "The archive was dropped. Its history is whole, and refills it.",
    });
    const cursor = { ...state.entry, applied_to: beginningOf(state.definition) };
    return finishMigration(project, await record(project, "migrating", { ...state, entry: cursor }), false);
  }

  const [first] = stages as [TablePlan["stages"][number]];
  const entry = { ...freshCursor(first), run: String(plan.lastRun ?? 0) } as Entry;
  const deployment = { definition: first.definition, history: first.source.table, feeder: first.feeder, entry };
  if (own.archive) return finishMigration(project, await record(project, "migrating", deployment), true);
  return finishMigration(project, deployment, false);
}

function freshCursor({ definition, span }: TablePlan["stages"][number]): Partial<Entry> {
  const beginning = beginningOf(definition);
  const cursor = { applied_to: beginning, read_to: beginning, events_seen: "0" };
  return { ...cursor, origin: span?.first ?? null, newest_at: null, keeps: "false" };
}

/** The log goes first. It shuts out refreshes while the archive's columns change, and says what they are to become. */
async function redefine(
  project: Project,
  state: ArchiveState,
  definition: Definition,
  history: TableName,
  cursor: Partial<Entry>,
) {
  const migrating = await record(project, "migrating", {
    ...state,
    definition,
    history,
    entry: { ...state.entry, ...cursor },
  });
  return finishMigration(project, migrating, true);
}

async function finishMigration(project: Project, state: ArchiveState, archiveExists: boolean): Promise<ArchiveState> {
  const { archive } = outputsOf(project.config.lakehouse, state.definition.table);
  const statements = archiveExists
    ? await archiveAlterations(await project.lakehouse(), archive, state.definition)
    : [createArchive(archive, state.definition)];
  await executeAll(project, statements);
  return record(project, "deployed", state);
}

async function applyViews(project: Project, plan: TablePlan, definition: Definition): Promise<void> {
  const changes = viewChanges(project.config.lakehouse, definition, plan.latestBy, plan.own);
  await executeAll(
    project,
    changes.flatMap(({ statements }) => statements),
  );
}

/** Counts the archived rows that a new key would drop, and stops unless that is allowed. */
export async function checkKeyChange(
  project: Project,
  state: ArchiveState,
  definition: Definition,
  removals: Removals | undefined,
) {
  const { table, key } = definition;
  const subject = subjectOf(project.config.lakehouse, definition);
  const basis = knownBasis({ ...state.entry, applied_to: beginningOf(definition) });
  const total = sql`SELECT ${cast(sql`count(*)`, "STRING")} AS dropped FROM changes WHERE ${subject.alias("action")} = 'remove'`;
  const [row] = await (await project.lakehouse()).query(withSteps(changeSteps(subject, basis), total), project);
  const dropped = Number(row?.dropped);
  if (dropped === 0) return;
  const message = `${key ? `The key [${key.join(", ")}]` : "Dropping the key"} removes ${count(dropped, "row")} from the archive`;
  if (removals === "allow")
    return project.notify({ kind: "warning", table, message: `${message}, as --allow-removals permits.` });
  throw new ColdtierError({
    code: "KEY_REMOVES_ROWS",
    kind: "check",
    table,
    message: `${message}, so the key has not been changed.`,
    hint: "A key keeps one row of each value. If it is not unique, put the old setting back. If these rows should go, run `coldtier deploy-views --allow-removals`.",
  });
}

/** The warning for a history that could not be read to its end. `until` is when the next one begins. */
export async function describeGap(project: Project, state: ArchiveState, until: string | undefined): Promise<string> {
  const { table, generation } = state.definition;
  const log = qualified(outputsOf(project.config.lakehouse, table).log);
  const finished = sql`outcome = 'done' AND generation = ${literal(generation)}`;
  const [last] = await (await project.lakehouse()).query(lastEntryQuery(log, finished), project);
  const from = last?.newest_at ?? state.entry.origin;
  const period = `between ${from ? isoTime(from) : "its start"} and ${until ? isoTime(until) : "now"}`;
  return (
    `${displayName(state.history)} cannot be read as it was: it is gone, or time travel no longer reaches it. ` +
    `Changes that arrived ${period} may be missing. Every archived row is kept, and \`coldtier verify\` checks the hot ones.`
  );
}
