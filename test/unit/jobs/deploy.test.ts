import { describe, expect, test } from "vitest";
import { writeLock } from "../../../src/archive/lock.ts";
import { deployJobs } from "../../../src/index.ts";
import { defineDeployment } from "../../../src/jobs/definitions.ts";
import { tableJobs } from "../../../src/jobs/deployed.ts";
import { updateDeployedSql, updateJobsAfter } from "../../../src/jobs/update-sql.ts";
import { ALL_SETTINGS, definitionOf, jobWithKey, LAKEHOUSE, lockedProject, openMock } from "../../support/jobs.ts";
import { problemLike } from "../../support/problem.ts";
import { json } from "../../support/workspace/http.ts";
import { rateLimited, USER, WAREHOUSE_ID } from "../../support/workspace/mock.ts";
import { openWorld } from "../../support/world.ts";

const FOLDER = `/Workspace/Users/${USER}/.coldtier/coldtier/default/main.cold`;
const actions = ({ jobs, files }) => [
  ...jobs.map(({ action, key }) => `${action} ${key}`),
  ...files.map(({ action, path }) => `${action} ${path.split("/").at(-1)}`),
];

async function deployed(text = "") {
  const mock = await openMock();
  await deployJobs(lockedProject(mock, text));
  mock.calls.length = 0;
  return { mock, job: jobWithKey(mock, "refresh") };
}

test("by default one hourly job has two independent tasks for each table, and never runs twice at once", async () => {
  const { mock, job } = await deployed();
  expect(mock.jobs.size).toBe(1);
  expect(job.settings).toMatchObject({
    name: "coldtier refresh main.cold",
    schedule: { quartz_cron_expression: "0 0 * * * ?", timezone_id: "UTC" },
    max_concurrent_runs: 1,
    queue: { enabled: false },
    timeout_seconds: 7200,
  });
  const retries = { max_retries: 2, min_retry_interval_millis: 30_000 };
  const running = (file) => ({
    warehouse_id: WAREHOUSE_ID,
    file: { path: `${FOLDER}/sql/${file}`, source: "WORKSPACE" },
  });
  expect(job.settings.tasks).toEqual(
    Object.entries({ metrics: "metrics_survey_177a7e", orders: "orders_survey_1c168a" }).flatMap(([table, survey]) => [
      { task_key: survey, sql_task: running(`${table}.survey.sql`), ...retries },
      {
        task_key: table,
        depends_on: [{ task_key: survey }],
        sql_task: { ...running(`${table}.sql`), parameters: { survey: `{{tasks.${survey}.output.first_row.survey}}` } },
        ...retries,
      },
    ]),
  );
  // It is not documented which statement of a file gives a task's output.
  expect(mock.files.get(`${FOLDER}/sql/orders.survey.sql`).match(/;/g)).toHaveLength(1);
  expect(mock.files.get(`${FOLDER}/sql/orders.sql`)).toContain("MERGE INTO `main`.`cold`.`orders_archive`");
});

test("all settings reach all jobs, the Postgres schema is installed, and --remove leaves it", async () => {
  const [mock, { lakebase, count }] = [await openMock(), await openWorld()];
  const project = lockedProject(mock, `${ALL_SETTINGS}maintain: false`, { lakebase });
  const installed = () => count("pg_namespace WHERE nspname = 'coldtier'");

  const plan = await deployJobs(project, { dryRun: true });
  expect([mock.writes(), await installed(), plan.install.outcome]).toEqual([[], 0, "installed"]);
  expect(actions(await deployJobs(project))).toEqual(actions(plan));
  expect(await installed()).toBe(1);

  const robot = { service_principal_name: "00000000-0000-4000-8000-000000000001" };
  const jobs = [...mock.jobs.values()];
  expect(jobs.map(({ settings }) => [settings.name, settings.tasks.at(-1).task_key, settings.schedule])).toEqual([
    ["iot refresh main.cold", "metrics", { quartz_cron_expression: "0 30 2 * * ?", timezone_id: "Europe/Berlin" }],
    [
      "iot refresh_orders main.cold",
      "orders",
      { quartz_cron_expression: "0 0/5 * * * ?", timezone_id: "UTC", pause_status: "PAUSED" },
    ],
    ["iot reheat main.cold", "reheat", undefined],
    ["iot evict main.cold", "evict", { quartz_cron_expression: "0 0 0 * * ?", timezone_id: "UTC" }],
  ]);
  for (const { settings, access } of jobs) {
    expect(settings).toMatchObject({
      timeout_seconds: 5400,
      tasks: settings.tasks.map(() => ({ max_retries: 1 })),
      tags: { cost_center: "0042" },
      run_as: robot,
      email_notifications: { on_failure: ["oncall@example.com"] },
      webhook_notifications: { on_failure: [{ id: "00000000-0000-4000-8000-000000000002" }] },
    });
    expect(access).toEqual([
      { user_name: USER, permission_level: "IS_OWNER" },
      { group_name: "users", permission_level: "CAN_VIEW" },
      { user_name: "ann@example.com", permission_level: "CAN_MANAGE_RUN" },
    ]);
  }
  expect(jobs[2].settings.parameters.map(({ name }) => name)).toEqual(["table", "from", "to", "keep", "match"]);
  expect(mock.files.get(jobs[3].settings.tasks[0].spark_python_task.python_file)).toContain("projects/p/branches/b");
  expect(mock.folderAccess.get("/Workspace/Platform/iot/default/main.cold")).toEqual([
    { ...robot, permission_level: "CAN_READ" },
  ]);

  mock.calls.length = 0;
  expect(actions(await deployJobs(project)).filter((action) => !action.startsWith("keep"))).toEqual([]);
  expect(mock.writes()).toEqual([]);

  await deployJobs(project, { remove: true });
  expect([mock.jobs.size, mock.files.size, await installed()]).toEqual([0, 0, 1]);
});

test("an update keeps the job's id and runs, and changes only what differs", async () => {
  const { mock, job } = await deployed();
  await mock.startRun(`${job.job_id}`).ended;
  const guarded = lockedProject(mock, "tables: { metrics: { max_removed: 77 } }");
  expect(actions(await deployJobs(guarded))).toEqual([
    "keep refresh",
    "keep metrics.survey.sql",
    "update metrics.sql",
    "keep orders.survey.sql",
    "keep orders.sql",
  ]);
  expect(mock.files.get(`${FOLDER}/sql/metrics.sql`)).toContain("77");

  const fewer = lockedProject(mock, "exclude: orders\nschedule: { every: 15m }");
  const result = await deployJobs(fewer);
  expect(actions(result)).toEqual([
    "update refresh",
    "keep metrics.survey.sql",
    "update metrics.sql",
    "delete orders.survey.sql",
    "delete orders.sql",
  ]);
  expect(result.jobs[0].jobId).toBe("8800000000000000001");
  expect([...(await tableJobs(fewer, ["metrics", "orders"]))]).toMatchObject([
    ["metrics", { jobId: "8800000000000000001", schedule: "0 0/15 * * * ? UTC", lastRun: { succeeded: true } }],
  ]);
});

test("a deleted file comes back, and --force undoes an edit", async () => {
  const { mock, job } = await deployed();
  mock.files.delete(`${FOLDER}/sql/orders.sql`);
  job.settings.max_concurrent_runs = 9;
  expect(actions(await deployJobs(lockedProject(mock), { force: true }))).toEqual([
    "update refresh",
    "keep metrics.survey.sql",
    "keep metrics.sql",
    "keep orders.survey.sql",
    "create orders.sql",
  ]);
  expect(job.settings.max_concurrent_runs).toBe(1);
});

test("new permissions replace the old ones but not the owner, even after a failed attempt", async () => {
  const { mock, job } = await deployed("jobs: { permissions: { run: old } }");
  job.access[0].user_name = "owner@example.com";
  const project = lockedProject(mock, "jobs: { permissions: { view: new } }");
  mock.fail(`PUT /api/2.0/permissions/jobs/${job.job_id}`, () => json({}, 500));
  await expect(deployJobs(project)).rejects.toThrow("HTTP 500");
  await deployJobs(project);
  expect(job.access).toEqual([
    { user_name: "owner@example.com", permission_level: "IS_OWNER" },
    { user_name: USER, permission_level: "CAN_MANAGE" },
    { group_name: "new", permission_level: "CAN_VIEW" },
  ]);
});

describe("faults", () => {
  test.each([
    ["a lost reply", ["lost"]],
    ["a request that never arrived", ["dropped"]],
    ["a gateway's timeout, then a lost reply", [() => new Response("<h1>Timeout</h1>", { status: 504 }), "lost"]],
    ["rate limits", [rateLimited, rateLimited]],
  ])("%s makes no twin", async (_, faults) => {
    const mock = await openMock();
    mock.fail("/jobs/create", ...faults);
    const { jobs } = await deployJobs(lockedProject(mock));
    expect([...mock.jobs.keys()]).toEqual([jobs[0].jobId]);
  });

  test("nor does a request that takes effect late", async () => {
    const mock = await openMock();
    mock.fail("/jobs/create", "dropped");
    mock.fail(
      "/jobs/list",
      () => json({}),
      () => {
        mock.addJob({ ...settings });
        return json({});
      },
    );
    const { settings } = (await deployed()).job;
    await deployJobs(lockedProject(mock));
    expect([...mock.jobs.keys()]).toEqual(["8800000000000000001"]);
  });

  test("a job with two pages of tasks is found among 300 others, through rate limits", async () => {
    const mock = await openMock();
    const project = lockedProject(mock, "", { tables: Array.from({ length: 51 }, (_, index) => `t${index}`) });
    await deployJobs(project);
    for (let index = 0; index < 300; index++) mock.addJob({ name: `other ${index}` });
    for (const call of ["/jobs/list", "/jobs/get", "/workspace/delete"]) mock.fail(call, rateLimited);
    await deployJobs(project, { remove: true });
    expect([mock.jobs.size, mock.files.size]).toEqual([300, 0]);
  });

  test("tables past a job's 1,000 tasks go into another job", async () => {
    const { config } = lockedProject(await openMock());
    const tables = Array.from({ length: 500 }, (_, index) => definitionOf(`t${index}`));
    const { jobs } = defineDeployment({ config }, tables, { warehouseId: "w", pathOf: String, fullPathOf: String });
    expect(jobs.map(({ key, settings }) => [key, settings.tasks.length])).toEqual([
      ["refresh", 998],
      ["refresh-2", 2],
    ]);
  });
});

describe("ownership", () => {
  test("a namesake, a paused clone and another schema's or target's jobs are never touched", async () => {
    const { mock, job } = await deployed();
    mock.addJob({ name: job.settings.name });
    mock.addJob({ ...job.settings, name: `Clone of ${job.settings.name}`, schedule: { pause_status: "PAUSED" } });
    await deployJobs(lockedProject(mock, LAKEHOUSE.replace("main.cold", "main.other")));
    await deployJobs(lockedProject(mock, "targets: { dev: }", { target: "dev", tables: ["scratch"] }));
    const others = structuredClone([...mock.jobs.values()].slice(1));
    const files = new Map(mock.files);

    await deployJobs(lockedProject(mock, "schedule: { every: 1d }"));
    await deployJobs(lockedProject(mock), { remove: true });
    expect([[...mock.jobs.values()], mock.files]).toEqual([others, files]);
    expect(others).toHaveLength(4);
  });

  test("a table that another target's job schedules is refused", async () => {
    const { mock } = await deployed();
    const project = lockedProject(mock, "targets: { dev: }", { target: "dev", tables: ["orders", "scratch"] });
    await expect(deployJobs(project)).rejects.toThrow(
      problemLike("ALREADY_SCHEDULED", "already schedules orders.", "pause it, or delete it"),
    );
    expect(mock.writes()).toEqual([]);
  });

  test("a newer release's jobs are refused", async () => {
    const { mock, job } = await deployed();
    job.settings.tags.coldtier_digest = "3-abc";
    await expect(deployJobs(lockedProject(mock))).rejects.toMatchObject({ code: "NEWER_FORMAT" });
  });
});

describe("after a migration", () => {
  const migrated = [definitionOf("metrics", "memory"), definitionOf("fresh")];

  test("that table's deployed SQL is replaced, and a new table is pointed out", async () => {
    const { mock } = await deployed();
    const project = lockedProject(mock);
    await updateDeployedSql(project, migrated);
    expect(mock.files.get(`${FOLDER}/sql/metrics.sql`)).toContain("`memory`");
    expect(mock.writes()).toEqual(Array(2).fill("POST /api/2.0/workspace/import"));
    expect(project.warnings()).toEqual(["No job refreshes it yet. Run `coldtier deploy-jobs`."]);
  });

  test("a job without survey tasks is left to be deployed again", async () => {
    const { mock, job } = await deployed();
    const own = job.settings.tasks.filter(({ depends_on }) => depends_on);
    job.settings.tasks = own.map(({ depends_on, sql_task: { parameters, ...sql_task }, ...task }) => ({
      ...task,
      sql_task,
    }));
    const project = lockedProject(mock);
    await updateDeployedSql(project, [definitionOf("metrics", "memory")]);
    expect([mock.writes(), project.warnings()]).toEqual([
      [],
      [expect.stringContaining("you run `coldtier deploy-jobs`")],
    ]);
  });

  test("the re-heat job follows the new history, and is otherwise left alone", async () => {
    const [mock, { lakebase }] = [await openMock(), await openWorld()];
    const project = lockedProject(mock, ALL_SETTINGS, { lakebase, tables: ["metrics", "orders"] });
    await deployJobs(project);
    const writes = mock.writes().length;
    await updateDeployedSql(project, [definitionOf("metrics")]);
    expect(mock.writes()).toHaveLength(writes);
    const moved = { ...definitionOf("metrics"), history: "lb__shadow_metrics_history_1" };
    writeLock(project.config, [moved, definitionOf("orders")]);
    await updateDeployedSql(project, [moved]);
    const { files } = await deployJobs(project, { dryRun: true });
    expect([project.warnings(), files.filter(({ action }) => action !== "keep")]).toEqual([[], []]);
  });

  test("a deployment with nothing left to change replaces what a killed one did not, unless it stopped", async () => {
    const { mock } = await deployed();
    const project = lockedProject(mock);
    writeLock(project.config, migrated);
    const problem = { code: "NEWER_FORMAT", kind: "failed", message: "" } as const;
    await updateJobsAfter(project, [{ table: "metrics", steps: [], problem }]);
    expect(mock.writes()).toEqual([]);
    await updateJobsAfter(project, [{ table: "metrics", steps: [] }]);
    expect(mock.files.get(`${FOLDER}/sql/metrics.sql`)).toContain("`memory`");
  });

  test("a failed upload says which command will do it", async () => {
    const { mock } = await deployed();
    const project = lockedProject(mock);
    mock.fail("/import", () => json({ message: "No write access" }, 403));
    await updateDeployedSql(project, migrated);
    expect(project.warnings()).toEqual([expect.stringMatching(/No write access.*`coldtier deploy-jobs`/)]);
  });
});
