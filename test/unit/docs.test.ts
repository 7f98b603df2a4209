import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test, vi } from "vitest";
import { parse, stringify } from "yaml";
import { commandsOf } from "../../scripts/reference.ts";
import { createProgram } from "../../src/cli/program.ts";
import { parseConfig } from "../../src/config/load.ts";
import { VERSION } from "../../src/package.ts";
import { LAKEHOUSE } from "../support/jobs.ts";
import { blocksOf, PAGES } from "../support/manual.ts";

const read = (path: string) => readFileSync(path, "utf8");
const FILES = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", ...PAGES.map((page) => `docs/${page}.md`)];

const headingsOf = (path: string) => [...read(path).matchAll(/^#+ (.*)/gm)].map(([, heading]) => heading);
const anchorOf = (heading: string) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, "")
    .replaceAll(" ", "-");

test("every link leads to a file and a heading, and the README to every page", () => {
  const links = FILES.flatMap((file) =>
    [...read(file).matchAll(/\]\((?!http)([^)#]*)#?([^)]*)\)/g)].map(([, path, anchor]) => ({
      file,
      path: path ? join(dirname(file), path) : file,
      anchor,
    })),
  );
  const isDead = ({ path, anchor }) =>
    !existsSync(path) || (anchor && !headingsOf(path).map(anchorOf).includes(anchor));
  expect(links.filter(isDead)).toEqual([]);
  expect(
    FILES.slice(1).filter((page) => !links.some(({ file, path }) => file === "README.md" && path === page)),
  ).toEqual([]);
});

test("every page and heading that the source cites is there", () => {
  const cited = execFileSync("grep", ["-rhoE", '("[^"]+" in )?docs/[a-z-]+\\.md', "src"], { encoding: "utf8" })
    .trim()
    .split("\n");
  const isDead = (citation: string) => {
    const [, heading, path] = /(?:"(.*)" in )?(.*)/.exec(citation) ?? [];
    return !existsSync(path) || (heading && !headingsOf(path).includes(heading));
  };
  expect(cited.filter(isDead)).toEqual([]);
});

test("every command that the docs quote has the flags that they give it", () => {
  const program = createProgram();
  const commands = commandsOf(program).reverse();
  const nameOf = (command) =>
    command.parent === program ? command.name() : `${command.parent.name()} ${command.name()}`;
  const quoted = FILES.flatMap((file) => [...read(file).matchAll(/(?:`|^|--no )(?:coldtier )?([a-z][^`#\n>|]*)/gm)]);
  const uses = quoted.flatMap(([, line]) => {
    const command = commands.find((each) => line.startsWith(`${nameOf(each)} `));
    const known = [command, command?.parent, program].flatMap((each) => each?.options.map(({ long }) => long) ?? []);
    const flags = command ? (line.match(/(?<= )--[\w-]+/g) ?? []) : [];
    return flags.map((flag) => ({ line, isKnown: known.includes(flag) }));
  });
  expect(uses.length).toBeGreaterThan(100);
  expect(uses.filter(({ isKnown }) => !isKnown)).toEqual([]);
});

test("every part of a configuration in the docs loads", () => {
  const parts = FILES.flatMap((file) => blocksOf(read(file), "yaml").map(({ body }) => parse(body)));
  const settings = parts.filter((part) => !part.on);
  expect(settings.length).toBeGreaterThan(6);
  for (const part of settings)
    expect(() => parseConfig(stringify({ ...parse(LAKEHOUSE), ...part }), "coldtier.yml")).not.toThrow();
});

test("the changelog's newest release is this version", () =>
  expect(headingsOf("CHANGELOG.md").find((heading) => /^\d/.test(heading))).toBe(VERSION));

test("completion prints a script, and answers its questions about commands and flags", async () => {
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  async function printed(...args: string[]) {
    log.mockClear();
    await createProgram().parseAsync(args, { from: "user" });
    return log.mock.calls.join("\n");
  }
  expect(await printed("completion", "bash")).toContain("complete -F __coldtier_complete coldtier");
  const offered = async (...words: string[]) => (await printed("complete", "--", ...words)).match(/^[\w-]+/gm);
  expect([await offered("sync", "res"), await offered("deploy-views", "metrics", "--w")]).toEqual([
    ["resnapshot"],
    ["--wait"],
  ]);
});
