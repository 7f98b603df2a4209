import { vi } from "vitest";
import { createProgram } from "../../src/cli/program.ts";

/** Runs the command line in this process, where mocks apply. */
export async function runInProcess(args: string[]) {
  const output = { stdout: "", stderr: "" };
  const spies = Object.keys(output).map((name) =>
    vi.spyOn(process[name], "write").mockImplementation((text) => {
      output[name] += text;
      return true;
    }),
  );
  try {
    await createProgram().parseAsync(args, { from: "user" });
    return { ...output, status: process.exitCode };
  } finally {
    for (const spy of spies) spy.mockRestore();
    process.exitCode = undefined;
  }
}
