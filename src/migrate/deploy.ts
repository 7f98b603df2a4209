import { orHistoryChanged } from "../archive/changed.ts";
import { restoreConflicts } from "../archive/conflicts.ts";
import type { Definition } from "../archive/definition.ts";
import { readLock, writeLock } from "../archive/lock.ts";
import { logEnd } from "../archive/log.ts";
import { executeAll, listOutputs } from "../archive/objects.ts";
import { refuseUndrained } from "../archive/reach.ts";
import { catchUp, type Removals } from "../archive/run.ts";
import { sameKey } from "../archive/settings.ts";
import { findState } from "../archive/state.ts";
import { forEachTable, selectTables, type Unfinished, unfinished } from "../archive/tables.ts";
import { NO_TOTALS, type Totals } from "../archive/totals.ts";
import type { Place } from "../command.ts";
import { requireDuration } from "../duration.ts";
import { hasCode } from "../errors.ts";
import { discoverHistories, type Histories } from "../history/discover.ts";
import type { Project } from "../project.ts";
import { qualified, sql } from "../sql/fragment.ts";
import { untilSettled } from "../until-settled.ts";
import { alignShadows, notAligned } from "./align.ts";
import { awaitSnapshots } from "./awaited.ts";
import { describePlan } from "./describe.ts";
import { planMending } from "./mend.ts";
import { applyPlan, checkKeyChange, describeGap, previewPlan } from "./migrate.ts";
import { type PlanOptions, planTable, type TablePlan } from "./plan.ts";
import { Retiring } from "./retypes.ts";
import { gateTables, mirrorTables, requireSides } from "./sides.ts";
import { describeUpgrade, findUpgrades, readOldDefinition, upgrade } from "./upgrade.ts";

export interface DeployViewsOptions extends Omit<PlanOptions, "retiring"> {
  /** Default: every table that the configuration covers. */
  tables?: readonly string[] | undefined;
  dryRun?: boolean | undefined;
  /** Write the lock file as a deployment would leave it, and nothing to the lakehouse. */
  lockOnly?: boolean | undefined;
  removals?: Removals | undefined;
  /** A duration for which to wait until the feed has written each shadow as it is now. One that it has not is stopped. */
  wait?: string | undefined;
}

export interface DeployedTable extends Totals, Partial<Pick<Unfinished, "problem">> {
  table: string;
  /** With `dryRun` or `lockOnly`, what the outcome would be. */
  outcome: "created" | "migrated" | "updated" | "unchanged" | Unfinished["outcome"];
  history?: string | undefined;
  /** The plan, in words. */
  steps: string[];
}

export interface DeployViewsResult {
  dryRun: boolean;
  tables: DeployedTable[];
}

/**
 * Gives each shadow its table's columns, creates or updates the views and the archive, migrates where the history has
 * changed, and refreshes.
 */
export async function deployViews(given: Project, options: DeployViewsOptions = {}): Promise<DeployViewsResult> {
  const project: Project & Place = { ...given, isAdopting: options.adopt };
  const seconds = requireDuration("--wait", options.wait);
  // A damaged lock file is refused before anything is written.
  readLock(project.config, { optional: true });
  const upgrades = await upgradeTables(project, options);
  if (options.lockOnly) return deployEach(project, options, seconds, upgrades);

  const deadline = Date.now() + (seconds ?? 0) * 1000;
  const alignments = await alignShadows(project, options.tables ?? [], options.dryRun);
  let isUnfinished = false;
  async function deploy(earlier: DeployViewsResult | undefined) {
    const left = seconds && Math.max(0, (deadline - Date.now()) / 1000);
    const result = await deployEach(project, options, left, { ...upgrades, due: earlier ? [] : upgrades.due });
    isUnfinished = result.tables.some(({ table, problem }) => alignments.get(table) === "blocked" && !problem);
    // The deployment may have been what a shadow was waiting for.
    const waiting = [...alignments.keys()].filter((table) =>
      ["blocked", "reshaped"].includes(String(alignments.get(table))),
    );
    for (const table of waiting) alignments.delete(table);
    for (const each of waiting.length > 0 ? await alignShadows(project, waiting) : []) alignments.set(...each);
    return earlier ? afterAnother(earlier, result) : result;
  }
  const result = await untilSettled(deploy, () => isUnfinished, { deadline, signal: project.signal, isCheap: true });
  const deployed = result.tables.flatMap(({ table, problem }) => (problem ? [] : table));
  await mirrorTables(project, deployed, Boolean(options.dryRun));
  const isLate = ({ table, problem }: DeployedTable) =>
    seconds !== undefined && !problem && (alignments.get(table) ?? "aligned") !== "aligned";
  const tables = result.tables.map((own) =>
    isLate(own) ? { ...own, ...unfinished(own.table, notAligned(project, own.table)) } : own,
  );
  return { ...result, tables };
}

interface Upgrades {
  /** The tables whose archives were an earlier release's. Without a write they still are. */
  due: string[];
  failures: Map<string, unknown>;
}

/** It comes first, as no other step can read such an archive. */
async function upgradeTables(project: Project, { tables, dryRun, lockOnly }: DeployViewsOptions): Promise<Upgrades> {
  // The gates must not wait for the lakehouse, whose trouble shows after them.
  const found = await findUpgrades(project, tables).catch(() => []);
  // Another configuration may share the output schema.
  const histories = found.length > 0 ? await discoverHistories(project).catch(() => undefined) : undefined;
  const due = found.filter((table) => histories?.has(table));
  const failures = new Map<string, unknown>();
  if (!dryRun && !lockOnly)
    await forEachTable(due, (table) => upgrade(project, table).catch((error) => failures.set(table, error)));
  return { due, failures };
}

/** Two deployments as one. */
function afterAnother(earlier: DeployViewsResult, later: DeployViewsResult): DeployViewsResult {
  const tables = later.tables.map((own) => {
    const before = earlier.tables.find(({ table }) => table === own.table);
    if (!before || before.problem) return own;
    const totals = Object.keys(NO_TOTALS).map((name) => [
      name,
      before[name as keyof Totals] + own[name as keyof Totals],
    ]);
    const outcome = own.outcome === "unchanged" ? before.outcome : own.outcome;
    return { ...own, ...Object.fromEntries(totals), outcome, steps: [...before.steps, ...own.steps] };
  });
  return { ...later, tables };
}

async function deployEach(
  project: Project,
  options: DeployViewsOptions,
  seconds: number | undefined,
  { due, failures }: Upgrades,
) {
  const { outputSchema } = project.config.lakehouse;
  const writes = !options.dryRun && !options.lockOnly;
  const locked = new Map<string, Definition>();
  if (!options.lockOnly) await gateTables(project, options.tables ?? [], !writes);
  const awaited = seconds === undefined ? undefined : await awaitSnapshots(project, options.tables, seconds);
  const histories = await discoverHistories(project);
  const known = new Set([...histories.keys(), ...(awaited?.keys() ?? [])]);
  const names = selectTables(project, [...known].sort(), options.tables);
  const present = await (await project.lakehouse()).list(outputSchema);
  const stops = new Map<string, unknown>([...(awaited ?? []), ...failures]);
  if (!options.adopt && !options.lockOnly)
    await forEachTable(
      names.filter((table) => !failures.has(table)),
      (table) => requireSides(project, table, present).catch((error) => stops.set(table, error)),
    );
  if (!present && writes && names.some((table) => !stops.has(table))) {
    await executeAll(project, [sql`CREATE SCHEMA IF NOT EXISTS ${qualified(outputSchema)}`]);
  }

  const tables = await forEachTable(names, async (table): Promise<DeployedTable> => {
    if (stops.has(table)) return { ...unfinished(table, stops.get(table)), steps: [] };
    let plan: TablePlan | undefined;
    let steps = due.includes(table) ? [describeUpgrade(project, table)] : [];
    const own = histories.get(table) as Histories;
    const announce = (planned: readonly string[]) => {
      steps = [...steps, ...planned];
      if (writes && planned.length > 0) {
        project.notify({ kind: "step", table, message: ["the plan is to", ...planned].join("\n  - ") });
      }
    };
    const deploy = async (objects: readonly string[], asked: PlanOptions = options): Promise<DeployedTable> => {
      const before = steps;
      return deployAsPlanned(objects, asked).catch(async (error) => {
        if (!(error instanceof Retiring)) throw error;
        project.notify({ kind: "step", table, message: error.message });
        steps = before;
        return deploy(await listOutputs(project), {
          ...options,
          respelled: [],
          keepBoth: false,
          retiring: error.columns,
        });
      });
    };
    const deployAsPlanned = async (objects: readonly string[], asked: PlanOptions): Promise<DeployedTable> => {
      plan = await planTable(project, own, objects, asked);
      for (const message of plan.warnings) project.notify({ kind: "warning", table, message });
      const goesUndrained = plan.stages.length > 0 && !plan.drain && !options.skipDrain && !options.lockOnly;
      if (plan.state && goesUndrained) await refuseUndrained(project, plan.state);
      announce(describePlan(project, plan));
      if (writes) await restoreConflicts(project, table, plan.own);
      const totals = writes ? await applyPlan(project, plan, options.removals) : await preview(project, plan, options);
      locked.set(table, plan.definition);
      return { table, outcome: outcomeOf(plan, steps), history: plan.definition.history, steps, ...totals };
    };
    try {
      if (due.includes(table) && !writes) {
        const definition = await readOldDefinition(project, table);
        if (definition) locked.set(table, definition);
        project.notify({
          kind: "warning",
          table,
          message: "What else a deployment would do shows only after the upgrade.",
        });
        return { table, outcome: "updated", history: definition?.history, steps, ...NO_TOTALS };
      }
      return await deploy(present ?? []).catch(async (error) => {
        if (!hasCode(error, "LOG_DAMAGED")) throw error;
        const mending = await planMending(project, table, present ?? []);
        announce([mending.description]);
        if (!writes) return { table, outcome: "updated", steps, ...NO_TOTALS };
        await mending.apply();
        return deploy(await listOutputs(project));
      });
    } catch (cause) {
      const error = plan ? await orHistoryChanged(project, plan.definition, cause) : cause;
      if (plan && writes) await recordFailure(project, table, error, locked);
      return { ...unfinished(table, error), history: plan?.definition.history, steps };
    }
  });

  // A table stays locked while its history is missing, as its job should go on failing rather than vanish.
  const covered = ({ table, kind }: Definition) =>
    !project.config.exclude.includes(table) && (kind !== "plain" || project.config.tables.has(table));
  const others = readLock(project.config, { optional: true }).filter(({ table }) => !locked.has(table));
  if (!options.dryRun) writeLock(project.config, [...others, ...locked.values()].filter(covered));
  return { dryRun: !writes, tables };
}

function outcomeOf({ state, stages }: TablePlan, steps: readonly string[]): DeployedTable["outcome"] {
  if (!state) return "created";
  if (stages.length > 0) return "migrated";
  return steps.length > 0 ? "updated" : "unchanged";
}

/** Warns and stops where a real run would, as far as that shows without writing. */
async function preview(project: Project, plan: TablePlan, { removals, lockOnly }: DeployViewsOptions): Promise<Totals> {
  const { table, state, stages, drain, definition } = plan;
  if (!state || !plan.own.archive || state.isMigrating || lockOnly) return NO_TOTALS;
  await previewPlan(project, plan);
  if (stages.length > 0 && !drain) {
    project.notify({ kind: "warning", table, message: await describeGap(project, state, stages[0]?.span?.first) });
    return NO_TOTALS;
  }
  if (stages.length === 0 && !sameKey(state.definition, definition))
    await checkKeyChange(project, state, definition, removals);
  const guarded = { ...state, definition: { ...state.definition, policySeconds: definition.policySeconds } };
  return catchUp(project, guarded, { removals, source: drain, quiet: true, dryRun: true });
}

/** A table may have been migrated before it stopped, and the lock file must say what is deployed. */
async function recordFailure(project: Project, table: string, error: unknown, locked: Map<string, Definition>) {
  await logEnd(project, table, error);
  const state = await findState(project, table).catch(() => undefined);
  if (state) locked.set(table, state.definition);
}
