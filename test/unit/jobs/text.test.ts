import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { deployJobs, generate, runReheatJob } from "../../../src/index.ts";
import { ALL_SETTINGS, LAKEHOUSE, lockedFolder, lockedProject, openMock, withBundle } from "../../support/jobs.ts";

const SEEDED = { seed: 20_240_301, numRuns: 100 };
const HARMLESS = [
  "'",
  '"',
  "`",
  "\\",
  "#",
  ": ",
  "- ",
  "*",
  "&",
  "!",
  "../",
  "é",
  "yes",
  "0123",
  "1e5",
  "2024-03-01",
  "A",
  "}",
  "$",
  "{",
];
const ACTIVE = [";", "${var.x}", "{{job.parameters.table}}", "\n", "\r", "\u001b[31m", "\u0085", "\u2028"];
const textOf = (pieces: string[]) =>
  fc
    .array(fc.constantFrom(...pieces), { minLength: 1, maxLength: 4 })
    .map((parts) => `${parts.join("")}`.trim() || "x");
const anyText = fc.oneof(textOf(HARMLESS), textOf([...HARMLESS, ...ACTIVE]));

test("text in a job's settings reads back the same from the bundle, or is refused with its line", () => {
  const outcomes = { kept: 0, refused: 0 };
  const property = fc.property(anyText, (text) => {
    const jobs = { tags: { [text]: text }, permissions: { run: [text] } };
    const { folder, path } = lockedFolder(`${LAKEHOUSE}jobs: ${JSON.stringify(jobs)}`, ["metrics"]);
    if (/\$\{|\{\{|[\p{Cc}\u2028]/u.test(text)) {
      expect(() => generate({ config: path })).toThrow(/coldtier.yml:2: /);
      return void outcomes.refused++;
    }
    generate({ config: path });
    for (const version of ["1.1", "1.2"]) {
      const job = parse(readFileSync(join(folder, "jobs/refresh.job.yml"), "utf8"), { version }).resources.jobs
        .coldtier_refresh;
      expect([job.tags[text], job.permissions[0].group_name]).toEqual([text, text]);
    }
    outcomes.kept++;
  });
  fc.assert(property, { ...SEEDED, examples: [["yes"], ["0123"], ["2024-03-01"], ["1_000"]] });
  expect(Math.min(outcomes.kept, outcomes.refused)).toBeGreaterThan(10);
});

test("tables with any names get separate tasks and files, inside the jobs' folder", async () => {
  const names = fc.sample(textOf(HARMLESS), SEEDED).map((name) => name.toLowerCase());
  const tables = [...new Set([...names, "a".repeat(200), `${"a".repeat(200)}b`])].filter(
    (name) => !/[${]\{/.test(name),
  );
  const mock = await openMock();
  await deployJobs(lockedProject(mock, "jobs: { folder: /Shared }", { tables }));
  expect(
    [...mock.files.keys()].filter((path) => /^\/Shared\/coldtier\/default\/main.cold\/sql\/[\w-]+\.sql$/.test(path)),
  ).toHaveLength(tables.length);
  for (const table of tables) {
    const archive = `\`main\`.\`cold\`.\`${table.replaceAll("`", "``")}_archive\``;
    expect([...mock.files.values()].filter((text) => text.includes(`MERGE INTO ${archive}`))).toHaveLength(1);
  }
});

test("a job's parameters arrive as they were given, with nothing for Databricks to expand", async () => {
  const mock = await openMock();
  const project = withBundle(mock, lockedProject(mock, ALL_SETTINGS));
  mock.runTask = async (task) => JSON.stringify(task.spark_python_task.parameters);

  const property = fc.asyncProperty(anyText, anyText, async (table, value) => {
    const run = runReheatJob(project, { table, from: "2d", to: "1d", match: JSON.stringify([`note=${value}`]) });
    if (table.includes("{{")) return expect(run).rejects.toMatchObject({ code: "JOB_PARAMETER" });
    const argv = JSON.parse((await run).runs[0].tasks[0].output);
    expect([argv[1], JSON.parse(argv[5].replace("--match=", ""))]).toEqual([`--table=${table}`, [`note=${value}`]]);
    expect(argv.join(" ")).not.toContain("{{");
  });
  await fc.assert(property, { ...SEEDED, numRuns: 40 });
  const long = runReheatJob(project, { table: "t", from: "2d", to: "1d", match: `a=${"x".repeat(10_000)}` });
  await expect(long).rejects.toThrow("10,000 characters");
});
