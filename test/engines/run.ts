// npm run test:engines [vitest arguments]: runs the tests on Postgres and Spark.
import { runNode, VITEST, withEngines } from "./launch.ts";

process.exitCode = await withEngines({}, (env, signal) => runNode(VITEST, env, signal));
