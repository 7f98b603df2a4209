import { isDeepStrictEqual } from "node:util";
import { advanceBound } from "../archive/all-view.ts";
import { requireWholeSeals } from "../archive/broken-seals.ts";
import { catalogChanges, wordingOf } from "../archive/catalog.ts";
import { checkLateClashes } from "../archive/clashes.ts";
import { firstLabels } from "../archive/comments.ts";
import { type Definition, outputsOf, revisionOf } from "../archive/definition.ts";
import { numberImports } from "../archive/imports.ts";
import { executeAll, inspectObjects } from "../archive/objects.ts";
import { witnessOrWarn } from "../archive/pairing.ts";
import { POLICY, writeProperties } from "../archive/properties.ts";
import { record } from "../archive/record.ts";
import { addTotals, catchUp, NO_TOTALS, type Totals } from "../archive/run.ts";
import { sameKey } from "../archive/settings.ts";
import { findAllShortfalls, recordShortfalls } from "../archive/shortfalls.ts";
import { type ArchiveState, readState } from "../archive/state.ts";
import { knownBasis } from "../archive/statements/basis.ts";
import { changeSteps } from "../archive/statements/changes.ts";
import { type Entry, lastEntryQuery } from "../archive/statements/log.ts";
import { createArchive, createLog } from "../archive/statements/objects.ts";
import type { Removals } from "../archive/statements/start.ts";
import { beginningOf, subjectOf } from "../archive/statements/subject.ts";
import type { RunOptions } from "../archive/steps.ts";
import { stopError } from "../archive/stops.ts";
import { upgraded } from "../archive/upgrade.ts";
import { amongWriters } from "../archive/writer.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { unlessGone } from "../history/versions.ts";
import { findSource } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { displayName, literal, qualified, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { type TableAt, withSteps } from "../sql/query.ts";
import { count } from "../text.ts";
import { isoTime } from "../time.ts";
import { joined } from "../values/spans.ts";
import { alterArchive, checkReshape } from "./alter.ts";
import { stagedDefinition, type TablePlan } from "./plan.ts";
import { isEmpty, logReshape, NO_RESHAPE, type Reshape, readReshape } from "./reshape.ts";
import { adopt } from "./sides.ts";
import type { Stage } from "./stages.ts";
import { checkRejoin, checkSnapshot } from "./takeover.ts";

/** Carries out a plan and refreshes. Every step can be cut short: the next plan starts from what the log says. */
export async function applyPlan(project: Project, plan: TablePlan, removals: Removals | undefined): Promise<Totals> {
  const { table, stages, definition } = plan;
  const checks = !plan.options.keepBoth;
  let state = await recordPolicy(project, await upgraded(project, await prepare(project, plan)), definition);
  for (const amendment of plan.amendments) {
    await checkRejoin(project, amendment);
    if (amendment.reshape.rejoin) await requireWholeSeals(project, state);
    const entry = { ...state.entry, applied_to: beginningOf(state.definition) };
    state = await redefine(project, state, { definition: amendment.definition, entry }, amendment.reshape);
  }
  if (stages.length === 0) {
    state = await recordFeeder(project, state, plan);
    if (checks) await checkLateClashes(project, state);
  }

  const say = (message: string) => project.notify({ kind: "step", table, message });
  let totals = NO_TOTALS;
  const refresh = async (options: RunOptions = {}) => {
    totals = addTotals(totals, await catchUp(project, state, { ...options, removals, quiet: true }));
    return true;
  };
  const drain = async (source: TableAt | undefined, next: Stage) => {
    const work = source && refresh({ source, skipUnreadable: true });
    const drained = work && (await (source.version === undefined ? work : unlessGone(work)));
    if (!drained)
      project.notify({ kind: "warning", table, message: await describeGap(project, state, next.span?.first) });
    await numberImports(project, await readState(project, table), { leavesHistory: true });
    state = await readState(project, table);
    if (drained) await noteShortfalls(project, state, source);
  };

  // The first stage of a new archive is deployed already.
  let source = plan.drain;
  for (const stage of plan.state ? stages : []) {
    if (source) say(`draining ${displayName(source.table)}`);
    await drain(source, stage);
    say(`moving the archive to generation ${stage.definition.generation}`);
    const next = { definition: stage.definition, history: stage.source.table, feeder: stage.feeder };
    const entry = { ...state.entry, ...freshCursor(stage) };
    state = await redefine(project, state, { ...next, entry }, stage.reshape, async () => {
      // The flag answers the stop that was shown, and that was at the first stage. A later one may have another cause.
      if (checks || stage !== stages[0]) await checkSnapshot(project, state, stage);
    });
    source = stage.source;
  }

  await (plan.options.adopt
    ? adopt(project, state, () => stages.length === 0 && refresh())
    : witnessOrWarn(project, table));
  if (plan.options.adopt) state = await readState(project, table);

  let { own } = plan;
  if (revisionOf(stagedDefinition(plan)) !== revisionOf(definition)) {
    if (stages.length > 0) {
      await applyCatalog(project, plan, state);
      const names = await (await project.lakehouse()).list(project.config.lakehouse.outputSchema);
      own = await inspectObjects(project, table, names ?? []);
    }
    await refresh();
    state = await readState(project, table);
    if (state.entry.outcome === "started") throw stopError(project, table, { reason: "OVERTAKEN", detail: null });
    const rekeys = !sameKey(state.definition, definition);
    if (rekeys) await checkKeyChange(project, state, definition, removals);
    // The seals' ranges are those of dropped chunks, and so hold for the column that the table is partitioned by.
    const reseals = state.sealing && state.definition.time !== definition.time ? state.sealing : undefined;
    if (reseals) await requireWholeSeals(project, state);
    const sealing = reseals ? { ...reseals, voidUntil: Number(state.entry.entry), hasGaps: true } : state.sealing;
    const entry = rekeys || reseals ? { ...state.entry, applied_to: beginningOf(definition) } : state.entry;
    state = await redefine(project, state, { definition, entry, sealing });
  }
  await applyCatalog(project, { ...plan, own }, state);
  if (stages.length > 0) say(`loading ${displayName(state.history)} into the archive`);
  await refresh();
  if (await numberImports(project, state)) {
    state = await readState(project, table);
    await refresh();
  }
  if (totals.eventsRead > 0 || !isDeepStrictEqual(state.feeder, plan.feeder))
    state = await recordFeeder(project, await readState(project, table), plan);
  if (!plan.lacksAll) await advanceBound(project, state, own.all);
  return totals;
}

/** Stops where `applyPlan` would, as far as that shows without writing: at its first step. */
export async function previewPlan(project: Project, { state, amendments, stages, options }: TablePlan): Promise<void> {
  const [[amendment], [stage]] = [amendments, stages];
  if (amendment) return checkRejoin(project, amendment);
  if (!state || options.keepBoth) return;
  if (!stage) return checkLateClashes(project, state);
  await checkReshape(project, state, stage.definition, stage.reshape);
  await checkSnapshot(project, state, stage);
}

/** The revision stays, so jobs go on. An unfinished run must remain the log's last word until it is taken up. */
async function recordFeeder(project: Project, state: ArchiveState, { feeder }: TablePlan): Promise<ArchiveState> {
  if (isDeepStrictEqual(state.feeder, feeder) || state.entry.outcome === "started") return state;
  return record(project, "deployed", { ...state, feeder });
}

async function recordPolicy(project: Project, state: ArchiveState, { table, policySeconds }: Definition) {
  if (state.definition.policySeconds === policySeconds) return state;
  await amongWriters(project, table, () => writeProperties(project, table, { [POLICY]: String(policySeconds ?? 0) }));
  return readState(project, table);
}

/** The last chance to learn from a history that a chunk was pruned before its seal. */
async function noteShortfalls(project: Project, state: ArchiveState, drained: TableAt | undefined): Promise<void> {
  const { table } = state.definition;
  const source =
    project.config.lakebase &&
    (await inPostgres(project, (connection) => findSource(connection, table)).catch(() => undefined));
  if (source) await recordShortfalls(project, source, await findAllShortfalls(project, source, state, drained));
}

/** Creates what is missing, and returns a state whose archive has its definition's columns. */
async function prepare(project: Project, plan: TablePlan): Promise<ArchiveState> {
  const { table, own, state, stages } = plan;
  const { log } = outputsOf(project.config.lakehouse, table);
  if (!own.log)
    await executeAll(project, [createLog(log, table, firstLabels(wordingOf("log", plan.definition, plan)))]);
  if (state && own.archive) {
    if (state.entry.outcome !== "migrating") return state;
    const retiring = plan.amendments.flatMap(({ reshape }) => reshape.renames.map(({ from }) => from));
    const reshape = await readReshape(project, state.definition);
    await alterArchive(project, state, reshape, retiring);
    return record(project, "deployed", reshaped(state, reshape));
  }
  if (state) {
    project.notify({
      kind: "warning",
      table,
      message: "The archive was dropped. Its history is whole, and refills it.",
    });
    const cursor = { ...state.entry, applied_to: beginningOf(state.definition) };
    return create(project, plan, await record(project, "migrating", { ...state, entry: cursor }));
  }

  const [first] = stages as [Stage];
  const entry = { ...freshCursor(first), run: String(plan.lastRun ?? 0) } as Entry;
  const deployment = { definition: first.definition, history: first.source.table, feeder: first.feeder, entry };
  return own.archive ? redefine(project, undefined, deployment, first.reshape) : create(project, plan, deployment);
}

function freshCursor({ definition, span }: Stage): Partial<Entry> {
  const beginning = beginningOf(definition);
  const cursor = { applied_to: beginning, read_to: beginning, events_seen: "0" };
  return { ...cursor, origin: span?.first ?? null, newest_at: null, keeps: "false" };
}

/** The log goes first. It shuts out refreshes while the archive's columns change, and says what they are to become. */
async function redefine(
  project: Project,
  state: ArchiveState | undefined,
  changes: Partial<ArchiveState> & Pick<ArchiveState, "definition" | "entry">,
  planned: Reshape = NO_RESHAPE,
  check?: () => Promise<void>,
): Promise<ArchiveState> {
  const { definition } = changes;
  const reshape = await checkReshape(project, state, definition, planned);
  await check?.();
  if (!isEmpty(planned)) await logReshape(project, definition, reshape);
  const migrating = await record(project, "migrating", { ...state, ...changes } as ArchiveState);
  await alterArchive(project, migrating, reshape);
  return record(project, "deployed", reshaped(migrating, reshape));
}

/** The mending of a rename takes rows apart and joins them, so what it leaves in a sealed range is sealed afresh. */
function reshaped(state: ArchiveState, { rejoin }: Reshape): ArchiveState {
  if (!state.sealing || !rejoin) return state;
  const ranges = joined(state.sealing.ranges).map((range) => ({ ...range, run: Number(state.entry.run) }));
  return { ...state, sealing: { ...state.sealing, ranges, voidUntil: Number(state.entry.entry), hasGaps: true } };
}

async function create(project: Project, plan: TablePlan, state: ArchiveState): Promise<ArchiveState> {
  const { archive } = outputsOf(project.config.lakehouse, state.definition.table);
  const labels = firstLabels(wordingOf("archive", state.definition, plan));
  await executeAll(project, [createArchive(archive, state.definition, labels)]);
  return record(project, "deployed", state);
}

async function applyCatalog(project: Project, plan: TablePlan, state: ArchiveState): Promise<void> {
  for (const { apply } of catalogChanges(project, state.definition, { ...plan, state })) await apply();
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
    hint: `A key keeps one row of each value. If it is not unique, put the old setting back. If these rows should go for good, run \`${command(project, "deploy-views", table, "--allow-removals")}\`.`,
  });
}

/** The warning for a history that could not be read to its end. `until` is when the next one begins. */
export async function describeGap(project: Project, state: ArchiveState, until: string | undefined): Promise<string> {
  const { table, generation, kind } = state.definition;
  const checked = kind === "plain" ? "" : `, and \`${command(project, "verify", table)}\` checks the hot ones`;
  const log = qualified(outputsOf(project.config.lakehouse, table).log);
  const finished = sql`outcome = 'done' AND generation = ${literal(generation)}`;
  const [last] = await (await project.lakehouse()).query(lastEntryQuery(log, finished), project);
  const from = last?.newest_at ?? state.entry.origin;
  const period = `between ${from ? isoTime(from) : "its start"} and ${until ? isoTime(until) : "now"}`;
  return (
    `${displayName(state.history)} cannot be read as it was: it is gone, or time travel no longer reaches it. ` +
    `Changes that arrived ${period} may be missing. Every archived row is kept${checked}.`
  );
}
