import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";

const VITEST = fileURLToPath(new URL("../../node_modules/vitest/vitest.mjs", import.meta.url));

/** Set off by Ctrl-C or a kill, which then leave this process time to clean up. */
export function interruption() {
  const controller = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => controller.abort());
  return controller.signal;
}

/** Runs vitest with this process' arguments, and returns its exit code. */
export async function runVitest(env: Record<string, string>, signal: AbortSignal): Promise<number> {
  if (signal.aborted) return 130;
  const args = [VITEST, "run", ...process.argv.slice(2)];
  const child = spawn(process.execPath, args, { stdio: "inherit", env: { ...process.env, ...env } });
  signal.addEventListener("abort", () => child.kill("SIGINT"));
  const [code] = await once(child, "exit");
  return signal.aborted ? 130 : (code ?? 1);
}
