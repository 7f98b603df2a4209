import { isDeepStrictEqual } from "node:util";
import { advanceBound } from "../archive/all-view.ts";
import { requireWholeSeals } from "../archive/broken-seals.ts";
import { catalogChanges, updateReaders } from "../archive/catalog.ts";
import { checkLateClashes } from "../archive/clashes.ts";
import { type Definition, revisionOf } from "../archive/definition.ts";
import { hasImports, numberImports } from "../archive/imports.ts";
import { record } from "../archive/ledger.ts";
import { inspectObjects, listOutputs } from "../archive/objects.ts";
import { witnessOrWarn } from "../archive/pairing.ts";
import { notedIn, POLICY, writeProperties } from "../archive/properties.ts";
import { previewRecomputing } from "../archive/recompute.ts";
import { catchUp, type Removals, type RunOptions } from "../archive/run.ts";
import { sameKey } from "../archive/settings.ts";
import { findAllShortfalls, recordShortfalls } from "../archive/shortfalls.ts";
import { type ArchiveState, stateOf } from "../archive/state.ts";
import { subjectOf } from "../archive/statements/subject.ts";
import { addTotals, NO_TOTALS, type Totals } from "../archive/totals.ts";
import { findUnconverted } from "../archive/unconverted.ts";
import { amongWriters } from "../archive/writer.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { unlessGone } from "../history/versions.ts";
import { findSource } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import type { TableAt } from "../sql/query.ts";
import { count } from "../text.ts";
import { isoTime } from "../time.ts";
import { checkReshape } from "./alter.ts";
import { sealBeforeLeaving } from "./buckets.ts";
import { settleConversions } from "./convert.ts";
import { stagedDefinition, type TablePlan } from "./plan.ts";
import { beginning, noteDeployment, prepare, redefine } from "./redefine.ts";
import { adopt } from "./sides.ts";
import type { Stage } from "./stages.ts";
import { checkRejoin, checkSnapshot } from "./takeover.ts";

/**
 * Carries out a plan and refreshes. Every step can be cut short: the next plan starts from what the ledger says. It stops
 * once another deployment has changed the definition, since a stage that is begun twice applies its events twice.
 */
export async function applyPlan(project: Project, plan: TablePlan, removals: Removals | undefined): Promise<Totals> {
  const { table, stages, definition } = plan;
  const checks = !plan.options.keepBoth;
  let state = await recordPolicy(project, await prepare(project, plan), definition);
  let { own } = plan;
  /** The views name the archive's columns, so they cannot wait for a later step, which may stop. */
  async function followColumns() {
    if (await updateReaders(project, { ...plan, own, state }, plan.definition))
      own = await inspectObjects(project, table, await listOutputs(project));
  }

  await followColumns();
  for (const amendment of plan.amendments) {
    await checkRejoin(project, amendment);
    if (amendment.reshape.rejoin) await requireWholeSeals(project, state);
    state = await redefine(
      project,
      state,
      () => ({ definition: amendment.definition, recomputes: true }),
      amendment.reshape,
    );
    await followColumns();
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
    const work = source && refresh({ source });
    const drained = work && (await (source.version === undefined ? work : unlessGone(work)));
    if (!drained)
      project.notify({ kind: "warning", table, message: await describeGap(project, state, next.span?.first) });
    if (await hasImports(project, state.definition)) await numberImports(project, state.definition);
    state = await stateOf(project, state.definition);
    if (drained) await noteShortfalls(project, state, source);
    if (plan.hasPostgres)
      state = await sealBeforeLeaving(project, state, drained ? source : undefined, next.span?.first);
  };

  // The first stage of a new archive is deployed already.
  let source = plan.drain;
  for (const stage of plan.state ? stages : []) {
    if (source) say(`draining ${displayName(source.table)}`);
    await drain(source, stage);
    say(`moving the archive to generation ${stage.definition.generation}`);
    state = await redefine(
      project,
      state,
      (settled) => beginning(stage, settled),
      stage.reshape,
      async () => {
        // The flag answers the stop that was shown, and that was at the first stage. A later one may have another cause.
        if (checks || stage !== stages[0]) await checkSnapshot(project, state, stage);
      },
    );
    await followColumns();
    source = stage.source;
  }

  await (plan.options.adopt
    ? adopt(project, state, stages.length === 0 ? refresh : undefined)
    : witnessOrWarn(project, table));
  if (plan.options.adopt) state = await stateOf(project, state.definition);

  if (revisionOf(stagedDefinition(plan)) !== revisionOf(definition)) {
    if (stages.length > 0) {
      await applyCatalog(project, { ...plan, own }, state);
      own = await inspectObjects(project, table, await listOutputs(project));
    }
    await refresh();
    state = await stateOf(project, state.definition);
    const rekeys = !sameKey(state.definition, definition);
    if (rekeys) await checkKeyChange(project, state, definition, removals);
    // The seals' ranges are those of dropped chunks, and so hold for the column that the table is partitioned by.
    const reseals = state.sealing && state.definition.time !== definition.time ? state.sealing : undefined;
    if (reseals) await requireWholeSeals(project, state);
    const sealing = reseals ? { ...reseals, voidUntil: state.entry, hasGaps: true } : state.sealing;
    state = await redefine(project, state, () => ({
      definition,
      sealing,
      recomputes: rekeys || reseals !== undefined,
    }));
  }
  await applyCatalog(project, { ...plan, own }, state);
  if (stages.length > 0) say(`loading ${displayName(state.history)} into the archive`);
  await refresh();
  if (totals.eventsRead > 0 || !isRecorded(state, plan))
    state = await recordFeeder(project, await stateOf(project, state.definition), plan);
  const unsettled = state;
  state = await settleConversions(project, state, !checks);
  if (state !== unsettled) {
    own = await inspectObjects(project, table, await listOutputs(project));
    await applyCatalog(project, { ...plan, own }, state);
  }
  const unconverted = await findUnconverted(project, state.definition);
  if (unconverted) project.notify({ kind: "warning", table, message: `${unconverted.message} ${unconverted.hint}` });
  if (notedIn(plan.own.archive ?? {})?.origin !== state.progress.origin) await noteDeployment(project, state);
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

const isRecorded = (state: ArchiveState, { feeder, traces }: TablePlan) =>
  isDeepStrictEqual(state.feeder, feeder) && isDeepStrictEqual(state.traces, JSON.parse(JSON.stringify(traces)));

/** The revision stays, so jobs go on. */
async function recordFeeder(project: Project, state: ArchiveState, plan: TablePlan): Promise<ArchiveState> {
  if (isRecorded(state, plan)) return state;
  await record(project, { ...state, feeder: plan.feeder, traces: plan.traces });
  return stateOf(project, state.definition);
}

async function recordPolicy(project: Project, state: ArchiveState, { table, policySeconds }: Definition) {
  if (state.definition.policySeconds === policySeconds) return state;
  await amongWriters(project, table, () => writeProperties(project, table, { [POLICY]: String(policySeconds ?? 0) }));
  return stateOf(project, state.definition);
}

/** The last chance to learn from a history that a chunk was pruned before its seal. */
async function noteShortfalls(project: Project, state: ArchiveState, drained: TableAt | undefined): Promise<void> {
  const { table } = state.definition;
  const source =
    project.config.lakebase &&
    (await inPostgres(project, (connection) => findSource(connection, table)).catch(() => undefined));
  if (source) await recordShortfalls(project, source, await findAllShortfalls(project, source, state, drained));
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
  const { removed: dropped } = await previewRecomputing(project, subject, state, String(state.progress.reached));
  if (dropped === 0) return;
  const message = `${key ? `The key [${key.join(", ")}]` : "Dropping the key"} removes ${count(dropped, "row")} from the archive`;
  if (removals === "allow" || removals === "both")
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
  const { table, kind } = state.definition;
  const checked = kind === "plain" ? "" : `, and \`${command(project, "verify", table)}\` checks the hot ones`;
  const from = state.progress.newest_at ?? state.progress.origin;
  const period = `between ${from ? isoTime(from) : "its start"} and ${until ? isoTime(until) : "now"}`;
  return (
    `${displayName(state.history)} cannot be read as it was: it is gone, or time travel no longer reaches it. ` +
    `Changes that arrived ${period} may be missing. Every archived row is kept${checked}.`
  );
}
