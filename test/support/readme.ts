import { readFileSync } from "node:fs";
import { http } from "msw";
import { expect, onTestFinished, vi } from "vitest";
import { maintain, withProject } from "../../src/index.ts";
import * as endpoint from "../../src/lakebase/endpoint.ts";
import * as warehouse from "../../src/lakehouse/warehouse.ts";
import { folderWith } from "./folder.ts";
import { runInProcess } from "./in-process.ts";
import { runSqlFile } from "./job.ts";
import { openMock } from "./jobs.ts";
import { json } from "./workspace/http.ts";
import { ENDPOINT } from "./workspace/mock.ts";
import type { World } from "./world.ts";

const README = readFileSync("README.md", "utf8");
const [, BLOCK] = /## On your workspace.*?```sh\n(.*?)```/s.exec(README) ?? [];
/** The commands under "On your workspace" in the README. */
export const LOOP = BLOCK.trim()
  .split("\n")
  .map((line) => line.replace(/^coldtier | *#.*/g, ""))
  .filter(Boolean);

/** The workspace is the mock. Its warehouse and its endpoint are the world's. */
export async function openWorkspace(world: World) {
  const mock = await openMock();
  const branch = "projects/p/branches/b";
  const lists = {
    projects: { projects: [{ name: "projects/p" }] },
    "projects/p/branches": { branches: [{ name: branch, status: { default: true } }] },
    [`${branch}/endpoints`]: { endpoints: [{ name: ENDPOINT, status: { endpoint_type: "ENDPOINT_TYPE_READ_WRITE" } }] },
    [`${branch}/databases`]: {
      databases: [{ name: `${branch}/databases/d`, status: { postgres_database: "databricks_postgres" } }],
    },
    [`${branch}/databases/d/cdf-configs`]: {
      cdf_configs: [{ postgres_schema: "lakets_cdf", ...world.lake.config.historySchema }],
    },
  };
  for (const [path, body] of Object.entries(lists)) mock.use(http.get(`*/api/2.0/postgres/${path}`, () => json(body)));
  mock.runTask = async ({ sql_task }) => {
    // The launcher has tests of its own, and could not reach the engines that this process has opened.
    if (!sql_task)
      return void expect((await withProject({}, maintain)).tables.flatMap(({ problems }) => problems)).toEqual([]);
    return runSqlFile(world.lakehouse, mock.files.get(sql_task.file.path), sql_task.parameters);
  };

  const home = process.cwd();
  process.chdir(folderWith());
  vi.spyOn(warehouse, "openWarehouse").mockResolvedValue({ ...world.lakehouse, close: async () => {} });
  vi.spyOn(endpoint, "openEndpoint").mockResolvedValue({ ...world.lakebase, close: async () => {} });
  vi.stubEnv("DATABRICKS_TOKEN", mock.token);
  vi.stubEnv("DATABRICKS_HOST", mock.host);
  onTestFinished(() => process.chdir(home));
  return mock;
}

/** Runs a command in the working folder, and returns its output. It must exit with `status`. */
export async function coldtier(line: string, status = 0) {
  const result = await runInProcess(line.split(" "));
  expect(result.status, `${line}\n${result.stdout}${result.stderr}`).toBe(status);
  return result.stdout + result.stderr;
}
