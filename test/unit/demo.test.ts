import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { prepareFolder } from "../../src/demo/folder.ts";
import { runScript } from "../support/cli.ts";
import { folderWith } from "../support/folder.ts";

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
