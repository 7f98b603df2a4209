import type { CatalogSettings } from "../archive/catalog.ts";
import { presentHistory } from "../archive/changed.ts";
import { notThePartitionKey } from "../archive/compared.ts";
import { type Definition, outputsOf } from "../archive/definition.ts";
import { adopting } from "../archive/estranged.ts";
import type { Feeder, Traces } from "../archive/feeder.ts";
import { standingOf } from "../archive/feeder.ts";
import { continues, findDrainSource, sameTable } from "../archive/lineage.ts";
import { inspectObjects } from "../archive/objects.ts";
import { resolveColumnSettings } from "../archive/settings.ts";
import { findState } from "../archive/state.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import type { Histories } from "../history/discover.ts";
import type { Project } from "../project.ts";
import { databricks } from "../sql/dialect.ts";
import { displayName, qualified, type TableName } from "../sql/fragment.ts";
import type { TableAt } from "../sql/query.ts";
import { isTemporal } from "../sql/types.ts";
import { sameName } from "../text.ts";
import { checkNamed, planAmendments } from "./amend.ts";
import { type Evolved, NO_LINEAGE } from "./evolve.ts";
import { askLakets, continuedFeeder, feederWarning, findFeeder } from "./feeding.ts";
import { mayBeAdded, readFills } from "./fills.ts";
import { hasNames } from "./numbering.ts";
import { unfitRenames } from "./rejoin.ts";
import { provenRoute } from "./route.ts";
import { readSourceComments } from "./source-comments.ts";
import { type Predecessor, type Stage, splitTimeWarning, stageOf } from "./stages.ts";
import { findSkippedStretches, readStretch } from "./stretches.ts";
import { completedTraces, tracesOf, withoutLaterNumbers } from "./traces.ts";

export interface PlanOptions {
  /** This database, this history and this archive are meant to go together, whatever either side has on record. */
  adopt?: boolean | undefined;
  /** New names by old, besides those under `renamed` in the configuration. */
  renamed?: Record<string, string> | undefined;
  /** Columns whose values have been rewritten under the same type. Each is retired, as a retyped one is. */
  respelled?: readonly string[] | undefined;
  /** Columns that the first new history has not shown to have kept their values. */
  retiring?: readonly string[] | undefined;
  /** Apply a history even if it fails to take over archived rows that look like its own. */
  keepBoth?: boolean | undefined;
  /** Migrate without the events of a history that time travel refuses, or that may be another database's. */
  skipDrain?: boolean | undefined;
}

export interface TablePlan extends CatalogSettings {
  table: string;
  /** They come first, as the history must not be applied to an archive that is still split. */
  amendments: Evolved[];
  /** Where the deployed history is read to its end before the stages. Absent if it is out of reach. */
  drain?: TableAt | undefined;
  /** The last of them is the present history. None if the deployed one goes on. */
  stages: Stage[];
  /** What is deployed in the end. It differs from the last stage's where the key or the time column changes. */
  definition: Definition;
  feeder: Feeder | undefined;
  traces: Traces;
  /** Postgres has answered, and has the shadow. */
  hasPostgres: boolean;
  options: PlanOptions;
  warnings: string[];
}

/** Finds out what `deploy-views` has to do for one table. It only reads. */
export async function planTable(
  project: Project,
  histories: Histories,
  present: readonly string[],
  options: PlanOptions = {},
): Promise<TablePlan> {
  const { table } = histories;
  const inSchema = (name: string): TableName => ({ ...project.config.lakehouse.historySchema, name });
  const { respelled = [], renamed = {} } = options;
  const declared = { ...project.config.tables.get(table)?.renamed, ...renamed };

  const own = await inspectObjects(project, table, present);
  const { all } = outputsOf(project.config.lakehouse, table);
  const lacksAll = !own.all && present.some((name) => sameName(name, all.name));
  const state = await findState(project, table);
  const choice = await presentHistory(project, histories, state, { adopts: Boolean(options.adopt) });
  const earlier = state ? provenRoute(project, state, choice, options) : choice.earlier;
  const history = inSchema(choice.history);
  const stretch = await readStretch(
    project,
    { table: history },
    state && sameTable(state.history, history) ? state.progress.origin : null,
  );
  const { source, shape } = stretch;
  const found = choice.isStale
    ? undefined
    : await findFeeder(project, histories, state?.feeder, options.adopt ? undefined : source.table);
  const lakets = await askLakets(project, histories, found);
  const clues = { source: lakets?.source, found, present: stretch, declared, respelled };

  /** Completes the plan with the configuration's settings, which may name a column as it is or as it was. */
  async function settle(
    { definition: staged, feeder, traces }: Pick<Stage, "definition" | "feeder" | "traces">,
    stages: Stage[],
    amendments: Evolved[] = [],
  ) {
    const isAsInPostgres =
      found &&
      hasNames(
        found.feeder.columns,
        staged.columns.map(({ name }) => name),
      );
    const partitionKey = isAsInPostgres
      ? staged.columns.find(({ name, type }) => name === lakets?.time && isTemporal(type))?.name
      : undefined;
    const { time, key, latestBy } = await resolveColumnSettings(
      project,
      histories,
      staged.columns,
      partitionKey ?? staged.time,
      declared,
    );
    if (partitionKey && time !== partitionKey) throw notThePartitionKey(project, table, String(time), partitionKey);
    const { policySeconds } = lakets ?? state?.definition ?? {};
    const definition = { ...staged, time, key, policySeconds, conversions: state?.conversions };
    checkNamed(definition, respelled, renamed);
    if (state?.sealing && staged.time && time !== staged.time && !partitionKey) throw timeIsSealed(table, staged.time);
    const warnings = [
      ...choice.warnings,
      ...(lacksAll ? [allTakenWarning(project, table)] : []),
      ...feederWarning(state?.feeder, found?.feeder, feeder),
      ...stages.flatMap((stage) => stage.warnings),
      ...unfitRenames(definition, declared),
      ...(stages.some(({ losesTime }) => losesTime) ? [] : splitTimeWarning(project, definition)),
    ];
    return {
      table,
      own,
      state,
      options,
      amendments,
      stages,
      definition,
      feeder,
      traces,
      hasPostgres: found !== undefined,
      latestBy,
      lacksAll,
      sourceComments: await readSourceComments(project, histories),
      warnings,
    };
  }

  if (!state) {
    const stage = stageOf(project, histories, { definition: NO_LINEAGE }, stretch, clues);
    const plan = await settle(stage, [stage]);
    if (choice.earlier.length > 0) plan.warnings.push(earlierHistoryWarning(choice.history, choice.earlier));
    return { ...plan, stages: [{ ...stage, definition: plan.definition }] };
  }

  const goesOn = sameTable(state.history, source.table) && (await continues(project, state, source, shape));
  if (!own.archive && !(goesOn && state.definition.generation === 1 && !state.sealing))
    throw archiveMissing(project, table);
  const amendments = own.archive
    ? await planAmendments(project, state.definition, { declared, respelled, goesOn })
    : [];
  const amended = amendments.at(-1)?.definition ?? state.definition;
  const recorded = options.adopt && found ? undefined : state.feeder;
  const names = shape.columns.map(({ name }) => name);
  const traces = options.adopt ? withoutLaterNumbers(tracesOf(state), amended) : tracesOf(state);
  if (goesOn) {
    const feeder = continuedFeeder(recorded, found?.feeder, names);
    const shadow = found && standingOf(feeder, found.feeder) === "feeder" ? found.feeder.columns : undefined;
    return settle(
      { definition: amended, feeder, traces: completedTraces(traces, { ...clues, shadow, span: stretch.span }) },
      [],
      amendments,
    );
  }

  const drain = await findDrainSource(project, state);
  const route = [state.history, ...earlier.map(inSchema)].filter(
    (each, index, all) => all.findIndex((other) => sameTable(other, each)) === index && !sameTable(each, source.table),
  );
  const exists = (each: TableName) => drain || histories.candidates.some((name) => sameTable(inSchema(name), each));
  const skipped = await findSkippedStretches(project, state, [...route.filter(exists), source.table]);
  const fills = lakets && (await readFills(project, lakets.source, mayBeAdded(traces, lakets.source, names)));
  const stages: Stage[] = [];
  let previous: Predecessor = { ...state, definition: amended, feeder: recorded, traces };
  for (const each of [...skipped, stretch]) {
    // A migration stops at the stage that differs, so on the next run that is the first.
    const isFirst = stages.length === 0 && amendments.every(({ reshape }) => reshape.renames.length === 0);
    const retiring = [...(isFirst ? respelled : []), ...(stages.length === 0 ? (options.retiring ?? []) : [])];
    const stage = stageOf(project, histories, previous, each, { ...clues, fills, respelled: retiring });
    stages.push(stage);
    previous = { ...stage, history: each.source.table };
  }
  return { ...(await settle(stages.at(-1) as Stage, stages, amendments)), drain };
}

function earlierHistoryWarning(chosen: string, earlier: readonly string[]): string {
  return (
    `Using ${chosen}. Rows that only ${earlier.join(" or ")} holds are not archived. ` +
    `To archive them too, deploy with \`history: ${earlier[0]}\`, then again without it.`
  );
}

function allTakenWarning(project: Project, table: string): string {
  return (
    `${displayName(outputsOf(project.config.lakehouse, table).all)} is not coldtier's, so it is left as it is, and there is no view of every row. ` +
    `To have that view, give the object another name and run \`${command(project, "deploy-views", table)}\`.`
  );
}

function timeIsSealed(table: string, time: string): ColdtierError {
  return new ColdtierError({
    code: "SETTINGS_CHANGED",
    kind: "usage",
    table,
    message: `The archive's seals are ranges of ${time}, so its time column cannot change. The archive is unchanged.`,
    hint: `Under tables.${table}, write \`time: ${JSON.stringify(time)}\`.`,
  });
}

function archiveMissing(project: Project, table: string): ColdtierError {
  const { archive, ledger } = outputsOf(project.config.lakehouse, table);
  return new ColdtierError({
    code: "ARCHIVE_MISSING",
    kind: "check",
    table,
    message: `${displayName(archive)} is gone, and it may have held rows that the present history does not.`,
    hint: `Bring it back with UNDROP TABLE ${qualified(archive).render(databricks)}, or rename it back, and run \`${command(project, "deploy-views", table)}\`. Only if it is lost for good, give ${displayName(ledger)} another name, and run ${adopting(project, table)}: that starts a new archive from the present history.`,
  });
}

/** The deployed definition once the stages are through. */
export function stagedDefinition({ amendments, stages, state, definition }: TablePlan): Definition {
  return [...amendments, ...stages].at(-1)?.definition ?? state?.definition ?? definition;
}
