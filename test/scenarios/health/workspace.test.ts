import { expect, onTestFinished, test } from "vitest";
import { statusLines } from "../../../src/cli/status.ts";
import { doctor, maintain, type Project, status } from "../../../src/index.ts";
import { identityTags } from "../../../src/jobs/identity.ts";
import { lakehouseFailure } from "../../../src/lakehouse/failure.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { intercepted } from "../../support/faults.ts";
import { openArchived } from "../../support/synced.ts";
import { startWorkspace, USER, WAREHOUSE_ID } from "../../support/workspace/mock.ts";

/** An archived table, in a project that takes its DuckDB for a warehouse of the mock workspace. */
async function openWithWorkspace() {
  const [world, mock] = [await openArchived(), await startWorkspace()];
  onTestFinished(mock.close);
  const { historySchema, outputSchema } = world.lake.config;
  const config = { ...world.project.config, lakehouse: { historySchema, outputSchema, warehouseId: WAREHOUSE_ID } };
  const project: Project = { ...world.project, config, workspace: async () => mock.open() };
  const schedule = { quartz_cron_expression: "0 0 * * * ?", timezone_id: "UTC", pause_status: "UNPAUSED" };
  const addJob = () =>
    mock.addJob({ name: "refresh", tags: identityTags(config, "refresh"), tasks: [{ task_key: "metrics" }], schedule });
  return { world, mock, project, schedule, addJob };
}

test("doctor and status see a table that no job refreshes, a paused job and a failing one", async () => {
  const { world, mock, project, schedule, addJob } = await openWithWorkspace();
  const headline = async () => String([statusLines(await status(project))[0]].flat().at(-1));
  expect(await world.findings(project)).toMatchObject([{ code: "NOT_SCHEDULED", fix: "coldtier deploy-jobs" }]);
  expect(await headline()).toMatch(/no job$/);

  const id = addJob();
  mock.runTask = async () => "";
  await mock.startRun(id).ended;
  expect(await world.findings(project)).toEqual([]);
  expect(await headline()).toMatch(/job success \w+ ago$/);

  mock.runTask = () => Promise.reject(new Error("no warehouse"));
  await mock.startRun(id).ended;
  expect(await world.findings(project)).toMatchObject([{ code: "JOB_FAILING" }]);
  schedule.pause_status = "PAUSED";
  expect(await world.findings(project)).toMatchObject([
    { code: "NOT_SCHEDULED", message: expect.stringContaining("paused") },
  ]);
  expect(await headline()).toMatch(/job failed \w+ ago \(paused\)$/);
});

test("a recent pass of maintain counts as a schedule", async () => {
  const { world, project } = await openWithWorkspace();
  expect((await maintain(project)).tables).toMatchObject([{ outcome: "ok" }]);
  expect(await world.findings(project)).toEqual([]);
  await world.inLake(sql`UPDATE lake.cold.metrics_refresh_log SET logged_at = logged_at - INTERVAL 26 HOUR`);
  expect(await world.findings(project)).toMatchObject([{ code: "NOT_SCHEDULED" }]);
});

// Open-source Spark has no privileges, so the refusals are Unity Catalog's words on DuckDB's statements.
test("doctor gives the grants to a principal that may not read the history, or write the archive", async () => {
  const { world, project, addJob } = await openWithWorkspace();
  addJob();
  for (const refused of [/FROM "lake"\."cdf"/, /DELETE FROM/]) {
    const { lakehouse } = intercepted(world.lake, async ({ text, run }) => {
      if (refused.test(text)) throw lakehouseFailure(new Error("[INSUFFICIENT_PERMISSIONS] Insufficient privileges"));
      return run();
    });
    const { findings, problems } = await doctor({ ...project, lakehouse: async () => lakehouse });
    expect([findings.map((finding) => finding.code), problems], String(refused)).toEqual([["LAKEHOUSE_DENIED"], []]);
    expect(findings[0].fix).toContain(`GRANT USE SCHEMA, SELECT ON SCHEMA \`lake\`.\`cdf\` TO \`${USER}\`;`);
  }
});
