import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";

const source = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** Runs a TypeScript file of the project in a process of its own, with no terminal and only these variables. */
export function runScript(path: string, args: string[], { cwd = ".", env = {} } = {}) {
  const node = ["--import", source("node_modules/tsx/dist/loader.mjs"), source(path), ...args];
  return new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) => {
    execFile(
      process.execPath,
      node,
      { cwd, env: { PATH: process.env.PATH, HOME: cwd, ...env } },
      (error, stdout, stderr) => resolve({ code: error?.code ?? 0, stdout, stderr }),
    );
  });
}

export const coldtier = (args: string[], options: Parameters<typeof runScript>[2]) =>
  runScript("src/cli/main.ts", args, options);
