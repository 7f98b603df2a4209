import { appendFileSync } from "node:fs";
import fc from "fast-check";
import { test } from "vitest";
import { ENGINES } from "../support/lake.ts";
import { play } from "./play.ts";
import { stories } from "./story.ts";

const { COLDTIER_SEEDS, COLDTIER_SHRINK = "yes", COLDTIER_ENDINGS } = process.env;
const QUICK = Array.from({ length: ENGINES === "embedded" ? 24 : 4 }, (_, index) => index + 1);

test.for(COLDTIER_SEEDS?.split(",").map(Number) ?? QUICK)("seed %i", { timeout: 1_800_000 }, async (seed) => {
  let ending = "failed";
  const property = fc.asyncProperty(stories, async (story) => {
    ending = await play(story);
  });
  const { failed, errorInstance } = await fc.check(property, {
    seed,
    numRuns: 1,
    unbiased: true,
    endOnFailure: COLDTIER_SHRINK !== "yes",
  });
  if (COLDTIER_ENDINGS) appendFileSync(COLDTIER_ENDINGS, `${seed}\t${failed ? "failed" : ending}\n`);
  if (failed) throw new Error(`To play it again: npm run simulate -- --seed ${seed}`, { cause: errorInstance });
});
