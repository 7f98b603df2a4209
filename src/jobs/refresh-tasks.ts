import type { Definition } from "../archive/definition.ts";
import { type RefreshScripts, refreshScripts } from "../archive/script.ts";
import { HANDOVER } from "../archive/statements/plan.ts";
import { type Config, settingsOf } from "../config/config.ts";
import type { JobSettings, Task } from "../databricks/jobs.ts";
import type { Dialect } from "../sql/dialect.ts";
import { GENERATED } from "./generated.ts";
import { surveyKey, WATCH_TASK } from "./identity.ts";

/** Databricks allows 1,000 tasks. Each table has two, and one may watch the maintenance job. */
export const TABLES_IN_A_JOB = 499;

export function sqlFiles(config: Config, definition: Definition, dialect?: Dialect): RefreshScripts {
  const guard = settingsOf(config, definition);
  const { survey, apply } = refreshScripts(config.lakehouse, definition, guard, dialect, config.target);
  return { survey: `-- ${GENERATED}\n${survey}`, apply: `-- ${GENERATED}\n${apply}` };
}

/** The survey's file lies beside the table's own. */
export const surveyPath = (path: string) => path.replace(/(\.sql)?$/, ".survey.sql");

/** A table's two tasks, from its own, which so far has only its file. */
export function withSurvey(table: string, own: Task): [survey: Task, own: Task] {
  const { warehouse_id = "", file = { path: "" } } = own.sql_task ?? {};
  const task_key = surveyKey(table);
  const parameters = { [HANDOVER]: `{{tasks.${task_key}.output.first_row.${HANDOVER}}}` };
  return [
    { ...own, task_key, sql_task: { warehouse_id, file: { ...file, path: surveyPath(file.path) } } },
    { ...own, depends_on: [{ task_key }], sql_task: { warehouse_id, file, parameters } },
  ];
}

/** The key of the survey that a task takes. */
export function surveyOf({ tasks = [] }: JobSettings, key: string): string | undefined {
  const reference = tasks.find(({ task_key }) => task_key === key)?.sql_task?.parameters?.[HANDOVER];
  return /^\{\{tasks\.(\w+)\./.exec(reference ?? "")?.[1];
}

/** The keys of all tasks but the surveys. */
export function ownTasks(settings: JobSettings): string[] {
  const keys = settings.tasks?.map(({ task_key }) => task_key) ?? [];
  const surveys = new Set(keys.map((key) => surveyOf(settings, key)));
  return keys.filter((key) => !surveys.has(key));
}

/** The keys of a refresh job's tables. */
export const tableTasks = (settings: JobSettings) => ownTasks(settings).filter((key) => key !== WATCH_TASK);

/** What a run must be given to refresh these tables. */
export const withSurveys = (settings: JobSettings, keys: readonly string[]) =>
  keys.flatMap((key) => [surveyOf(settings, key) ?? [], key].flat());
