import { exec } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { displayName } from "../../src/sql/fragment.ts";
import { install, pack } from "../package/install.ts";
import { folderWith } from "../support/folder.ts";
import { runSqlFile } from "../support/job.ts";
import { openMock } from "../support/jobs.ts";
import { openCompute } from "../support/launcher.ts";
import { openTended } from "../support/tended.ts";
import { walkTheManual } from "../support/walk.ts";
import { startWorkspaceFront } from "../support/workspace/front.ts";

/** As Lakebase CDF's. */
const FEED_INTERVAL_MS = 15_000;

test("the manual runs as a script from the tarball, without the optional dependencies", {
  timeout: 3_600_000,
}, async () => {
  const folder = join(folderWith(), "project");
  install(folder, pack(folderWith()).tarball, "--omit=optional");
  expect(
    ["@duckdb/node-api", "@electric-sql/pglite"].filter((name) => existsSync(join(folder, "node_modules", name))),
  ).toEqual([]);

  const [world, mock] = [await openTended({ lake: "real", table: { sync: false } }), await openMock()];
  const { host, certFile } = await startWorkspaceFront(mock, () => {});
  const url = new URL(world.url);
  const trust = {
    NODE_EXTRA_CA_CERTS: certFile,
    REQUESTS_CA_BUNDLE: certFile,
    PGPASSWORD: decodeURIComponent(url.password),
  };
  url.password = "";
  const compute = openCompute(mock, { host, env: trust });
  mock.runTask = async (task) =>
    task.sql_task
      ? runSqlFile(world.lakehouse, String(mock.files.get(task.sql_task.file.path)), task.sql_task.parameters)
      : compute.run(task);

  const { historySchema, outputSchema } = world.lake.config;
  const whereToLook = `--url ${url} --history-schema ${displayName(historySchema)} --output-schema ${displayName(outputSchema)}`;
  const PATH = `${join(folder, "node_modules/.bin")}:${process.env.PATH}`;
  const env = { PATH, HOME: folder, DATABRICKS_HOST: host, DATABRICKS_TOKEN: mock.token, ...trust };
  const run = (line: string) =>
    new Promise<{ code: unknown; output: string }>((resolve) => {
      exec(line.replace(/^coldtier init$/, `$& ${whereToLook}`), { cwd: folder, env }, (error, stdout, stderr) => {
        process.stdout.write(`$ ${line}\n${stdout}${stderr}`);
        resolve({ code: error?.code ?? 0, output: stdout + stderr });
      });
    });

  const ended = new AbortController();
  let feeding: Promise<void> | undefined;
  async function feed() {
    while (await setTimeout(FEED_INTERVAL_MS, true, { signal: ended.signal }).catch(() => false))
      await world.feed.flush();
  }
  onTestFinished(() => {
    ended.abort();
    return feeding;
  });
  await walkTheManual({ world, run, configFile: join(folder, "coldtier.yml"), startFeed: () => (feeding = feed()) });
});
