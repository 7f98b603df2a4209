import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { demoSql } from "../../src/demo/console.ts";
import { prepareFolder } from "../../src/demo/folder.ts";
import { runScript } from "../support/cli.ts";
import { folderWith } from "../support/folder.ts";
import { problemLike } from "../support/problem.ts";

test("the demo replaces its own files and no others, and never touches a folder that it did not make", () => {
  const folder = folderWith({ "mine/coldtier.yml": "mine", file: "" });
  for (const taken of ["mine", "file"]) {
    expect(() => prepareFolder(join(folder, taken))).toThrow(
      problemLike("FOLDER_TAKEN", `${taken} exists, and the demo did not make it`, "--folder"),
    );
  }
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

test("`demo sql` opens no project but the demo's", async () => {
  const folder = folderWith({ "coldtier.yml": "mine" });
  await expect(async () => demoSql({ folder, statement: "SELECT 1" })).rejects.toThrow(
    problemLike("NO_DEMO", `${folder} is not a folder that the demo made`, `\`coldtier demo --folder ${folder}\``),
  );
  expect(readdirSync(folder)).toEqual(["coldtier.yml"]);
});

test("test:workspace says what it needs when there is no workspace", async () => {
  const { code, stderr } = await runScript("test/engines/workspace.ts", [], { cwd: folderWith() });
  expect([code, stderr]).toEqual([
    2,
    expect.stringMatching(/DATABRICKS_WAREHOUSE_ID.*COLDTIER_TEST_LAKEBASE.*DATABRICKS_TOKEN/s),
  ]);
});
