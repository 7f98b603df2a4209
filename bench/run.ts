// npm run bench [--quick] [name…]: runs the benchmarks on Postgres and Spark.
import { fileURLToPath } from "node:url";
import { runNode, withEngines } from "../test/engines/launch.ts";
import { SPARK_FOR_BENCHMARKS } from "../test/engines/spark.ts";

const MAIN = ["--import", "tsx", fileURLToPath(new URL("main.ts", import.meta.url))];

process.exitCode = await withEngines({ postgres: {}, spark: SPARK_FOR_BENCHMARKS }, (env, signal) =>
  runNode(MAIN, env, signal),
);
