import { readFileSync } from "node:fs";
import { dirname, join } from "node:path/posix";
import { onTestFinished } from "vitest";
import { parse } from "yaml";
import type { Definition } from "../../src/archive/definition.ts";
import { writeLock } from "../../src/archive/lock.ts";
import type { Config } from "../../src/config/config.ts";
import { loadConfig } from "../../src/config/load.ts";
import { generate } from "../../src/jobs/generate.ts";
import type { Lakebase } from "../../src/lakebase/lakebase.ts";
import { folderWith } from "./folder.ts";
import { projectOn, type TestProject } from "./lake.ts";
import { type MockWorkspace, startWorkspace, WAREHOUSE_ID } from "./workspace/mock.ts";

export const LAKEHOUSE = `lakehouse: { warehouse_id: ${WAREHOUSE_ID}, history_schema: main.cdf, output_schema: main.cold }\n`;

export function definitionOf(table: string, column = "cpu"): Definition {
  const columns = [
    { name: "time", type: "TIMESTAMP", since: 1 },
    { name: column, type: "DOUBLE", since: 1 },
  ];
  const history = { history: `lb__shadow_${table}_history`, system: "current", timestampType: "TIMESTAMP_NTZ" };
  return { table, kind: "chronotable", ...history, generation: 1, columns, retired: [], time: "time" };
}

/** A folder with this configuration, and a lock file that has these tables for each of `targets`. */
export function lockedFolder(text: string, tables = ["metrics", "orders"], targets = [undefined]) {
  const folder = folderWith({ "coldtier.yml": text });
  const path = `${folder}/coldtier.yml`;
  for (const target of targets)
    writeLock(
      { path, target },
      tables.map((table) => definitionOf(table)),
    );
  return { folder, path };
}

/** A mock workspace for the running test. */
export async function openMock() {
  const mock = await startWorkspace();
  onTestFinished(mock.close);
  return mock;
}

/** The project, with the mock as its workspace. */
export function inWorkspace(project: TestProject, mock: MockWorkspace, config: Partial<Config> = {}): TestProject {
  return {
    ...project,
    config: { ...project.config, ...config },
    workspace: async () => mock.open({ signal: project.signal }),
  };
}

/** A project that has a lock file and a workspace, and no lakehouse. */
export function lockedProject(
  mock: MockWorkspace,
  text = "",
  options: { tables?: string[]; target?: string; lakebase?: Lakebase; signal?: AbortSignal } = {},
) {
  const { path } = lockedFolder(text.includes("output_schema") ? text : LAKEHOUSE + text, options.tables, [
    options.target,
  ]);
  const config = loadConfig(path, options.target);
  return inWorkspace(
    projectOn({ config: config.lakehouse }, { ...options, tables: {}, config: { defaults: undefined, ...config } }),
    mock,
  );
}

const BUNDLE_FILES = "/Workspace/bundle/files";

/** Generates the project's bundle, and puts its files and jobs into the workspace as `databricks bundle deploy` would. */
export function withBundle(mock: MockWorkspace, project: Pick<TestProject, "config">) {
  const { folder, files } = generate({ config: project.config.path, target: project.config.target });
  for (const { path } of files) {
    const text = readFileSync(`${folder}/${path}`, "utf8");
    const uploaded = `${BUNDLE_FILES}/${path}`;
    mock.files.set(uploaded, text);
    mock.folders.push(dirname(uploaded));
    if (!path.endsWith(".job.yml")) continue;
    const content = parse(text.replaceAll("${workspace.file_path}", BUNDLE_FILES), (key, value) =>
      key === "path" || key === "python_file" ? join(dirname(uploaded), value) : value,
    );
    const [job] = Object.values((content.targets?.[project.config.target] ?? content).resources.jobs);
    const settings = { ...job, permissions: undefined, deployment: { kind: "BUNDLE" } };
    const earlier = [...mock.jobs.values()].find((each) => each.settings.deployment && each.settings.name === job.name);
    if (earlier) earlier.settings = settings;
    else mock.addJob(settings);
  }
  return project;
}

export function jobWithKey(mock: MockWorkspace, key: string) {
  return [...mock.jobs.values()].find((job) => job.settings.tags?.coldtier_job === key);
}

/** Every setting that reaches a job. */
export const ALL_SETTINGS = `
lakebase: { endpoint: projects/p/branches/b/endpoints/e }
schedule: { cron: "0 30 2 * * ?", timezone: Europe/Berlin }
run_as: 00000000-0000-4000-8000-000000000001
tables:
  orders: { schedule: { every: 5m, paused: true } }
jobs:
  name: iot
  folder: /Workspace/Platform/
  timeout: 90m
  retries: 1
  notify: [oncall@example.com, 00000000-0000-4000-8000-000000000002]
  tags: { cost_center: 0042 }
  permissions: { view: [users, ann@example.com], run: ann@example.com, manage: deployer@example.com }
  evict: { every: 1d }
`;
