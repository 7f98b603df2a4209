import { anyRow } from "../archive/any-row.ts";
import { type Definition, outputsOf } from "../archive/definition.ts";
import { undoAdvice } from "../archive/edited.ts";
import { record } from "../archive/ledger.ts";
import { lastWholeRun } from "../archive/seals.ts";
import type { ArchiveState } from "../archive/state.ts";
import { COLUMNS_WITH_STATISTICS, clusteringOf } from "../archive/statements/objects.ts";
import { BEGINNING, OWN, subjectOf } from "../archive/statements/subject.ts";
import { alterUnder } from "../archive/writer.ts";
import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import type { ColumnInfo } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import { displayName, id, literal, nothing, perEngine, qualified, type Sql, sql, typeName } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { all } from "../sql/query.ts";
import { sameName } from "../text.ts";
import { removeDoubles } from "./doubles.ts";
import { readFirstRuns } from "./first-runs.ts";
import { rejoinedQuery, rejoinStatement } from "./rejoin-statements.ts";
import { inSequence, type Rejoin, type Reshape, reshapeIn } from "./reshape.ts";

const archiveOf = (project: Project, { table }: Definition) => outputsOf(project.config.lakehouse, table).archive;
const find = (columns: readonly ColumnInfo[], wanted: string) => columns.find(({ name }) => sameName(name, wanted));

export const archiveColumns = async (project: Project, definition: Definition) =>
  (await project.lakehouse()).columns(archiveOf(project, definition));

/** Stops before a migration begins that the archive's real columns would spoil. Returns what is to be logged. */
export async function checkReshape(
  project: Project,
  state: ArchiveState | undefined,
  next: Definition,
  reshape: Reshape,
): Promise<Reshape> {
  const previous = state?.definition;
  const columns = await archiveColumns(project, next);
  const sources = [...reshape.fills, ...(reshape.rejoin?.moves ?? [])].map(({ from }) => from);
  const needed = [
    ...(previous?.columns ?? []),
    ...(previous?.retired ?? []).filter(({ name }) => sources.includes(name)),
  ];
  const lost = needed.find(({ name }) => !find(columns, name));
  if (state && lost) throw await columnLost(project, state, lost);

  const known = previous ? [...previous.columns, ...previous.retired] : columns;
  const inTheWay = [...next.columns, ...next.retired].find(({ name }) => find(columns, name) && !find(known, name));
  if (inTheWay) {
    const rename = sql`ALTER TABLE ${qualified(archiveOf(project, next))} RENAME COLUMN ${id(inTheWay.name)} TO ${id(`${inTheWay.name}_own`)}`;
    throw new ColdtierError({
      code: "ARCHIVE_CHANGED",
      kind: "check",
      table: next.table,
      message: `The archive has a column ${inTheWay.name} that coldtier did not add, and the migration needs that name.`,
      hint: `Give it another name, and run \`${command(project, "deploy-views", next.table)}\`:\n  ${await render(project, rename)};`,
    });
  }
  return { ...reshape, ...inSequence(reshape.renames.filter(({ from }) => find(columns, from))) };
}

const render = async (project: Project, statement: Sql) => statement.render((await project.lakehouse()).dialect);

async function columnLost(project: Project, state: ArchiveState, { name, type }: Definition["columns"][number]) {
  const { table } = state.definition;
  const archive = archiveOf(project, state.definition);
  const add = await render(project, sql`ALTER TABLE ${qualified(archive)} ADD COLUMN ${id(name)} ${typeName(type)}`);
  return new ColdtierError({
    code: "ARCHIVE_CHANGED",
    kind: "check",
    table,
    message: `${displayName(archive)} has lost its column ${name}, and with it values that no history may hold.`,
    hint: `${await undoAdvice(project, state)}If they cannot be had back, go on without them:\n${add};\nThen run \`${command(project, "deploy-views", table)}\`.`,
  });
}

/** Gives the archive the definition's columns, from wherever a kill left it. The `unwidened` ones keep their types. */
export async function alterArchive(
  project: Project,
  migrating: ArchiveState,
  unwidened: readonly string[] = [],
): Promise<ArchiveState> {
  let state = migrating;
  const { definition } = state;
  const reshape = reshapeIn(state);
  const lakehouse = await project.lakehouse();
  const archive = archiveOf(project, definition);
  const columns = await lakehouse.columns(archive);
  const write = (statement: Sql) => alterUnder(project, state, statement);
  let altered = false;
  const alter = (clause: Sql) => {
    altered = true;
    return write(sql`ALTER TABLE ${qualified(archive)} ${clause}`);
  };
  const alterOnDelta = (clause: Sql) =>
    write(perEngine({ databricks: sql`ALTER TABLE ${qualified(archive)} ${clause}`, duckdb: nothing }));
  const rename = async (renames: Reshape["renames"]) => {
    for (const { from, to } of renames) {
      const column = find(columns, to) ? undefined : find(columns, from);
      if (!column) continue;
      await alter(sql`RENAME COLUMN ${id(column.name)} TO ${id(to)}`);
      column.name = to;
    }
  };

  // An upgrade rewrites no sealed row, so a sealed import may lack its generation.
  const isUndated = sql`${OWN.run} = 0 AND ${OWN.generation} IS NULL`;
  if (
    state.lowestCursor === BEGINNING &&
    definition.generation > 1 &&
    (await anyRow(project, qualified(archive), isUndated))
  )
    await write(
      sql`UPDATE ${qualified(archive)} SET ${OWN.generation} = ${literal(definition.generation - 1)}, ${OWN.held} = TRUE WHERE ${isUndated}`,
    );
  await rename(reshape.renames);
  if (reshape.closing?.length) {
    state = await record(project, {
      ...state,
      reshape: JSON.stringify({ ...reshape, renames: reshape.closing, closing: [] }),
    });
    await rename(reshape.closing);
  }

  for (const column of definition.columns) {
    const { name, type, since } = column;
    const found = find(columns, name);
    if (found && (found.type === type || unwidened.includes(name))) continue;
    const isNew = since === definition.generation || reshape.fills.some(({ to }) => to === name);
    if (!found && !isNew) throw await columnLost(project, state, column);
    // Delta turns this on by itself only for a new table.
    if (type === "TIMESTAMP_NTZ")
      await alterOnDelta(sql`SET TBLPROPERTIES ('delta.feature.timestampNtz' = 'supported')`);
    if (found) {
      await alter(sql`ALTER COLUMN ${id(found.name)} TYPE ${typeName(type)}`).catch((error) => {
        throw notWidened(project, definition, name, error);
      });
    } else {
      await alter(sql`ADD COLUMN ${id(name)} ${typeName(type)}`);
      columns.push({ name, type });
    }
  }

  const fill = ({ from, to }: Reshape["fills"][number], ...rows: Sql[]) => sql`
    UPDATE ${qualified(archive)}
    SET ${id(to)} = ${cast(id(from), definition.columns.find(({ name }) => name === to)?.type ?? "STRING")}
    WHERE ${all(sql`${id(to)} IS NULL AND ${id(from)} IS NOT NULL`, ...rows)}
  `;
  // A row that was inserted by hand has no generation.
  const within = (test: Sql, bound: number | undefined) =>
    bound === undefined ? nothing : sql`coalesce(${OWN.generation} ${test} ${literal(bound)}, TRUE)`;
  for (const each of reshape.fills) await write(fill(each, within(sql`>=`, each.since), within(sql`<`, each.until)));

  if (reshape.fills.some(({ since }) => since === definition.generation)) await removeDoubles(project, state);
  const { rejoin } = reshape;
  if (rejoin?.emptied.every((name) => find(columns, name))) {
    await rejoinRows(project, state, rejoin);
    const ofRetired = rejoin.moves.filter(({ from }) => !find(definition.columns, from));
    for (const move of ofRetired) await write(fill(move, sql`${OWN.generation} IS NULL`));
  }

  const clustering = clusteringOf(definition);
  // A new column may have taken the name of the one that the archive is clustered by.
  if (
    clustering &&
    (altered || (await lakehouse.properties(archive)).clusteringColumns !== JSON.stringify([[clustering]]))
  ) {
    const place = columns.findIndex(({ name }) => sameName(name, clustering));
    try {
      if (place >= COLUMNS_WITH_STATISTICS) await alterOnDelta(sql`ALTER COLUMN ${id(clustering)} FIRST`);
      await alterOnDelta(sql`CLUSTER BY (${id(clustering)})`);
    } catch (error) {
      if (!hasCode(error, "LAKEHOUSE_FAILED")) throw error;
      const message = `The archive is not clustered by ${clustering}, which costs only speed. ${error.message}`;
      project.notify({ kind: "warning", table: definition.table, message });
    }
  }
  for (const name of rejoin?.emptied ?? []) if (find(columns, name)) await alter(sql`DROP COLUMN ${id(name)}`);
  return state;
}

function notWidened(project: Project, { table, time }: Definition, name: string, error: unknown): unknown {
  if (!hasCode(error, "LAKEHOUSE_FAILED")) return error;
  const again = `Remove the cause, and run \`${command(project, "deploy-views", table)}\` to finish the migration.`;
  const instead = ` If the column cannot be widened, \`${command(project, "deploy-views", table, "--respelled", name)}\` keeps its old values in a column of their own.`;
  const message = `Cannot widen the archive's column ${name}. ${error.message}`;
  return new ColdtierError({
    code: error.code,
    table,
    message,
    hint: name === time ? again : again + instead,
    cause: error,
  });
}

/** A retired column that someone has dropped holds nothing to carry along. */
export async function rejoinSubject(project: Project, definition: Definition) {
  const columns = await archiveColumns(project, definition);
  const retired = definition.retired.filter(({ name }) => find(columns, name));
  return subjectOf(project.config.lakehouse, { ...definition, retired });
}

async function rejoinRows(project: Project, state: ArchiveState, rejoin: Rejoin): Promise<void> {
  const [definition, run] = [state.definition, lastWholeRun(state)];
  const lakehouse = await project.lakehouse();
  const subject = await rejoinSubject(project, definition);
  if ((await lakehouse.query(rejoinedQuery(subject, run), project)).length > 0) return;
  const alter = rejoinStatement(subject, rejoin, await readFirstRuns(project, definition), run);
  await alterUnder(project, state, alter);
}
