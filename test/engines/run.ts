// npm run test:engines [vitest arguments]: runs the tests on Postgres and Spark, which it installs, starts and stops.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { startPostgres } from "./postgres.ts";
import type { Service } from "./processes.ts";
import { startSpark } from "./spark.ts";
import { interruption, runVitest } from "./vitest.ts";

const signal = interruption();
const folder = mkdtempSync(join(tmpdir(), "coldtier-spark-"));
const services: Service[] = [];
try {
  for (const start of [() => startPostgres(), () => startSpark(folder)]) {
    if (!signal.aborted) services.push(await start());
  }
  const env = Object.assign({ COLDTIER_TEST_ENGINES: "real" }, ...services.map((service) => service.env));
  process.exitCode = await runVitest(env, signal);
} catch (error) {
  if (!signal.aborted) console.error(error);
  process.exitCode = signal.aborted ? 130 : 1;
} finally {
  await Promise.allSettled(services.map((service) => service.stop()));
  rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
}
