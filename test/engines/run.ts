// run.ts <suite>[,<suite>…] [vitest arguments]: runs each suite on servers of its own, and goes on after one that fails.
import { INTERRUPTED, interruption, runNode, VITEST, withEngines } from "./launch.ts";
import { QUICK_LOGINS, THROWAWAY_DATA } from "./postgres.ts";
import { SMALL_DATA } from "./spark.ts";
import { choose, SUITES, type Suite, type SuiteName } from "./suites.ts";

function runSuite(name: SuiteName) {
  const { engines, postgres: version }: Suite = SUITES[name];
  const vitest = (env: object, signal: AbortSignal) => runNode(VITEST, { ...env, ...choose(name) }, signal);
  if (engines === "embedded") return vitest({}, interruption());
  const tuning = engines === "real" ? { postgres: THROWAWAY_DATA, spark: SMALL_DATA } : { postgres: QUICK_LOGINS };
  return withEngines({ ...tuning, version }, vitest);
}

const names = process.argv.splice(2, 1)[0].split(",") as SuiteName[];
const failed: SuiteName[] = [];
for (const name of names) {
  if (names.length > 1) console.log(`\n== The suite ${name}`);
  const code = await runSuite(name);
  if (code === 0) continue;
  failed.push(name);
  process.exitCode = code;
  if (code === INTERRUPTED) break;
}
if (names.length > 1) console.log(failed.length > 0 ? `Did not pass: ${failed.join(", ")}.` : "Every suite passed.");
