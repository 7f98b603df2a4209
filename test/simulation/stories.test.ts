import { appendFileSync } from "node:fs";
import fc from "fast-check";
import { test } from "vitest";
import { ENGINES } from "../support/lake.ts";
import { play } from "./play.ts";
import { shrink } from "./shrink.ts";
import { type Story, stories } from "./story.ts";

const { COLDTIER_SEEDS, COLDTIER_SHRINK = "yes", COLDTIER_ENDINGS } = process.env;
const QUICK = Array.from({ length: ENGINES === "embedded" ? 12 : 4 }, (_, index) => index + 1);

const faultOf = (story: Story) =>
  play(story).then(
    () => undefined,
    (fault: Error) => fault,
  );

test.for(COLDTIER_SEEDS?.split(",").map(Number) ?? QUICK)("seed %i", { timeout: 900_000 }, async (seed) => {
  const [story] = fc.sample(stories, { seed, numRuns: 1, unbiased: true });
  const ending = await play(story).catch((fault: Error) => fault);
  const failed = typeof ending !== "string";
  if (COLDTIER_ENDINGS) appendFileSync(COLDTIER_ENDINGS, `${seed}\t${failed ? "failed" : ending}\n`);
  if (!failed) return;
  const cause = COLDTIER_SHRINK === "yes" ? await shrink(story, ending, faultOf) : ending;
  throw new Error(`To play it again: npm run simulate -- --seed ${seed}`, { cause });
});
