import { expect, test } from "vitest";
import { readState } from "../../../src/archive/state.ts";
import { upgraded } from "../../../src/archive/upgrade.ts";
import { deployJobs, deployViews, maintain, refresh } from "../../../src/index.ts";
import { sqlFiles } from "../../../src/jobs/refresh-tasks.ts";
import { Killed, killedAfter } from "../../support/faults.ts";
import { parseDump } from "../../support/frozen-files.ts";
import { type FrozenTended, openFrozenTended, TENDED_ROWS } from "../../support/frozen-tended.ts";
import { jobSteps, refreshByJob } from "../../support/job.ts";
import { inWorkspace, openMock } from "../../support/jobs.ts";
import { secondReleaseOpens } from "./stories.ts";

const { left, refreshed } = TENDED_ROWS;
const STOPS =
  /The archive is unchanged\. Run `coldtier deploy-views metrics`\. For a job, then run `coldtier deploy-jobs`/;

/** One run of the job that 0.2.0 generated, as a function for each statement. */
function oldJob({ lakehouse, files }: FrozenTended) {
  return jobSteps(lakehouse, {
    survey: files.read("duckdb/job/survey.sql"),
    apply: files.read("duckdb/job/apply.sql"),
  });
}

async function runAll(steps: (() => Promise<unknown>)[]) {
  for (const step of steps) await step();
}

test("what 0.2.0 stored opens whole", async () => {
  const world = await openFrozenTended({ lake: "embedded" });
  const answered = (name: string) => {
    const { columns, rows } = parseDump(world.files.read(`duckdb/${name}.jsonl`));
    return rows.map((row) =>
      Object.keys(columns)
        .slice(0, 3)
        .map((column) => row[column] ?? null),
    );
  };
  await world.expectRows("all", { metrics: answered("answers/metrics_all"), levels: answered("answers/levels_all") });
  await secondReleaseOpens(world);
});

test("a kill at any point of the upgrade changes no row, and after it 0.2.0's job stops and today's runs", async () => {
  const world = await openFrozenTended({ lake: "embedded" });
  const { project, lake, expectRows } = world;
  expect(await refreshByJob(project)).toMatchObject({
    outcome: "stopped",
    problem: { code: "REDEPLOYED", hint: expect.stringContaining("Run `coldtier deploy-views metrics`") },
  });
  const [planned] = (await deployViews(project, { tables: ["metrics"], dryRun: true })).tables;
  expect(planned.steps).toContain("upgrade lake.cold.metrics_refresh_log to format 5");
  // This run of the old job is overtaken between its two tasks.
  const [survey, ...overtaken] = oldJob(world);
  await survey();

  let writes = 0;
  for (
    let state = await readState(project, "metrics");
    state.entry.format !== "5";
    state = await readState(project, "metrics")
  ) {
    const { lakehouse } = killedAfter(lake, writes++);
    await expect(upgraded({ ...project, lakehouse: async () => lakehouse }, state)).rejects.toThrow(Killed);
    await expectRows("archive", left);
    await expectRows("all", refreshed);
  }
  expect(writes).toBeGreaterThan(2);

  await runAll(overtaken);
  await expect(runAll(oldJob(world))).rejects.toThrow(STOPS);
  await expectRows("archive", left);
  expect(await refreshByJob(project)).toMatchObject({ outcome: "done", eventsRead: 3 });
  await expectRows("archive", { metrics: refreshed.metrics });
});

test("a run that 0.2.0's job left unfinished is finished first, and its late statements change nothing", async () => {
  const world = await openFrozenTended({ lake: "embedded" });
  const steps = oldJob(world);
  await runAll(steps.slice(0, 4));
  await world.run("DELETE FROM metrics WHERE reading = 7.75");
  await world.feed.flush();
  expect((await refresh(world.project, { tables: ["metrics"] })).tables).toMatchObject([{ outcome: "done" }]);
  expect(world.project.warnings()).toContainEqual(expect.stringMatching(/now has format 5.*`coldtier deploy-jobs`/));

  await runAll(steps.slice(4));
  await expect(runAll(oldJob(world))).rejects.toThrow(STOPS);
  await world.expectRows("archive", { metrics: refreshed.metrics.slice(0, -1) });
});

test("a pass upgrades both sides, and replaces the SQL of 0.2.0's refresh job", async () => {
  const [world, mock] = [await openFrozenTended({ lake: "embedded" }), await openMock()];
  const config = { lakehouse: { ...world.lake.config, warehouseId: "0123456789abcdef" } };
  const project = inWorkspace(world.project, mock, config);
  await deployJobs(inWorkspace(world.project, mock, { ...config, lakebase: undefined }));
  const paths = ["metrics.survey.sql", "metrics.sql"].map((name) =>
    String([...mock.files.keys()].find((path) => path.endsWith(`/${name}`))),
  );
  for (const [index, task] of ["survey", "apply"].entries())
    mock.files.set(paths[index], world.files.read(`duckdb/job/${task}.sql`));

  await world.feed.flush();
  expect((await maintain(project, { tables: ["metrics"] })).tables).toMatchObject([
    { deployment: "updated", problems: [] },
  ]);
  const wanted = sqlFiles(project.config, (await readState(project, "metrics")).definition);
  expect(paths.map((path) => mock.files.get(path))).toEqual([wanted.survey, wanted.apply]);
  await world.expectRows("archive", { metrics: refreshed.metrics });

  // The released Python jobs stop at a version above 1, or a format above 4. The maintenance job stops at that format.
  expect(await world.query("SELECT coldtier.version()")).toEqual([{ version: 2 }]);
  expect((await readState(project, "metrics")).entry.format).toBe("5");
});
