#!/usr/bin/env node
import { CommanderError } from "commander";
import { EXIT_CODES, type Problem } from "../errors.ts";
import { createProgram } from "./program.ts";
import { printJson } from "./terminal.ts";

try {
  await createProgram().parseAsync();
} catch (error) {
  if (!(error instanceof CommanderError)) throw error;
  // Commander has already printed the help, the version or the mistake.
  if (error.exitCode !== 0) {
    process.exitCode = EXIT_CODES.usage;
    const message = error.message.replace(/^error: /, "");
    const problem: Problem = { code: "USAGE", kind: "usage", message, hint: "See `coldtier --help`." };
    if (process.argv.includes("--json")) printJson({ error: problem });
  }
}
