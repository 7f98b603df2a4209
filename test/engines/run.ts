// npm run test:engines [--all] [vitest arguments]: runs the tests on Postgres and Spark.
import { execFileSync } from "node:child_process";
import { runNode, VITEST, withEngines } from "./launch.ts";
import { TURNS } from "./turns.ts";

const selection: Record<string, string> = {};
if (process.argv.length === 2) {
  const commit = execFileSync("git", ["rev-parse", "HEAD"], { encoding: "utf8" });
  const turn = process.env.COLDTIER_TEST_TURN ?? String(Number.parseInt(commit.slice(0, 8), 16) % TURNS);
  selection.COLDTIER_TEST_TURN = turn;
  console.log(`The slow tests take ${TURNS} turns, and this is turn ${turn}. With --all, none is skipped.`);
}
process.argv = process.argv.filter((argument) => argument !== "--all");

process.exitCode = await withEngines({ olderPostgres: true }, (env, signal) =>
  runNode(VITEST, { ...env, COLDTIER_TEST_TURN: "", ...selection }, signal),
);
