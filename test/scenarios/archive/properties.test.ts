import fc from "fast-check";
import { test } from "vitest";
import { ENGINES } from "../../support/lake.ts";
import { play, workloads } from "./workload.ts";

// A run takes under a second on DuckDB, and over a minute on Spark.
const { runs, actions } = ENGINES === "embedded" ? { runs: 100, actions: 10 } : { runs: 1, actions: 6 };
const seed = Number(process.env.COLDTIER_TEST_SEED ?? 1);

test.concurrent.for([false, true])(
  "the view and the archive equal the model (keyed: %s)",
  { timeout: 900_000 },
  async (keyed) => {
    const property = fc.asyncProperty(workloads(actions), (workload) => play({ ...workload, keyed }));
    await fc.assert(property, { seed: seed + Number(keyed), numRuns: runs, endOnFailure: ENGINES !== "embedded" });
  },
);
