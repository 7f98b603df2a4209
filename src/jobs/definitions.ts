import type { Definition } from "../archive/definition.ts";
import { findColumn, laterNames } from "../archive/names.ts";
import { refreshScript } from "../archive/script.ts";
import { command } from "../command.ts";
import type { Config, Schedule, TableSettings } from "../config/config.ts";
import { settingsOf } from "../config/config.ts";
import { HOURLY } from "../config/schedule.ts";
import { MAX_TABLES } from "../config/schema.ts";
import type { Task } from "../databricks/jobs.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { MOVER_DEPENDENCIES, moverFile } from "../reheat/job-file.ts";
import { count, sameName } from "../text.ts";
import { slug } from "./identity.ts";
import { REHEAT_PARAMETERS } from "./parameters.ts";
import { defineJob, type JobDefinition } from "./settings.ts";

/** How the first line of a generated file ends, in `jobs/reheat.py` too. No other file is overwritten or deleted. */
export const GENERATED = "Written by coldtier: edits are overwritten.";

export function isGenerated(text: string | undefined): boolean {
  return Boolean(text?.split("\n", 1)[0]?.endsWith(GENERATED));
}

const EVERY_SIX_HOURS: Schedule = { ...HOURLY, cron: "0 30 0/6 * * ?" };

/** Where a deployment runs its SQL, and the path by which a task reaches one of its files. */
export interface Placement {
  warehouseId: string;
  pathOf(file: string): string;
}

/** A configuration, and how it was opened. */
export type Opened = Pick<Project, "config" | "opened">;

export interface Deployment {
  jobs: JobDefinition[];
  /** Text by path from the bundle's root. */
  files: Map<string, string>;
  warnings: string[];
}

export function folderOf({ target }: Config, top: "jobs" | "sql"): string {
  return target ? `${top}/${target}` : top;
}

export function sqlFile(config: Config, definition: Definition): string {
  const guard = settingsOf(config, definition);
  return `-- ${GENERATED}\n${refreshScript(config.lakehouse, definition, guard, undefined, config.target)}`;
}

export function withoutExcluded({ exclude }: Config, locked: readonly Definition[]): Definition[] {
  return locked.filter(({ table }) => !exclude.includes(table)).sort((a, b) => (a.table < b.table ? -1 : 1));
}

/** The jobs of one target and the files that they run. Both ways to deploy start from this. */
export function defineDeployment(opened: Opened, locked: readonly Definition[], placement: Placement): Deployment {
  const { config } = opened;
  const definitions = withoutExcluded(config, locked);
  const files = new Map<string, string>();
  const warnings = unlockedSettings(config, definitions).map((table) => lockAdvice(opened, table));
  const place = (file: string, text: string) => {
    files.set(file, text);
    return placement.pathOf(file);
  };

  const shared: Task[] = [];
  const jobs: JobDefinition[] = [];
  for (const definition of definitions) {
    const key = slug(definition.table);
    const path = place(`${folderOf(config, "sql")}/${key}.sql`, sqlFile(config, definition));
    const task: Task = {
      task_key: key,
      sql_task: { warehouse_id: placement.warehouseId, file: { path, source: "WORKSPACE" } },
    };
    const schedule = config.tables.get(definition.table)?.schedule;
    if (schedule) jobs.push(refreshJob(config, `refresh_${key}`, schedule, [task]));
    else shared.push(task);
  }
  if (shared.length > 0) jobs.unshift(refreshJob(config, "refresh", config.schedule ?? HOURLY, shared));

  if (config.lakebase && !("pglite" in config.lakebase)) {
    jobs.push(...moverJobs(config, place(`${folderOf(config, "jobs")}/reheat.py`, moverFile(config, definitions))));
    if ("url" in config.lakebase) {
      warnings.push(
        "No password goes into a job, so the re-heat and evict jobs need `lakebase.endpoint` in place of `url`.",
      );
    }
  } else {
    warnings.push("There are no re-heat and evict jobs, because the configuration has no `lakebase.endpoint`.");
  }
  return { jobs, files, warnings };
}

/** The SQL is built from the lock, so these tables' `key`, `time`, `history` or `renamed` has no effect yet. */
export function unlockedSettings({ tables, exclude }: Config, definitions: readonly Definition[]): string[] {
  return [...tables].flatMap(([table, settings]) => {
    const locked = definitions.find((definition) => definition.table === table);
    return exclude.includes(table) || (locked && isLockedWith(locked, settings)) ? [] : [table];
  });
}

function isLockedWith(locked: Definition, { key = [], time, history, renamed = {} }: TableSettings): boolean {
  const spelt = (name: string) =>
    [name, ...laterNames(renamed, name)].flatMap((each) => findColumn(locked.columns, each) ?? [])[0]?.name;
  const keyNames = new Set(key.map(spelt));
  // A rename is yet to be mended while its old name is a retired column beside the new one.
  const isMissed = ([from, to]: [string, string]) =>
    locked.retired.some(({ was }) => sameName(was, from)) &&
    findColumn(locked.columns, to)?.formerly === undefined &&
    spelt(to) !== undefined;
  return (
    keyNames.size === (locked.key?.length ?? 0) &&
    (locked.key ?? []).every((name) => keyNames.has(name)) &&
    (!time || spelt(time) === locked.time) &&
    (!history || sameName(history, locked.history)) &&
    !Object.entries(renamed).some(isMissed)
  );
}

export const lockAdvice = (opened: Opened, table: string) =>
  `The lock file lacks the present settings of ${table}. Run \`${command(opened, "deploy-views", table)}\`.`;

function refreshJob(config: Config, key: string, schedule: Schedule, tasks: Task[]): JobDefinition {
  if (tasks.length > MAX_TABLES) {
    throw new ColdtierError({
      code: "TOO_MANY_TABLES",
      kind: "usage",
      message: `A job holds at most ${count(MAX_TABLES, "table")}, and the refresh job would have ${count(tasks.length, "table")}.`,
      hint: "Give some tables a `schedule` of their own, or `exclude` them.",
    });
  }
  const description = "Brings the archives up to date with their histories, with one task for each table.";
  return defineJob(config, key, { description, schedule, defaultTimeoutHours: 2, tasks });
}

function moverJobs(config: Config, python_file: string): JobDefinition[] {
  const running = (verb: string, ...flags: string[]) => ({
    environments: [
      { environment_key: "mover", spec: { environment_version: "4", dependencies: [...MOVER_DEPENDENCIES] } },
    ],
    tasks: [
      {
        task_key: verb,
        spark_python_task: { python_file, source: "WORKSPACE", parameters: [verb, ...flags] },
        environment_key: "mover",
        // Or serverless compute would add retries of its own.
        disable_auto_optimization: true,
      } satisfies Task,
    ],
  });
  // In one argument with its flag, a value cannot be taken for another flag.
  const flags = Object.keys(REHEAT_PARAMETERS).map((name) => `--${name}={{job.parameters.${name}}}`);
  return [
    defineJob(config, "reheat", {
      description:
        "Puts a cold range back into its ChronoTable. Run it with different parameters: table; from and to, " +
        "in UTC and half-open (2024-03-01); keep (7d); and, for some rows only, match (device=d1,site=a).",
      defaultTimeoutHours: 12,
      parameters: Object.entries(REHEAT_PARAMETERS).map(([name, value]) => ({ name, default: value })),
      ...running("reheat", ...flags),
    }),
    defineJob(config, "evict", {
      description: "Removes the re-heated ranges whose lease has ended.",
      schedule: config.jobs?.evict ?? EVERY_SIX_HOURS,
      defaultTimeoutHours: 2,
      ...running("evict"),
    }),
  ];
}
