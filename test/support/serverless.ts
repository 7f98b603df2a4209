import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { setting } from "./lake.ts";

const RUNNER = fileURLToPath(new URL("serverless.py", import.meta.url));

/** Runs a Python file under Spark Connect, with no settings but `env`. The promise has the process as `child`. */
export function runServerless(file: string, parameters: readonly string[], env: Record<string, string>) {
  return promisify(execFile)(setting("COLDTIER_TEST_PYTHON"), [RUNNER, file, ...parameters], {
    env: { PATH: process.env.PATH, TZ: process.env.TZ, SPARK_REMOTE: setting("COLDTIER_TEST_SPARK_CONNECT"), ...env },
  });
}
