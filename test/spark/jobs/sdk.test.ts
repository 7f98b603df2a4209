import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { deployJobs } from "../../../src/index.ts";
import { ALL_SETTINGS, lockedProject, openMock } from "../../support/jobs.ts";
import { setting } from "../../support/lake.ts";
import { openWorld } from "../../support/world.ts";

// The SDK's classes drop every field and every enum value that they do not know.
const ROUND_TRIP = `
import json, sys
from databricks.sdk.service.jobs import JobAccessControlRequest, JobSettings
print(json.dumps([
    {
        "settings": JobSettings.from_dict(job["settings"]).as_dict(),
        "access": [JobAccessControlRequest.from_dict(entry).as_dict() for entry in job["access"]],
    }
    for job in json.load(sys.stdin)
]))`;

const roundTrip = (jobs) =>
  JSON.parse(execFileSync(setting("COLDTIER_TEST_PYTHON"), ["-c", ROUND_TRIP], { input: JSON.stringify(jobs) }));

test("every job's settings survive a round trip through Databricks' Python SDK, and an invented field does not", async () => {
  const [mock, { lakebase }] = [await openMock(), await openWorld({ lake: "embedded" })];
  await deployJobs(lockedProject(mock, ALL_SETTINGS, { lakebase }));
  await deployJobs(
    lockedProject(mock, "maintain:\nschedule: { on_update: true }\njobs: { notify: a@example.com }", {
      tables: ["other"],
    }),
  );
  const jobs = [...mock.jobs.values()].map(({ settings, access }) => ({ settings, access }));
  expect(jobs).toHaveLength(7);

  const invented = { settings: { ...jobs[0].settings, retries: 1 }, access: jobs[0].access };
  expect(roundTrip([...jobs, invented])).toEqual([...jobs, jobs[0]]);
});
