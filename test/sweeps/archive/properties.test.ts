import fc from "fast-check";
import { test } from "vitest";
import { ON_DUCKDB } from "../../support/lake.ts";
import { play, workloads } from "./workload.ts";

// A run takes a second or two on DuckDB, and minutes on Spark.
const { usual, actions } = ON_DUCKDB ? { usual: 8, actions: 10 } : { usual: 1, actions: 6 };
const runs = Number(process.env.COLDTIER_TEST_RUNS ?? usual);
const seed = Number(process.env.COLDTIER_TEST_SEED ?? 1);

test.concurrent.for([false, true])(
  "the view and the archive equal the model (keyed: %s)",
  { timeout: runs * (ON_DUCKDB ? 60_000 : 1_800_000) },
  async (keyed) => {
    const property = fc.asyncProperty(workloads(actions), (workload) => play({ ...workload, keyed }));
    await fc.assert(property, {
      seed: seed + Number(keyed),
      numRuns: runs,
      endOnFailure: !ON_DUCKDB,
      includeErrorInReport: true,
    });
  },
);
