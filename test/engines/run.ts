// npm run test:engines [--all] [vitest arguments]: runs the tests on Postgres and Spark.
import { runNode, VITEST, withEngines } from "./launch.ts";
import { takeTurn } from "./turns.ts";

const turn = takeTurn("real");
process.exitCode = await withEngines({ olderPostgres: true }, (env, signal) =>
  runNode(VITEST, { ...env, ...turn }, signal),
);
