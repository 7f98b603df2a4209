// npm run simulate -- [--stories N] [--seed S] [--no-shrink]: plays stories on a Postgres server, and says how they ended.
import { randomInt } from "node:crypto";
import { readFileSync, rmSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import pMap from "p-map";
import { runNode, VITEST, withEngines } from "../engines/launch.ts";
import { QUICK_LOGINS } from "../engines/postgres.ts";
import { folderWith } from "../support/folder.ts";
import type { Ending } from "./play.ts";

/** A process plays no more than this, so that the cores finish together and failures show on the way. */
const BATCH = 25;

const options = new Command("npm run simulate --")
  .option("--stories <n>", "how many to play (default: 100, or 1 with --seed)", Number)
  .option("--seed <n>", "the first one's seed (default: a random one)", Number)
  .option("--no-shrink", "print a failing story whole, which is quicker")
  .parse(["", "", ...process.argv.splice(2)])
  .opts();
const { seed = randomInt(2 ** 30), stories = options.seed === undefined ? 100 : 1 } = options;
if (!Number.isInteger(seed + stories) || stories < 1) throw new Error("--stories and --seed take whole numbers.");

const size = Math.min(BATCH, Math.ceil(stories / availableParallelism()));
const seeds = Array.from({ length: stories }, (_, index) => seed + index);
const batches = Array.from({ length: Math.ceil(stories / size) }, (_, at) => seeds.slice(at * size, (at + 1) * size));

function outcomeOf({ causes, excuses }: Partial<Ending>) {
  if (!excuses) return "failed";
  return causes ? `ended with ${causes}, after a loss that people caused` : "ended exact";
}

function printTally(title: string, names: string[]) {
  console.log(title);
  for (const name of new Set(names.toSorted()))
    console.log(`${String(names.filter((each) => each === name).length).padStart(7)} ${name}`);
}

function report(file: string) {
  const endings: Partial<Ending>[] = (readFileSync(file, "utf8").match(/.+/g) ?? []).map((line) => JSON.parse(line));
  const excuses = endings.flatMap((ending) => ending.excuses ?? []);
  printTally(`Of seeds ${seed} to ${seeds.at(-1)}:`, endings.map(outcomeOf));
  printTally("Acts that excused something:", excuses);
}

const folder = folderWith({ endings: "" });
process.exitCode = await withEngines({ postgres: QUICK_LOGINS }, async (server, signal) => {
  const env = { ...server, COLDTIER_SHRINK: options.shrink ? "yes" : "no", COLDTIER_ENDINGS: join(folder, "endings") };
  const vitest = [...VITEST, "test/simulation/stories", "--reporter=dot"];
  const codes = await pMap(batches, (batch) => runNode(vitest, { ...env, COLDTIER_SEEDS: String(batch) }, signal), {
    concurrency: availableParallelism(),
  });
  report(env.COLDTIER_ENDINGS);
  return Math.max(...codes);
}).finally(() => rmSync(folder, { recursive: true }));
