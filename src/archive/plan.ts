import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { chooseHistory } from "../history/choose.ts";
import type { Histories } from "../history/discover.ts";
import { readShape } from "../history/inspect.ts";
import type { Project } from "../project.ts";
import { databricks } from "../sql/dialect.ts";
import { displayName, id, qualified, sql, type TableName } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import type { TableAt } from "../sql/query.ts";
import { isColumnType, isTemporal } from "../sql/types.ts";
import { sameName } from "../text.ts";
import { BOOKKEEPING, type Definition, outputsOf, revisionOf } from "./definition.ts";
import { describeColumnChanges, NO_LINEAGE, nextGeneration } from "./evolve.ts";
import type { Feeder } from "./feeder.ts";
import { continuedFeeder, feederWarning, findFeeder, resnapshotFeeder } from "./feeding.ts";
import { continues, findDrainSource, findSkippedSegments, readSegment, type Segment, sameTable } from "./lineage.ts";
import { inspectObjects, type OwnObjects, viewChanges } from "./objects.ts";
import { type ColumnSettings, resolveColumnSettings, sameKey } from "./settings.ts";
import { type ArchiveState, findState } from "./state.ts";

/** A new generation of the archive, and the history that feeds it. */
export interface Stage extends Segment {
  definition: Definition;
  feeder?: Feeder | undefined;
}

export interface PlanOptions {
  /** The configured Postgres is the one that feeds the history, though the archive has recorded another. */
  adopt?: boolean | undefined;
}

export interface TablePlan {
  table: string;
  own: OwnObjects;
  state: ArchiveState | undefined;
  /** Where the deployed history is read to its end before the stages. Absent if it is out of reach. */
  drain?: TableAt | undefined;
  /** The last of them is the present history. None if the deployed one goes on. */
  stages: Stage[];
  /** What is deployed in the end. It differs from the last stage's where the key or the time column changes. */
  definition: Definition;
  feeder: Feeder | undefined;
  latestBy: string[] | undefined;
  /** The highest run number in an archive whose log is gone. */
  lastRun?: number | undefined;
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
  const lakehouse = await project.lakehouse();
  const inSchema = (name: string): TableName => ({ ...project.config.lakehouse.historySchema, name });

  const own = await inspectObjects(project, table, present);
  const state = own.log && (await findState(project, table));
  const choice = await chooseHistory(project, histories);
  const source = { table: inSchema(choice.history) };
  const shape = await readShape(lakehouse, source);
  const settings = await resolveColumnSettings(project, histories, shape.columns, state?.definition.time);
  const plan = { table, own, state, latestBy: settings.latestBy, warnings: choice.warnings };
  const settled = (definition: Definition) => ({ ...definition, time: settings.time, key: settings.key });

  const found = choice.isStale ? undefined : (await findFeeder(project, histories))?.feeder;
  const names = shape.columns.map(({ name }) => name);
  const recorded = options.adopt && found ? undefined : state?.feeder;

  if (!state) {
    const { lineage, lastRun } = own.archive
      ? await recoverLineage(project, table)
      : { lineage: NO_LINEAGE, lastRun: 0 };
    const stage = stageOf(
      histories,
      lineage,
      await readSegment(project, source),
      lastRun > 0 ? { time: settings.time } : settings,
    );
    if (choice.earlier.length > 0) plan.warnings.push(earlierHistoryWarning(choice.history, choice.earlier));
    const feeder = continuedFeeder(undefined, found, names);
    return { ...plan, stages: [{ ...stage, feeder }], feeder, definition: settled(stage.definition), lastRun };
  }

  const goesOn = sameTable(state.history, source.table) && (await continues(project, state, source, shape));
  if (!own.archive && !(goesOn && state.definition.generation === 1)) throw archiveMissing(project, table);
  let feeder = continuedFeeder(goesOn ? recorded : undefined, found, names);
  if (!goesOn && sameTable(state.history, source.table)) feeder = resnapshotFeeder(recorded, found, names);
  plan.warnings.push(...feederWarning(state.feeder, found, feeder));
  if (goesOn) return { ...plan, stages: [], feeder, definition: settled(state.definition) };

  const drain = await findDrainSource(project, state);
  const route = [state.history, ...choice.earlier.map(inSchema)].filter(
    (each, index, all) => all.findIndex((other) => sameTable(other, each)) === index && !sameTable(each, source.table),
  );
  const exists = (each: TableName) => drain || histories.candidates.some((name) => sameTable(inSchema(name), each));
  const segments = await findSkippedSegments(project, state, [...route.filter(exists), source.table]);
  const stages: Stage[] = [];
  let previous = state.definition;
  for (const segment of [...segments, await readSegment(project, source)]) {
    // The deployed key stays for now: a new one is counted against the archive before it may remove anything.
    const stage = stageOf(histories, previous, segment, { time: settings.time, key: previous.key });
    stages.push({
      ...stage,
      feeder:
        segment.source.version === undefined && sameTable(segment.source.table, source.table) ? feeder : undefined,
    });
    previous = stage.definition;
  }
  return { ...plan, drain, stages, feeder, definition: settled(previous) };
}

function stageOf(
  { table, kind }: Histories,
  previous: Parameters<typeof nextGeneration>[0],
  segment: Segment,
  wanted: ColumnSettings,
): Stage {
  const { system, timestampType, columns } = segment.shape;
  const time = columns.find(({ name, type }) => sameName(name, wanted.time ?? "") && isTemporal(type))?.name;
  const key = columns.map(({ name }) => name).filter((name) => wanted.key?.some((each) => sameName(each, name)));
  const history = segment.source.table.name;
  const lineage = nextGeneration(previous, segment.shape);
  const definition = { table, kind, history, system, timestampType, ...lineage, time };
  return { ...segment, definition: { ...definition, key: key.length === wanted.key?.length ? key : undefined } };
}

/** An archive without its log is taken as it is, with all its rows inherited. */
async function recoverLineage(project: Project, table: string) {
  const lakehouse = await project.lakehouse();
  const { archive } = outputsOf(project.config.lakehouse, table);
  const highest = (column: string) => cast(sql`max(${id(column)})`, "STRING");
  const [row] = await lakehouse.query(
    sql`SELECT ${highest(BOOKKEEPING.generation)} AS generation, ${highest(BOOKKEEPING.run)} AS run FROM ${qualified(archive)}`,
  );
  const columns = (await lakehouse.columns(archive)).flatMap(({ name, type }) =>
    isColumnType(type) && !name.startsWith("_coldtier_") ? [{ name, type, since: 1 }] : [],
  );
  return { lineage: { generation: Number(row?.generation), columns, retired: [] }, lastRun: Number(row?.run) };
}

function earlierHistoryWarning(chosen: string, earlier: readonly string[]): string {
  return (
    `Using ${chosen}. Rows that only ${earlier.join(" or ")} holds are not archived. ` +
    `To archive them too, deploy with \`history: ${earlier[0]}\`, then again without it.`
  );
}

function archiveMissing(project: Project, table: string): ColdtierError {
  const { archive, log } = outputsOf(project.config.lakehouse, table);
  return new ColdtierError({
    code: "ARCHIVE_MISSING",
    table,
    message: `${displayName(archive)} is gone, and it may have held rows that the present history does not.`,
    hint: `Bring it back with UNDROP TABLE ${qualified(archive).render(databricks)}, or rename it back, and run \`${command(project, "deploy-views", table)}\`. Only if it is lost for good, give ${displayName(log)} another name first: that starts a new archive from the present history.`,
  });
}

/** The deployed definition once the stages are through. */
export function stagedDefinition({ stages, state, definition }: TablePlan): Definition {
  return stages.at(-1)?.definition ?? state?.definition ?? definition;
}

function describeSource({ table, version }: TableAt): string {
  return version === undefined ? displayName(table) : `${displayName(table)} at version ${version}`;
}

/** The plan in words, a step to a line. Empty if there is nothing to do but refresh. */
export function describePlan(project: Project, plan: TablePlan): string[] {
  const { state, own, stages, definition } = plan;
  const schemas = project.config.lakehouse;
  const outputs = outputsOf(schemas, plan.table);
  const steps: string[] = [];
  if (!own.log) steps.push(`create the table ${displayName(outputs.log)}`);
  if (!own.archive) steps.push(`create the table ${displayName(outputs.archive)}`);
  if (state?.entry.outcome === "migrating") steps.push("finish the migration that was cut short");
  if (plan.drain) steps.push(`drain ${describeSource(plan.drain)}`);

  let previous = state?.definition;
  for (const stage of stages) {
    const inherits = previous || plan.lastRun ? ", keeping every archived row" : "";
    steps.push(`${previous ? "switch to" : "read"} ${describeSource(stage.source)}${inherits}`);
    if (previous) steps.push(...describeColumnChanges(previous, stage.definition));
    previous = stage.definition;
  }

  const staged = stagedDefinition(plan);
  const keyText = ({ key }: Definition) => (key ? `[${key.join(", ")}]` : "none");
  if (!sameKey(staged, definition))
    steps.push(`change the key from ${keyText(staged)} to ${keyText(definition)}, and recompute`);
  else if (revisionOf(staged) !== revisionOf(definition))
    steps.push(`change the time column to ${definition.time ?? "none"}`);
  return [...steps, ...viewChanges(schemas, definition, plan.latestBy, own).map(({ description }) => description)];
}
