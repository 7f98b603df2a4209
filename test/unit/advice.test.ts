import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { createProgram } from "../../src/cli/program.ts";

// These two run before there is a project, and so have no table or target.
const verbs = createProgram()
  .commands.map((command) => command.name())
  .filter((verb) => verb !== "demo" && verb !== "init");
const SPELLED_OUT = new RegExp(`coldtier (${verbs.join("|")}|\\$\\{)(?!-)`);
const COMMENT = /^\s*(\/\/|\/?\*|COMMENT ON )/;

const offending = (text: string) => text.split("\n").filter((line) => SPELLED_OUT.test(line) && !COMMENT.test(line));

test("every suggested command is built by `command()`, which adds its table and target", () => {
  const samples = ['hint: "Run `coldtier deploy-views`."', "`coldtier sync enable ${name}`", "`coldtier ${verb}`"];
  expect(offending([...samples, "// coldtier refresh does", "the coldtier schema"].join("\n"))).toEqual(samples);

  const files = readdirSync("src", { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
  const found = files.flatMap((file) =>
    offending(readFileSync(`src/${file}`, "utf8")).map((line) => `${file}: ${line.trim()}`),
  );
  expect(found).toEqual([expect.stringMatching(/^cli\/run\.ts: .*Examples:/)]);
});
