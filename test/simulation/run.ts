// npm run simulate -- [--stories N] [--seed S] [--real] [--no-shrink]: plays stories, and says how they ended.
import { randomInt } from "node:crypto";
import { readFileSync, rmSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import pMap from "p-map";
import { interruption, runNode, VITEST } from "../engines/launch.ts";
import { startPostgres } from "../engines/postgres.ts";
import { folderWith } from "../support/folder.ts";

/** A process plays no more than this, so that the cores finish together and failures show on the way. */
const BATCH = 50;

const options = new Command("npm run simulate --")
  .option("--stories <n>", "how many to play (default: 100, or 1 with --seed)", Number)
  .option("--seed <n>", "the first one's seed (default: a random one)", Number)
  .option("--real", "on a Postgres server, in place of PGlite")
  .option("--no-shrink", "print a failing story whole, which is quicker")
  .parse(["", "", ...process.argv.splice(2)])
  .opts();
const { seed = randomInt(2 ** 30), stories = options.seed === undefined ? 100 : 1 } = options;
if (!Number.isInteger(seed + stories) || stories < 1) throw new Error("--stories and --seed take whole numbers.");

const size = Math.min(BATCH, Math.ceil(stories / availableParallelism()));
const seeds = Array.from({ length: stories }, (_, index) => seed + index);
const batches = Array.from({ length: Math.ceil(stories / size) }, (_, at) => seeds.slice(at * size, (at + 1) * size));

const signal = interruption();
const folder = folderWith({ endings: "" });
const server = options.real ? await startPostgres() : undefined;
try {
  const env = {
    ...(server && { ...server.env, COLDTIER_TEST_ENGINES: "real" }),
    COLDTIER_TEST_TURN: "",
    COLDTIER_SHRINK: options.shrink ? "yes" : "no",
    COLDTIER_ENDINGS: join(folder, "endings"),
  };
  const vitest = [...VITEST, "test/simulation/stories", "--reporter=dot"];
  const codes = await pMap(batches, (batch) => runNode(vitest, { ...env, COLDTIER_SEEDS: String(batch) }, signal), {
    concurrency: availableParallelism(),
  });
  const endings = readFileSync(env.COLDTIER_ENDINGS, "utf8").match(/(?<=\t).+/g) ?? [];
  console.log(`Seeds ${seed} to ${seeds.at(-1)} ended:`);
  for (const ending of new Set(endings.toSorted()))
    console.log(`${String(endings.filter((each) => each === ending).length).padStart(7)} ${ending}`);
  process.exitCode = Math.max(...codes);
} finally {
  await server?.stop();
  rmSync(folder, { recursive: true });
}
