import { expect, test } from "vitest";
import { runScript } from "../support/cli.ts";

// Its library writes to the console, so it needs a process of its own.
const coldtier = (line: string) => runScript("src/cli/main.ts", line.split(" "));

test("it prints a script for the shell", async () => {
  expect(await coldtier("completion zsh")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("#compdef coldtier"),
  });
});
