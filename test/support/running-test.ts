import { fileURLToPath } from "node:url";
import { expect } from "vitest";

/** Whether the running test's file is in this folder of test/. The benchmarks use the same helpers, outside any test. */
export const isTestIn = (folder: string) =>
  Boolean(
    process.env.VITEST &&
      expect.getState().testPath?.startsWith(fileURLToPath(new URL(`../${folder}/`, import.meta.url))),
  );
