// The launcher's ways to fail, which need neither a warehouse nor Postgres.
import { join } from "node:path";
import { expect, test } from "vitest";
import { deployJobs, runMaintenanceJob } from "../../../src/index.ts";
import { folderWith } from "../../support/folder.ts";
import { lockedProject, openMock } from "../../support/jobs.ts";
import { openCompute } from "../../support/launcher.ts";

async function openJob(node?: string) {
  const mock = await openMock();
  const project = lockedProject(mock, `maintain:\njobs: { retries: 2, node: ${node ?? ""} }`);
  await deployJobs(project);
  const compute = openCompute(mock);
  mock.runTask = compute.run;
  const bundled = String([...mock.files.keys()].find((path) => path.endsWith("coldtier.mjs")));
  return {
    mock,
    compute,
    bundled,
    run: async (asked = {}) => (await runMaintenanceJob(project, asked)).runs[0].tasks[0],
  };
}

const tries = (output = "") => output.split("Trying again in").length;

test.for([["the wheel's Node"], ["jobs.node", process.execPath]])(
  "on %s, a failure is tried again, and a mistake is not",
  async ([, node]) => {
    const { mock, run } = await openJob(node);
    mock.warehouses[0].state = "DELETED";
    const failed = await run();
    expect([failed.problem?.kind, tries(failed.output)]).toEqual(["failed", 3]);
    expect(mock.runs[0].tasks[0].error).toMatch(/^A person is needed: .*0123456789abcdef/s);

    const mistaken = mock.startRun(String(mock.runs[0].job_id), { job_parameters: { wait: "soon" } });
    await mistaken.ended;
    expect([mistaken.tasks[0].error, tries(mistaken.tasks[0].logs)]).toEqual([
      expect.stringContaining("BAD_DURATION"),
      1,
    ]);
  },
);

test("a finding is not tried again", async () => {
  const { mock, bundled, run } = await openJob();
  // Only a lakehouse can give a real finding, so the verdict is this stand-in's.
  mock.files.set(
    bundled,
    `import { writeSync } from "node:fs"; writeSync(+process.argv[2], '{"message": "Look", "may_pass": false}\\n');`,
  );
  const { problem, output } = await run();
  expect([problem?.message, tries(output)]).toEqual(["The job ended as FAILED: Look", 1]);
});

test("a crash is tried again, and its report has no token", async () => {
  const { mock, compute, bundled, run } = await openJob();
  mock.files.set(
    bundled,
    `import { Socket } from "node:net";
    new Socket({ fd: +process.argv[2] }).on("data", (reply) => { throw new Error(reply); }).write('"credentials"\\n');`,
  );
  const { problem, output } = await run();
  expect([tries(output), problem?.message]).toEqual([3, expect.stringMatching(/ended with code 1.*Bearer \*\*\*/s)]);
  expect(`${output}${problem?.message}`).not.toContain(compute.tokens[0]);
});

test("a Node that is not executable is copied, and a missing one or a missing bundled file is explained", async () => {
  const unexecutable = join(folderWith({ node: "#!/bin/sh\necho I am your own" }), "node");
  expect((await (await openJob(unexecutable)).run()).problem?.message).toContain("I am your own");
  expect((await (await openJob("/Volumes/no/node")).run()).problem?.message).toContain("Set `jobs.node`");
  const { mock, bundled, run } = await openJob();
  mock.files.delete(bundled);
  expect((await run()).problem?.message).toContain("`coldtier generate` must first");
});
