import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { startPostgres } from "./postgres.ts";
import type { Service } from "./processes.ts";
import { startSpark } from "./spark.ts";

type Env = Record<string, string>;

export const INTERRUPTED = 130;

/** Node's arguments for vitest. */
export const VITEST = [fileURLToPath(new URL("../../node_modules/vitest/vitest.mjs", import.meta.url)), "run"];

/** Set off by Ctrl-C or a kill, which then leave this process time to clean up. */
export function interruption() {
  const controller = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => controller.abort());
  return controller.signal;
}

/** Runs Node with `args` and then this process' own arguments, and returns its exit code. */
export async function runNode(args: string[], env: Env, signal: AbortSignal): Promise<number> {
  if (signal.aborted) return INTERRUPTED;
  const child = spawn(process.execPath, [...args, ...process.argv.slice(2)], {
    stdio: "inherit",
    env: { ...process.env, ...env },
  });
  signal.addEventListener("abort", () => child.kill("SIGINT"));
  const [code] = await once(child, "exit");
  return signal.aborted ? INTERRUPTED : (code ?? 1);
}

/** Installs and starts Postgres, and Spark if it has settings, runs `work`, and stops them however it ends. Returns an exit code. */
export async function withEngines(
  tuning: { postgres: Env; version?: number; spark?: Env },
  work: (env: Env, signal: AbortSignal) => Promise<number>,
) {
  const signal = interruption();
  const folder = mkdtempSync(join(tmpdir(), "coldtier-spark-"));
  const services: Service[] = [];
  try {
    const starts = [() => startPostgres(tuning.postgres, tuning.version)];
    if (tuning.spark) starts.push(() => startSpark(folder, tuning.spark));
    for (const start of starts) {
      services.push(await start());
      signal.throwIfAborted();
    }
    return await work(
      Object.assign(
        { COLDTIER_TEST_ENGINES: tuning.spark ? "real" : "postgres" },
        ...services.map((service) => service.env),
      ),
      signal,
    );
  } catch (error) {
    if (signal.aborted) return INTERRUPTED;
    console.error(error);
    return 1;
  } finally {
    await Promise.allSettled(services.map((service) => service.stop()));
    rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  }
}
