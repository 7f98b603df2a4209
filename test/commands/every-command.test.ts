import { existsSync, readFileSync } from "node:fs";
import type { Command } from "commander";
import { expect, test } from "vitest";
import { createProgram } from "../../src/cli/program.ts";

/** The words of each command that does something itself, as `sync enable` does and `sync` does not. */
function linesOf(command: Command): string[] {
  const own = command.commands.length === 0 || command.options.length > 0 ? [command.name()] : [];
  return [...own, ...command.commands.flatMap(linesOf).map((line) => `${command.name()} ${line}`)];
}

test("each command is run by the scenario that has its name", () => {
  const program = createProgram();
  const lines = program.createHelp().visibleCommands(program).flatMap(linesOf);
  const isRun = (line: string) => {
    const file = new URL(`${line.split(" ")[0]}.test.ts`, import.meta.url);
    return existsSync(file) && new RegExp(`coldtier\\(["'\`]${line}[ "'\`]`).test(readFileSync(file, "utf8"));
  };
  expect(lines).toContain("sync enable");
  expect(lines.filter((line) => line !== "help" && !isRun(line))).toEqual([]);
});
