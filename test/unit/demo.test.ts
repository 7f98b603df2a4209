import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { prepareFolder } from "../../src/demo/folder.ts";
import { coldtier, runScript } from "../support/cli.ts";
import { folderWith } from "../support/folder.ts";

test("the demo runs the loop, and leaves a folder in which the commands that it suggests work", async () => {
  const where = { cwd: folderWith() };
  const demo = await coldtier(["demo"], where);
  expect(demo).toMatchObject({ code: 0, stderr: "" });
  // 36 devices, 288 times a day: ten days less the ten deleted rows, and two days less the same ten.
  expect(demo.stdout).toMatch(/the archive has all 103,670\..*20,726 rows, equal to what was written/s);

  const suggested = [...demo.stdout.matchAll(/^ {2}node \S+ (.*)/gm)].map(([, words]) =>
    Array.from(words.matchAll(/"([^"]*)"|\S+/g), ([word, quoted]) => quoted ?? word),
  );
  const outputs = [];
  for (const args of suggested) outputs.push(await coldtier(args, where));
  expect(outputs).toMatchObject(
    [/done +432 +432/, /unchanged/, /^metrics: ok/, /device-05/, /delivered 2 events/].map((stdout) => ({
      code: 0,
      stdout: expect.stringMatching(stdout),
    })),
  );

  await coldtier(
    [
      "demo",
      "sql",
      "UPDATE lake.cold.metrics_archive SET cpu = -1 WHERE time = (SELECT min(time) FROM lake.cold.metrics_archive) AND device = 'device-07'",
    ],
    where,
  );
  expect(await coldtier(["-c", "coldtier-demo/coldtier.yml", "verify", "--to", "9d"], where)).toMatchObject({
    code: 3,
    stdout: expect.stringMatching(/device=device-07, cpu=-1\S*\n +shadow 0, archive 1/),
  });
});

test("the demo replaces its own files and no others, and never touches a folder that it did not make", () => {
  const folder = folderWith({ "mine/coldtier.yml": "mine", file: "" });
  for (const taken of ["mine", "file"]) expect(() => prepareFolder(join(folder, taken))).toThrow("did not make it");
  expect(readFileSync(join(folder, "mine/coldtier.yml"), "utf8")).toBe("mine");

  const earlier = join(folder, "demo");
  prepareFolder(earlier);
  const again = folderWith({
    ".coldtier-demo": readFileSync(join(earlier, ".coldtier-demo")),
    "lake.duckdb": "old",
    "notes.txt": "",
  });
  prepareFolder(again);
  expect(readdirSync(again).sort()).toEqual([".coldtier-demo", "coldtier.yml", "notes.txt"]);
});

test("test:workspace says what it needs when there is no workspace", async () => {
  const { code, stderr } = await runScript("test/engines/workspace.ts", [], { cwd: folderWith() });
  expect([code, stderr]).toEqual([
    2,
    expect.stringMatching(/DATABRICKS_WAREHOUSE_ID.*COLDTIER_TEST_LAKEBASE.*DATABRICKS_TOKEN/s),
  ]);
});
