import { readFileSync } from "node:fs";
import { Ajv } from "ajv";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { GENERATED_FILES } from "../../scripts/generated.ts";
import { afterHelp, commandsOf } from "../../scripts/reference.ts";
import { createProgram } from "../../src/cli/program.ts";
import { SCHEMA_URL } from "../../src/config/json-schema.ts";
import { parseConfig } from "../../src/config/load.ts";
import { generate } from "../../src/jobs/generate.ts";

const read = (path: string | URL) => readFileSync(path, "utf8");

describe("`npm run generate` has been run", () => {
  test.each(Object.entries(GENERATED_FILES))("%s", (path, render) => expect(read(path)).toBe(render()));

  test("the example bundle", () => {
    const { files } = generate({ check: true });
    expect(files).toContainEqual({ path: "databricks.yml", action: "keep" });
    expect(files.filter(({ action }) => action !== "keep")).toEqual([]);
  });
});

test("every command's help has an example of that command", () => {
  const commands = commandsOf(createProgram());
  expect(commands.map((command) => command.name())).toContain("generate");
  const lacking = commands.filter((command) => !new RegExp(`coldtier .*${command.name()}`).test(afterHelp(command)));
  expect(lacking.map((command) => command.name())).toEqual([]);
});

describe("the JSON Schema", () => {
  const accepts = (text: string) =>
    new Ajv({ allowUnionTypes: true }).validate(JSON.parse(read(new URL(SCHEMA_URL))), parse(text));

  test("and the loader accept the example and the manual's files", () => {
    const pages = ["docs/configuration.md", "docs/deploying.md"].map(read).join("");
    const files = [
      read("coldtier.yml"),
      ...[...pages.matchAll(/```yaml\n(lakehouse:[^`]*)```/g)].map(([, text]) => text),
    ];
    expect(files.length).toBeGreaterThanOrEqual(3);
    for (const text of files) expect([accepts(text), parseConfig(text, "coldtier.yml").exclude]).toEqual([true, []]);
  });

  test.each([
    ["tables: { metrics: , orders: { key: id } }\nlakehouse: { warehouse_id: 1234 }", true],
    ["tables: { metrics: { retension: 30d } }", false],
    ["tables: { metrics: { max_removed: many } }", false],
    ["targets: { dev: { lakehose: {} } }", false],
  ])("on %j", (text, valid) => expect(accepts(text)).toBe(valid));
});
