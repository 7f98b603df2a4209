import type { Command } from "commander";
import { exitCodeFor, type Problem, toProblem } from "../errors.ts";
import { type OpenOptions, withProject } from "../open.ts";
import type { Project } from "../project.ts";
import { withNotices } from "./notices.ts";
import { type Line, print, printJson, Styled } from "./terminal.ts";

interface GlobalFlags {
  config?: string;
  target?: string;
  profile?: string;
  json?: boolean;
  verbose?: boolean;
}

/** What a command hands back to be printed. */
export interface Output {
  /** The library's result, which `--json` prints as it is. */
  result: unknown;
  lines: readonly Line[];
  /** Printed to stderr. They decide the exit code, unless `exitCode` is given. */
  problems?: readonly (Problem | undefined)[];
  exitCode?: number;
  /** Printed last of all, where it stays on the screen. */
  summary?: readonly Line[];
}

/** Runs a command that needs no configuration file: prints its output or its error, and sets the exit code. */
export async function run(command: Command, work: (options: OpenOptions) => Promise<Output>): Promise<void> {
  const flags = command.optsWithGlobals<GlobalFlags>();
  const interruption = new AbortController();
  // The first Ctrl-C lets work stop at a safe point. A second one finds no listener, and ends the process.
  const interrupt = () => interruption.abort();
  process.once("SIGINT", interrupt);

  let output: Output;
  try {
    const { config, target, profile } = flags;
    output = await withNotices(flags, (onNotice) =>
      work({ config, target, profile, signal: interruption.signal, onNotice }),
    );
  } catch (error) {
    const problem = toProblem(error);
    output = { result: { error: problem }, lines: [], problems: [problem] };
  } finally {
    process.off("SIGINT", interrupt);
  }

  if (flags.json) printJson(output.result);
  else print(process.stdout, output.lines);
  for (const problem of output.problems ?? []) if (problem) print(process.stderr, describe(problem));
  if (!flags.json && output.summary) print(process.stdout, output.summary);
  process.exitCode = output.exitCode ?? exitCodeFor(output.problems ?? []);
}

/** Runs a command on the project that the global flags name. */
export function runInProject(command: Command, work: (project: Project) => Promise<Output>): Promise<void> {
  return run(command, (options) => withProject(options, work));
}

function describe({ table, message, hint }: Problem): Line[] {
  const cause = [new Styled("error: ", "red"), table ? `${table}: ${message}` : message];
  return hint ? [cause, hint.replace(/^/gm, "  ")] : [cause];
}

/** The text for `addHelpText("after", …)`. */
export function examples(...commands: string[]): string {
  return `\nExamples:\n${commands.map((command) => `  coldtier ${command}`).join("\n")}`;
}
