import tab from "@bomb.sh/tab/commander";
import type { Command } from "commander";
import { examples } from "./run.ts";

/** It completes the commands that the program has by now. */
export function addCompletion(program: Command): void {
  tab(program, { completionCommandName: "completion" });
  program.commands
    .find((each) => each.name() === "completion")
    ?.description("print a script that completes commands and flags in your shell")
    .addHelpText("after", examples("completion zsh > ~/.coldtier.zsh   # then source it in ~/.zshrc"));
}
