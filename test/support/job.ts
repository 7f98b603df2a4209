import type { Definition } from "../../src/archive/definition.ts";
import { lastRun } from "../../src/archive/log.ts";
import { type RefreshScripts, refreshScripts } from "../../src/archive/script.ts";
import { readState } from "../../src/archive/state.ts";
import { stopIn } from "../../src/archive/stops.ts";
import type { Lakehouse, Row } from "../../src/lakehouse/lakehouse.ts";
import type { Project } from "../../src/project.ts";

type Engine = Pick<Lakehouse, "query" | "dialect">;

const statementsOf = (file: string) => file.split(";").filter((piece) => piece.trim());

/** Under open-source Delta's parser a marker stays unbound, so its value is written in. */
function send(engine: Engine, statement: string, parameters: Record<string, string>) {
  const text = Object.entries(parameters).reduce(
    (bound, [name, value]) => bound.replaceAll(`(:${name})`, () => `(${engine.dialect.string(value)})`),
    statement,
  );
  return engine.query({ render: () => text } as never);
}

/** Runs a SQL file as a task does, cut at every semicolon. Returns the last statement's rows. */
export async function runSqlFile(engine: Engine, file: string, parameters: Record<string, string> = {}) {
  let rows: Row[] = [];
  for (const statement of statementsOf(file)) rows = await send(engine, statement, parameters);
  return rows;
}

/** One run of a table's two tasks, as a function for each statement. */
export function jobSteps(engine: Engine, { survey, apply }: RefreshScripts) {
  const parameters = { survey: "" };
  const surveys = async () => {
    parameters.survey = String((await runSqlFile(engine, survey))[0].survey);
  };
  return [surveys, ...statementsOf(apply).map((statement) => () => send(engine, statement, parameters))];
}

export async function scriptsOf(project: Project, definition: Definition, guard = {}) {
  const { dialect } = await project.lakehouse();
  return refreshScripts(project.config.lakehouse, definition, guard, dialect, project.config.target);
}

/**
 * A table's refresh job as it would be generated now. It runs the statements from `from` up to `to`, of which the survey
 * is the first. From any later one, it goes on with the last survey that it made.
 */
export async function jobOf({ project }: { project: Project }, guard = {}, table = "metrics") {
  const { definition } = await readState(project, table);
  const steps = jobSteps(
    await project.lakehouse(),
    await scriptsOf(project, definition, { retentionSeconds: definition.policySeconds, ...guard }),
  );
  const run = async (from = 0, to = steps.length) => {
    for (const step of steps.slice(from, to)) await step();
  };
  return Object.assign(run, { statements: steps.length });
}

/** Runs that job with the configured guard, and says how it went as `refresh` would. */
export async function refreshByJob(project: Project, table = "metrics") {
  const job = await jobOf({ project }, project.config.tables.get(table), table);
  try {
    await job();
  } catch (error) {
    const problem = stopIn(project, table, error.message);
    if (!problem) throw error;
    return { table, outcome: "stopped", problem };
  }
  const { outcome, eventsRead, rowsAdded, rowsRemoved } = (await lastRun(project, table)) ?? {};
  return { table, outcome, eventsRead, rowsAdded, rowsRemoved };
}
