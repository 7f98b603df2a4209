import { refreshScript } from "../../src/archive/script.ts";
import { lastRun, readState } from "../../src/archive/state.ts";
import { stopIn } from "../../src/archive/stops.ts";
import type { Project } from "../../src/project.ts";

/** A table's refresh job as it would be generated now. It runs the statements from `from` up to `to`. */
export async function jobOf({ project }: { project: Project }, guard = {}, table = "metrics") {
  const lakehouse = await project.lakehouse();
  const { definition } = await readState(project, table);
  const script = refreshScript(project.config.lakehouse, definition, guard, lakehouse.dialect, project.config.target);
  const texts = script.split(";").slice(0, -1);
  const run = async (from = 0, to = texts.length) => {
    for (const text of texts.slice(from, to)) await lakehouse.query({ render: () => text } as never);
  };
  return Object.assign(run, { statements: texts.length });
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
