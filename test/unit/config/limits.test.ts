import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { folderWith } from "../../support/folder.ts";

const LOAD = `
  const { loadConfig } = await import("./src/config/load.ts");
  const answerTo = (path) => { try { loadConfig(path); } catch (error) { return error.code + " " + error.message; } };
  console.log(JSON.stringify(process.argv.slice(1).map(answerTo)));`;

const many = (length: number, each: (index: number) => string) => Array.from({ length }, (_, n) => each(n)).join("");

const FILES = [
  ["[", "[".repeat(1_000_000), "limit of 20 levels"],
  ["]", "]".repeat(500_000), "this ] closes nothing"],
  ["nested lists", "- ".repeat(500_000), "limit of 20 levels"],
  ["stray commas", many(24, (n) => `a${n}: [${",".repeat(4000)}]\n`), "Not YAML"],
  ["short values", many(100, (n) => `a${n}: [${"a,".repeat(4000)}]\n`), "limit of 100,000 values"],
  ["one long key", `? ${"k".repeat(500_000)}\n:\n${many(4000, (n) => `  a${n}: 1\n`)}`, "1,000 characters"],
  ["one long key, in the usual form", `${"k".repeat(500_000)}: 1`, "1024 chars"],
  ["20,000 targets", `targets:\n${many(20_000, (n) => `  t${n}: { default: no }\n`)}`, "100 targets"],
];

test("a file that is made to be costly is refused in a small heap, and in few words", async () => {
  const paths = FILES.map(([, text]) => join(folderWith({ "coldtier.yml": text }), "coldtier.yml"));
  const node = ["--max-old-space-size=160", "--import", "tsx", "--input-type=module", "--eval", LOAD, ...paths];
  const answers = JSON.parse((await promisify(execFile)(process.execPath, node)).stdout);
  for (const [index, [name, , says]] of FILES.entries()) {
    expect(answers[index], name).toMatch(/^CONFIG_INVALID /);
    expect(answers[index], name).toContain(says);
    expect(answers[index].length, name).toBeLessThan(10_000);
  }
});
