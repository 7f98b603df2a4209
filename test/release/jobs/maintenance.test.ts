import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { HOURLY } from "../../../src/config/schedule.ts";
import { deployJobs, runMaintenanceJob } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { runSqlFile } from "../../support/job.ts";
import { jobWithKey, openMock } from "../../support/jobs.ts";
import { openCompute } from "../../support/launcher.ts";
import { days, openTended } from "../../support/tended.ts";
import { startWorkspaceFront } from "../../support/workspace/front.ts";

const REQUESTS_A_TOKEN = 60;

test("the uploaded launcher and bundled file follow a new column, seal, and page for the guard, while tokens expire", async () => {
  const [world, mock] = [await openTended({ lake: "real", settings: { maxRemoved: 5 } }), await openMock()];
  const { project, feed } = world;
  const url = new URL(world.url);
  Object.assign(project.config, {
    lakebase: { url: url.href },
    maintain: HOURLY,
    jobs: { notify: ["oncall@example.com"], retries: 0 },
  });
  project.workspace = async () => mock.open();
  await world.deploy();
  await world.pass();
  await deployJobs(project);

  // A token gives way to the next after so many requests, and is refused once that one has given way too.
  let requests = 0;
  const used = new Set<string>();
  const { host, certFile } = await startWorkspaceFront(mock, (token) => {
    used.add(token);
    if (++requests % REQUESTS_A_TOKEN > 0) return;
    mock.tokens.delete(String(compute.tokens.at(-2)));
    compute.renew();
  });
  const password = decodeURIComponent(url.password);
  const compute = openCompute(mock, {
    host,
    env: { NODE_EXTRA_CA_CERTS: certFile, REQUESTS_CA_BUNDLE: certFile, PGPASSWORD: password },
  });
  mock.runTask = async (task) => {
    if (task.spark_python_task) return compute.run(task);
    return runSqlFile(world.lakehouse, String(mock.files.get(task.sql_task.file.path)), task.sql_task.parameters);
  };
  /** How the survey, the refresh and the watch on maintenance end. */
  async function refreshJob() {
    await feed.flush();
    const run = mock.startRun(String(jobWithKey(mock, "refresh")?.job_id));
    await run.ended;
    return run.tasks.map(({ result }) => result);
  }
  const pass = async () => (await runMaintenanceJob(project)).runs[0].tasks[0];

  expect(await world.retain(3)).toBe(2);
  await world.alter("ADD site text");
  expect(await refreshJob()).toEqual(["SUCCESS", "FAILED", "SUCCESS"]);
  const first = await pass();
  expect(first, first.output).toMatchObject({
    state: "SUCCESS",
    result: { tables: [{ deployment: "migrated", gate: "kept", sealed: 2, pruned: 96 }] },
  });
  expect(first.output).toMatch(/Updated the SQL of the job.*\nmetrics: migrated/s);
  expect([...used].filter((token) => !mock.tokens.has(token)).length).toBeGreaterThan(2);

  await world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'new', 100, 'north')");
  expect([await refreshJob(), await world.values(), mock.pages]).toEqual([
    ["SUCCESS", "SUCCESS", "SUCCESS"],
    [...days(0, 4), 100],
    [],
  ]);

  await world.run("DELETE FROM metrics WHERE value BETWEEN 48 AND 54");
  await feed.flush();
  expect((await pass()).problems?.map(({ code }) => code)).toEqual(["REMOVALS"]);
  expect(mock.pages).toEqual([
    expect.stringMatching(
      /^A person is needed: metrics \(REMOVALS\)\.\n.*`coldtier \S+ metrics --allow-removals --target prod`/s,
    ),
  ]);
  expect(await world.values()).toEqual([...days(0, 4), 100]);

  await world.inLake(sql`UPDATE ${world.log} SET logged_at = logged_at - INTERVAL 9 HOUR`);
  await refreshJob();
  expect(mock.pages[1]).toContain("No pass of maintain has ended in 8h");

  const written = JSON.stringify([
    [...mock.files.values()],
    [...mock.jobs.values()].map(({ settings }) => settings),
    mock.runs.map(({ tasks }) => tasks.map(({ logs, error }) => [logs, error])),
  ]);
  expect([password, ...compute.tokens].filter((secret) => written.includes(secret))).toEqual([]);
  expect(readdirSync(compute.temporary)).toEqual([]);
});
