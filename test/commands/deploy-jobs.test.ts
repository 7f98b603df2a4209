import { expect, test } from "vitest";
import { refreshByJob } from "../support/job.ts";
import { jobWithKey, openMock } from "../support/jobs.ts";
import { days, openTended } from "../support/tended.ts";
import { WAREHOUSE_ID } from "../support/workspace/mock.ts";

test("it deploys a job that refreshes the archive, and --remove takes the job and leaves the rows", async () => {
  const [world, mock] = [await openTended(), await openMock()];
  const { project } = world;
  await world.deploy();
  const { historySchema, outputSchema } = world.lake.config;
  project.config.lakehouse = { historySchema, outputSchema, warehouseId: WAREHOUSE_ID };
  project.workspace = async () => mock.open();
  expect((await world.coldtier("deploy-jobs")).code).toBe(0);
  expect(jobWithKey(mock, "refresh")).toBeDefined();

  // The uploaded files are for Databricks, so the last task runs DuckDB's form of them.
  mock.runTask = async ({ task_key }) => void (task_key === "metrics" && (await refreshByJob(project)));
  await world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'new', 100)");
  await world.feed.flush();
  expect((await world.coldtier("refresh --remote")).code).toBe(0);

  expect((await world.coldtier("deploy-jobs --remove")).code).toBe(0);
  expect([mock.jobs.size, await world.values()]).toEqual([0, [...days(0, 4), 100]]);
});
