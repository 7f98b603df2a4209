import { execFileSync } from "node:child_process";
import { expect, vi } from "vitest";
import * as opening from "../../src/open.ts";
import type { Project } from "../../src/project.ts";
import { runInProcess } from "./in-process.ts";

/** A command line as a real shell splits it. */
export const wordsOf = (line: string) =>
  execFileSync("sh", ["-c", `printf '%s\\0' ${line}`], { encoding: "utf8" })
    .split("\0")
    .slice(0, -1);

/**
 * Runs a command line on the test's engines in place of those that a coldtier.yml would name.
 * Not for concurrent tests: it captures the process' output.
 */
export async function paste(project: Project, line: string) {
  const opened = vi
    .spyOn(opening, "withProject")
    .mockImplementation(async ({ onNotice }, work) =>
      work({ ...project, notify: (notice) => [project.notify(notice), onNotice?.(notice)] }),
    );
  const { status, stdout, stderr } = await runInProcess(wordsOf(line).slice(1)).finally(() => opened.mockRestore());
  return { code: status, output: stdout + stderr };
}

/** The commands that a message suggests: those in backticks, and those on a line of their own. */
export function commandsIn(advice = "") {
  return [...advice.matchAll(/`(coldtier [^`]+)`|^\s*(coldtier .+)$/gm)].map(([, quoted, line]) => quoted ?? line);
}

/** Pastes the first suggested command that contains `pick`. It must name the table and the target, and succeed. */
export async function takeAdvice(project: Project, advice: string | undefined, table: string, pick = "") {
  const line = commandsIn(advice).find((each) => each.includes(pick));
  expect(line, advice).toContain(` ${table}`);
  if (project.config.target) expect(line).toContain(`--target ${project.config.target}`);
  const { code, output } = await paste(project, String(line));
  expect(code, `${line}\n${output}`).toBe(0);
  return output;
}
