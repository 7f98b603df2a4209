import { appendFileSync } from "node:fs";
import { test } from "vitest";
import { play } from "./play.ts";
import { shrink } from "./shrink.ts";
import { storyOf } from "./story.ts";

// `npm run simulate` sets these.
const { COLDTIER_SEEDS = "1,2,3,4", COLDTIER_SHRINK = "yes", COLDTIER_ENDINGS } = process.env;

test.for(COLDTIER_SEEDS.split(",").map(Number))("seed %i", { timeout: 900_000 }, async (seed) => {
  const story = storyOf(seed);
  const ending = await play(story).catch((fault: Error) => fault);
  const failed = ending instanceof Error;
  if (COLDTIER_ENDINGS) appendFileSync(COLDTIER_ENDINGS, `${JSON.stringify({ seed, ...(!failed && ending) })}\n`);
  if (!failed) return;
  const cause = COLDTIER_SHRINK === "yes" ? await shrink(story, ending) : ending;
  throw new Error(`To play it again: npm run simulate -- --seed ${seed}`, { cause });
});
