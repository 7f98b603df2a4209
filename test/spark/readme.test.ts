import { readFileSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { http } from "msw";
import { expect, onTestFinished, test, vi } from "vitest";
import { maintain, withProject } from "../../src/index.ts";
import * as endpoint from "../../src/lakebase/endpoint.ts";
import * as warehouse from "../../src/lakehouse/warehouse.ts";
import { displayName } from "../../src/sql/fragment.ts";
import { folderWith } from "../support/folder.ts";
import { asPrinted, type Columns, METRICS, rowsOf, type Values } from "../support/history.ts";
import { runInProcess } from "../support/in-process.ts";
import { runSqlFile } from "../support/job.ts";
import { jobWithKey, openMock } from "../support/jobs.ts";
import { setting } from "../support/lake.ts";
import { json } from "../support/workspace/http.ts";
import { ENDPOINT, USER, WAREHOUSE_ID } from "../support/workspace/mock.ts";
import { openWorld, refreshRollup, type World } from "../support/world.ts";

const [README, EXAMPLE] = ["README.md", "coldtier.yml"].map((path) => readFileSync(path, "utf8"));
const [, BLOCK] = /## On your workspace.*?```sh\n(.*?)```/s.exec(README) ?? [];
const LOOP = BLOCK.trim()
  .split("\n")
  .map((line) => line.replace(/^coldtier | *#.*/g, ""))
  .filter(Boolean);

const ROLLUP = "rollup_metrics_hourly";
const HOURLY: Columns = { bucket: "TIMESTAMP", device: "STRING", readings: "BIGINT" };

/** The workspace is the mock. Its warehouse is Spark, and its endpoint is Postgres. */
async function openWorkspace(world: World) {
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
  mock.tokens.add(setting("DATABRICKS_TOKEN"));
  vi.stubEnv("DATABRICKS_HOST", mock.host);
  onTestFinished(() => process.chdir(home));
  return mock;
}

async function coldtier(line: string, status = 0) {
  const result = await runInProcess(line.split(" "));
  expect(result.status, `${line}\n${result.stdout}${result.stderr}`).toBe(status);
  return result.stdout + result.stderr;
}

test("the README's loop runs twice over, for both tables of the example configuration", async () => {
  const world = await openWorld();
  const { lake } = world;
  const columns = "time timestamptz NOT NULL, device text, cpu float8";
  await world.createTable({ columns, from: "2026-03-01", to: "2026-03-03", sync: false });
  await world.run(`
    INSERT INTO metrics VALUES
      ('2026-03-01 10:00Z', 'd1', 1.5), ('2026-03-01 10:00Z', 'd1', 1.5),
      ('2026-03-02 10:00Z', 'd2', NULL), ('2026-03-03 10:00Z', 'd1', 3.5);
    SELECT lakets.create_rollup('metrics_hourly', $$
      SELECT date_trunc('hour', time) AS bucket, device, count(*) AS readings FROM metrics GROUP BY 1, 2
    $$, '1 hour', 'metrics');
    SELECT lakets.enable_rollup_invalidation('metrics_hourly')`);
  const mock = await openWorkspace(world);

  async function expectArchives(metrics: Values[], hourly: Values[]) {
    expect(await rowsOf(lake, "metrics_archive")).toEqual(await asPrinted(lake, metrics, METRICS));
    expect(await rowsOf(lake, `${ROLLUP}_archive`, HOURLY)).toEqual(await asPrinted(lake, hourly, HOURLY));
  }
  /** Runs the lines after `init`. Retention drops the chunks up to `coldUntil` before the re-heat. */
  async function loop(coldUntil: string) {
    const output: Record<string, string> = {};
    let delivery: Promise<unknown> | undefined;
    for (const line of LOOP.slice(1)) {
      if (line.startsWith("reheat")) expect(await world.dropChunks(coldUntil)).toBe(1);
      output[line.split(" ")[0]] = await coldtier(line);
      if (line.startsWith("sync")) delivery = setTimeout(3000).then(() => world.feed.flush());
    }
    await delivery;
    return output;
  }

  expect(LOOP.map((line) => line.split(" ")[0]).join()).toBe(
    "init,sync,deploy-views,deploy-jobs,maintain,verify,reheat",
  );
  expect(await coldtier(LOOP[0])).toContain("Wrote");
  const example = EXAMPLE.replace("main.cdf", displayName(lake.config.historySchema))
    .replace("main.cold", displayName(lake.config.outputSchema))
    .replace(/(?<=warehouse_id: ).*/, WAREHOUSE_ID)
    .replace(/(?<=endpoint: ).*/, ENDPOINT);
  writeFileSync("coldtier.yml", example);

  await loop("2026-03-02Z");
  const twin = ["2026-03-01 10:00:00Z", "d1", "1.5"];
  const metrics = [twin, twin, ["2026-03-02 10:00:00Z", "d2", null]];
  const hourly = [twin.with(2, "2"), ["2026-03-02 10:00:00Z", "d2", "1"]];
  const last = (value: string, time = "10:00") => [`2026-03-03 ${time}:00Z`, "d1", value];
  await expectArchives([...metrics, last("3.5")], [...hourly, last("1")]);
  const cold = ['("2026-03-01 10:00:00+00",d1,1.5)', '("2026-03-01 10:00:00+00",d1,1.5)'];
  expect(await world.rows("metrics WHERE time < '2026-03-02Z'")).toEqual(cold);
  const [jobs, lock] = [[...mock.jobs.keys()], readFileSync("coldtier.lock.json", "utf8")];
  expect(jobs).toHaveLength(5);

  await world.run(`
    UPDATE metrics SET cpu = 4.5 WHERE time >= '2026-03-03Z';
    INSERT INTO metrics VALUES ('2026-03-03 10:30Z', 'd1', 5.5);
    ${refreshRollup("metrics_hourly")}`);
  await world.feed.flush();
  await coldtier("refresh --remote");

  expect(await coldtier(LOOP[0], 2)).toContain("exists already");
  const again = await loop("2026-03-03Z");
  expect(again["deploy-views"]).toMatch(/metrics +unchanged +0 .*\nrollup_metrics_hourly +unchanged +0 /);
  expect(again["deploy-jobs"]).toContain("Nothing to change");
  expect(["coldtier.yml", "coldtier.lock.json"].map((path) => readFileSync(path, "utf8"))).toEqual([example, lock]);
  expect([...mock.jobs.keys()]).toEqual(jobs);
  await expectArchives([...metrics, last("4.5"), last("5.5", "10:30")], [...hourly, last("2")]);
  expect(await world.rows("metrics")).toEqual([
    ...cold,
    '("2026-03-02 10:00:00+00",d2,)',
    '("2026-03-03 10:00:00+00",d1,4.5)',
    '("2026-03-03 10:30:00+00",d1,5.5)',
  ]);
});

test("with `lakehouse` and `lakebase` alone it loses no row, though retention is forced after each step", async () => {
  const world = await openWorld();
  const { historySchema, outputSchema } = world.lake.config;
  await world.createTable({ from: "2026-03-01", to: "2026-03-06", sync: false });
  await world.run(`
    INSERT INTO metrics SELECT timestamptz '2026-03-01Z' + hour * interval '1 hour', 'd' || device, 10 * hour + device
    FROM generate_series(0, 143) AS hour, generate_series(1, 2) AS device;
    SELECT lakets.add_retention_policy('metrics', '30 days')`);
  const written = await world.rows("metrics");
  const mock = await openWorkspace(world);
  const schemas = `history_schema: ${displayName(historySchema)}, output_schema: ${displayName(outputSchema)}`;
  writeFileSync(
    "coldtier.yml",
    `lakehouse: { warehouse_id: ${WAREHOUSE_ID}, ${schemas} }\nlakebase: { endpoint: ${ENDPOINT} }\n`,
  );

  const left = [];
  for (const line of LOOP.slice(1)) {
    if (line.startsWith("deploy-views")) await world.feed.flush();
    await coldtier(line);
    await world.run("SELECT lakets.execute_retention('metrics', 'public', true)");
    left.push(await world.count("metrics"));
  }
  // Only the pass lets the chunks go, and the re-heat brings them back.
  expect(left).toEqual([288, 288, 288, 0, 0, 288]);
  expect([written.length, await world.rows("metrics")]).toEqual([288, written]);
  expect(jobWithKey(mock, "maintain")?.settings.email_notifications).toEqual({ on_failure: [USER] });
});
