import { expect, test } from "vitest";
import { deployJobs, runRefreshJobs, runReheatJob } from "../../../src/index.ts";
import { tableJobs } from "../../../src/jobs/deployed.ts";
import { identityTags } from "../../../src/jobs/identity.ts";
import { REHEAT_PARAMETERS } from "../../../src/jobs/parameters.ts";
import { ALL_SETTINGS, lockedProject, openMock, withBundle } from "../../support/jobs.ts";
import { json } from "../../support/workspace/http.ts";
import { rateLimited } from "../../support/workspace/mock.ts";

async function deployed(text = "", options = {}) {
  const mock = await openMock();
  const project = lockedProject(mock, text, options);
  await deployJobs(project);
  const ran = [];
  mock.runTask = async (task) => void ran.push(task.spark_python_task?.parameters ?? task.task_key);
  return { mock, project, ran };
}

test("a refresh starts every job, or just the named tables' tasks", async () => {
  const { mock, project, ran } = await deployed("tables: { c: { schedule: { every: 1d } } }", {
    tables: ["a", "b", "c"],
  });
  expect((await runRefreshJobs(project, { dryRun: true })).runs).toHaveLength(2);
  await expect(runRefreshJobs(project, { tables: ["a", "bb"] })).rejects.toThrow(
    "No job refreshes bb. Did you mean b?",
  );
  expect(mock.runs).toEqual([]);

  expect((await runRefreshJobs(project)).runs.map(({ state }) => state)).toEqual(["SUCCESS", "SUCCESS"]);
  const { runs } = await runRefreshJobs(project, { tables: ["B"] });
  expect(ran.join(" ").replace(/_survey_\w+/g, "?")).toBe("a? a b? b c? c b? b");
  const url = `${mock.host}/jobs/8800000000000000001/runs/${mock.runs[2].run_id}`;
  expect(runs).toMatchObject([{ url, tasks: [{ task: "b", state: "SUCCESS" }] }]);
  expect(project.notices.at(-1).message).toContain(url);
});

test("a failure shows the task's own error, also past the first page of tasks", async () => {
  const tables = Array.from({ length: 52 }, (_, index) => `t${168 + index}`);
  const { mock, project } = await deployed("", { tables });
  mock.runTask = async (task) => (task.task_key === "t219" ? Promise.reject(new Error("[DISK_FULL] No space")) : "");
  const [run] = (await runRefreshJobs(project)).runs;
  expect(run.tasks.flatMap(({ problem }) => problem ?? [])).toMatchObject([
    {
      code: "JOB_FAILED",
      table: "t219",
      kind: "failed",
      message: "The job ended as FAILED: [DISK_FULL] No space",
      hint: `See the run at ${mock.host}/jobs/8800000000000000001/runs/${mock.runs[0].run_id}`,
    },
  ]);
  const jobs = await tableJobs(project, ["t218", "t219"]);
  expect([...jobs.values()].map(({ lastRun }) => lastRun.state)).toEqual(["SUCCESS", "FAILED"]);
});

test("a guard in a job is relayed with the table's own name and the target", async () => {
  const advice = "Keep them with `coldtier refresh 'my: café' --keep-removed`. (REMOVALS)";
  const { mock, project } = await deployed("targets: { dev: }", { tables: ["my: café", "other"], target: "dev" });
  const cause = "The history removes 9 row(s). The archive is unchanged.";
  mock.runTask = async ({ task_key }) => {
    if (!task_key.startsWith("other"))
      throw new Error(`[USER_RAISED_EXCEPTION] my: café: ${cause} ${advice} SQLSTATE: P0001`);
  };
  const problems = (await runRefreshJobs(project)).runs[0].tasks.flatMap(({ problem }) => problem ?? []);
  expect(problems).toMatchObject([{ code: "REMOVALS", kind: "check", table: "my: café", message: cause }]);
  expect(problems[0].hint.match(/`.*?`/g)).toEqual([
    "`coldtier refresh 'my: café' --keep-removed --target dev`",
    "`coldtier refresh 'my: café' --allow-removals --target dev`",
  ]);
});

test("a lost reply starts no second run, and a run is followed through its states and rate limits", async () => {
  const { mock, project } = await deployed();
  mock.fail("/run-now", "lost");
  const states = [{ status: { state: "QUEUED" } }, { state: { life_cycle_state: "SOMETHING_NEW" } }];
  mock.fail("/runs/get", rateLimited, ...states.map((state) => () => json(state)));
  expect((await runRefreshJobs(project)).runs).toMatchObject([{ state: "SUCCESS" }]);
  expect(mock.runs).toHaveLength(1);
  expect(project.notices.map(({ message }) => message)).toContain("The run is queued.");
});

test("a run that fails without any task says why", async () => {
  const { mock, project } = await deployed();
  mock.fail("/runs/get", () => json({ state: { life_cycle_state: "INTERNAL_ERROR", state_message: "Quota reached" } }));
  expect((await runRefreshJobs(project)).runs[0].problem.message).toBe(
    "The job ended as INTERNAL_ERROR: Quota reached",
  );
});

test("Ctrl-C says whether there is a run, and losing sight of one says that it goes on", async () => {
  const interruption = new AbortController();
  const { mock, project } = await deployed("", { signal: interruption.signal });
  const goesOn = { message: expect.stringContaining("The run goes on"), hint: expect.stringContaining("/runs/88") };
  mock.fail("/runs/get", () => json({}, 500));
  await expect(runRefreshJobs(project)).rejects.toMatchObject({ code: "RUN_NOT_FOLLOWED", ...goesOn });

  mock.runTask = () => new Promise(() => interruption.abort());
  await expect(runRefreshJobs(project)).rejects.toMatchObject({ code: "INTERRUPTED", ...goesOn });
  await expect(runRefreshJobs(project)).rejects.toThrow("No run was started.");
  expect(mock.runs).toHaveLength(2);
});

test("a re-heat passes its parameters to a bundle's job, and returns the job's output", async () => {
  const mock = await openMock();
  const project = withBundle(mock, lockedProject(mock, ALL_SETTINGS));
  mock.runTask = async (task) => `${task.spark_python_task.parameters.join(" ")}\n{"tables": []}\n`;
  const { runs } = await runReheatJob(project, {
    table: "metrics",
    from: "2024-03-01",
    to: "2024-03-02",
    match: "a=b",
  });
  expect(runs[0].tasks[0].result).toEqual({ tables: [] });
  expect(runs[0].tasks[0].output).toBe(
    "reheat --table=metrics --from=2024-03-01 --to=2024-03-02 --keep=7d --match=a=b\n",
  );
});

test.each([
  ["install", "install --target dev --profile ci"],
  ["refresh metrics --target dev", "refresh metrics --target dev --profile ci"],
  ["evict --force -- -m", "evict --force --target dev --profile ci -- -m"],
])("the re-heat job's advice to run %s is relayed complete", async (printed, relayed) => {
  const mock = await openMock();
  const project = lockedProject(mock, `${ALL_SETTINGS}targets: { dev: }`, { target: "dev" });
  const parameters = Object.entries(REHEAT_PARAMETERS).map(([name, value]) => ({ name, default: value }));
  const tags = identityTags(project.config, "reheat");
  mock.addJob({ name: "reheat", tags, parameters, tasks: [{ task_key: "reheat" }] });
  async function run(runTask) {
    mock.runTask = runTask;
    const range = { table: "metrics", from: "2024-03-01", to: "2024-03-02" };
    return (await runReheatJob({ ...project, opened: { profile: "ci" } }, range)).runs[0].tasks[0];
  }
  const advice = `Run \`coldtier ${printed}\`.`;
  expect((await run(async () => advice)).output).toBe(`Run \`coldtier ${relayed}\`.`);
  expect((await run(() => Promise.reject(new Error(advice)))).problem.message).toContain(`\`coldtier ${relayed}\``);
});

test("without a job, or with only another target's, nothing starts", async () => {
  const { mock, project } = await deployed();
  const refusal = { code: "JOB_NOT_DEPLOYED", hint: expect.stringContaining("coldtier deploy-jobs") };
  await expect(runReheatJob(project, { table: "metrics", from: "1d", to: "0d" })).rejects.toMatchObject(refusal);
  await expect(runRefreshJobs(lockedProject(mock, "targets: { dev: }", { target: "dev" }))).rejects.toMatchObject(
    refusal,
  );
});
