import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { enterFolder } from "../support/in-folder.ts";

const EXAMPLE = Object.fromEntries(["coldtier.yml", "coldtier.lock.json"].map((path) => [path, readFileSync(path)]));
const BUNDLE = readFileSync("databricks.yml", "utf8");

test("it writes the example's bundle, and --check exits 3 until it has", async () => {
  const coldtier = enterFolder(EXAMPLE);
  expect([(await coldtier("generate --check")).code, existsSync("databricks.yml")]).toEqual([3, false]);
  expect([(await coldtier("generate")).code, readFileSync("databricks.yml", "utf8")]).toEqual([0, BUNDLE]);
  expect((await coldtier("generate --check")).code).toBe(0);
});
