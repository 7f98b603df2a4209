import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";

/** Into how many turns the slow tests of each set of engines fall, which tests are in all, which come round sooner, and which run only on request. */
const SUITES = {
  embedded: {
    turns: 6,
    always: /^test\/unit\/(?!archive\/|upgrade|jobs\/deploy|databricks\/warehouse|config\/limits)/,
    often: [],
    never: undefined,
  },
  real: {
    turns: 64,
    // The README's loop, the quick tests that need a real Postgres, and the bundled file's start.
    always:
      /^real test\/(real\/(readme|safety\/|health\/|mirror\/|sessions\/(give-way|match-values|reload)|reheat\/(?!job|faults|cli)|jobs\/(?!sql-files|maintenance|launcher))|.* on the wheel's Node)/,
    // The cases whose values or names could differ on Spark.
    often: [/^real .* awkward-names\.json/, /^real .* exact-values\.json/, /^real .* nulls-and-nan\.json/],
    // It takes longer than all the rest of a turn.
    never: /^real test\/real\/walk/,
  },
};

export type Suite = keyof typeof SUITES;

/** The environment for a run with this process' arguments, from which it takes `--all`. Without any, the commit picks a turn. */
export function takeTurn(suite: Suite): { COLDTIER_TEST_TURN: string } {
  const takesTurns = process.argv.length === 2;
  process.argv = process.argv.filter((argument) => argument !== "--all");
  if (!takesTurns) return { COLDTIER_TEST_TURN: "" };
  const { turns } = SUITES[suite];
  const commit = () => execFileSync("git", ["rev-parse", "HEAD"], { encoding: "utf8" });
  const turn = Number(process.env.COLDTIER_TEST_TURN ?? Number.parseInt(commit().slice(0, 8), 16)) % turns;
  console.log(`The slow tests take ${turns} turns, and this is turn ${turn}. With --all, none is skipped.`);
  return { COLDTIER_TEST_TURN: String(turn) };
}

/** Whether a test runs in this turn, by its project and file and its place there. Neighbours fall in different turns. */
export function isDue(
  suite: Suite,
  turn: number,
  { file, name, place }: { file: string; name: string; place: number },
) {
  const { turns, always, often, never } = SUITES[suite];
  const first = createHash("sha256").update(file).digest().readUInt16BE();
  const test = `${file} ${name}`;
  if (never?.test(test)) return false;
  return always.test(test) || often[turn % often.length]?.test(test) || (first + place) % turns === turn;
}
