import type { Definition } from "../archive/definition.ts";
import { findColumn, laterNames } from "../archive/names.ts";
import { command } from "../command.ts";
import type { Config, Schedule, TableSettings } from "../config/config.ts";
import { HOURLY } from "../config/schedule.ts";
import type { Task } from "../databricks/jobs.ts";
import type { Project } from "../project.ts";
import { MOVER_DEPENDENCIES, moverFile } from "../reheat/job-file.ts";
import { sameName } from "../text.ts";
import { GENERATED } from "./generated.ts";
import { slug, WATCH_TASK } from "./identity.ts";
import {
  BUNDLED,
  bundledFile,
  isUnattended,
  LAUNCHER,
  launcherFile,
  maintenanceJob,
  unscheduledWarning,
  watchStatement,
} from "./maintenance.ts";
import { REHEAT_PARAMETERS } from "./parameters.ts";
import { sqlFiles, surveyPath, TABLES_IN_A_JOB, withSurvey } from "./refresh-tasks.ts";
import { defineJob, type JobDefinition, notificationsOf, pythonTask } from "./settings.ts";
import { TABLES_IN_A_TRIGGER, watchedName } from "./trigger.ts";

const EVERY_SIX_HOURS: Schedule = { ...HOURLY, cron: "0 30 0/6 * * ?" };

/** Where a deployment runs its SQL, and the path by which a task reaches one of its files. */
export interface Placement {
  warehouseId: string;
  /** Who hears of a failure, unless `jobs.notify` says. */
  deployer: string;
  pathOf(file: string): string;
  /** The same for a task's argument, where a bundle translates no path. */
  fullPathOf(file: string): string;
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

function withoutExcluded({ exclude }: Config, locked: readonly Definition[]): Definition[] {
  return locked.filter(({ table }) => !exclude.includes(table)).sort((a, b) => (a.table < b.table ? -1 : 1));
}

/** The jobs of one target and the files that they run. Both ways to deploy start from this. */
export function defineDeployment(opened: Opened, locked: readonly Definition[], placement: Placement): Deployment {
  const { jobs: given } = opened.config;
  const config = { ...opened.config, jobs: { ...given, notify: given?.notify ?? [placement.deployer] } };
  const definitions = withoutExcluded(config, locked);
  const files = new Map<string, string>();
  const warnings = unlockedSettings(config, definitions).map((table) => lockAdvice(opened, table));
  const place = (file: string, text: string) => {
    files.set(file, text);
    return placement.pathOf(file);
  };

  const fileOf = (key: string) => `${folderOf(config, "sql")}/${key}.sql`;
  const sqlTask = (task_key: string, text: string): Task => {
    const path = place(fileOf(task_key), text);
    return { task_key, sql_task: { warehouse_id: placement.warehouseId, file: { path, source: "WORKSPACE" } } };
  };

  const groups = refreshGroups(config, definitions);
  const watching = isUnattended(config) && config.jobs.notify.length > 0 ? steadiest(groups) : undefined;
  const jobs = groups.map((group) => {
    const tasks = group.tables.flatMap((definition) => {
      const [key, { survey, apply }] = [slug(definition.table), sqlFiles(config, definition)];
      files.set(surveyPath(fileOf(key)), survey);
      return withSurvey(definition.table, sqlTask(key, apply));
    });
    if (group === watching) {
      const task = sqlTask(WATCH_TASK, `-- ${GENERATED}\n${watchStatement(config, group.tables)}`);
      tasks.push({ ...task, ...notificationsOf(config), notification_settings: { alert_on_last_attempt: true } });
    }
    return refreshJob(config, group, tasks);
  });

  if (config.maintain) {
    const folder = folderOf(config, "jobs");
    place(`${folder}/${BUNDLED}`, bundledFile());
    const launcher = place(`${folder}/${LAUNCHER}`, launcherFile(opened.config));
    const paths = { launcher, bundled: placement.fullPathOf(`${folder}/${BUNDLED}`) };
    jobs.push(maintenanceJob(config, config.maintain, { ...paths, warehouseId: placement.warehouseId }));
  } else if (!config.maintainsItself && definitions.some(({ kind }) => kind === "chronotable")) {
    warnings.push(unscheduledWarning(opened));
  }

  if (config.lakebase && !("pglite" in config.lakebase)) {
    jobs.push(...moverJobs(config, place(`${folderOf(config, "jobs")}/reheat.py`, moverFile(config, definitions))));
    if ("url" in config.lakebase) {
      warnings.push(
        `No password goes into a job, so the ${config.maintain ? "maintenance, " : ""}re-heat and evict jobs need \`lakebase.endpoint\` in place of \`url\`.`,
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

/** The tables of one refresh job. */
interface Group {
  key: string;
  schedule: Schedule;
  tables: Definition[];
}

function refreshGroups(config: Config, definitions: readonly Definition[]): Group[] {
  const own = definitions.flatMap((definition) => {
    const schedule = config.tables.get(definition.table)?.schedule;
    return schedule ? [{ key: `refresh_${slug(definition.table)}`, schedule, tables: [definition] }] : [];
  });
  const rest = definitions.filter(({ table }) => !config.tables.get(table)?.schedule);
  const { schedule = HOURLY } = config;
  const size = schedule.onUpdate ? TABLES_IN_A_TRIGGER : TABLES_IN_A_JOB;
  const shared = Array.from({ length: Math.ceil(rest.length / size) }, (_, index) => ({
    key: index === 0 ? "refresh" : `refresh-${index + 1}`,
    schedule,
    tables: rest.slice(index * size, (index + 1) * size),
  }));
  return [...shared, ...own];
}

function steadiest(groups: readonly Group[]): Group | undefined {
  const running = groups.filter(({ schedule }) => !schedule.paused);
  return running.find(({ schedule }) => !schedule.onUpdate) ?? running[0];
}

function refreshJob(config: Config, { key, schedule, tables }: Group, tasks: Task[]): JobDefinition {
  const description = "Brings the archives up to date with their histories, with a survey and a task for each table.";
  const watched = tables.map((definition) => watchedName(config, definition));
  // It fails from a change of history until the next pass, and only that pass knows whether a person is needed.
  const isSilent = isUnattended(config);
  return defineJob(config, key, { description, schedule, watched, isSilent, defaultTimeoutHours: 2, tasks });
}

function moverJobs(config: Config, file: string): JobDefinition[] {
  const running = (verb: string, parameters?: Record<string, string>) =>
    pythonTask({ key: verb, file, environment: "mover", dependencies: MOVER_DEPENDENCIES, words: [verb], parameters });
  return [
    defineJob(config, "reheat", {
      description:
        "Puts a cold range back into its ChronoTable. Run it with different parameters: table; from and to, " +
        "in UTC and half-open (2024-03-01); keep (7d); and, for some rows only, match (device=d1,site=a).",
      defaultTimeoutHours: 12,
      ...running("reheat", REHEAT_PARAMETERS),
    }),
    defineJob(config, "evict", {
      description: "Removes the re-heated ranges whose lease has ended.",
      schedule: config.jobs?.evict ?? EVERY_SIX_HOURS,
      defaultTimeoutHours: 2,
      ...running("evict"),
    }),
  ];
}
