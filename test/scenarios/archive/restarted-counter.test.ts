import { expect, test } from "vitest";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { METRICS } from "../../support/history.ts";
import { jobOf } from "../../support/job.ts";
import { ON_DUCKDB } from "../../support/lake.ts";

const KEY = ["time", "device"];
// Only a key's order could differ on Spark.
const runs = (ON_DUCKDB ? [undefined, KEY] : [KEY]).map((key) => ({ key }));

test.for(runs)(
  "a _sort_by that starts again lower ends exact by the CLI, and stops the job (key: $key)",
  async ({ key }) => {
    const [old, corrected, last] = ["1", "2", "3"].map((cpu) => reading(3, "d1", cpu));
    const archive = await openArchive({ settings: { key }, events: inserts(reading(1), reading(2), old) });
    const { lakehouse, history } = archive;
    const steps = [
      [
        [...transaction([old], [corrected]), ...deletes(reading(2))],
        [reading(1), corrected],
      ],
      [
        [...transaction([corrected], [last]), ...inserts(reading(2))],
        [reading(1), reading(2), last],
      ],
    ] as const;
    for (const [index, [events, rows]] of steps.entries()) {
      await history.append([...events]);
      if (index === 0)
        await lakehouse.query(sql`UPDATE ${qualified(history.table)} SET _sort_by = _sort_by - 5 WHERE _sort_by >= 3`);
      if (index === 0) await expect((await jobOf(archive))()).rejects.toThrow("(BEYOND_THE_JOB)");
      expect((await archive.refresh()).problem).toBeUndefined();
      for (const suffix of ["archive", "current"]) await archive.expectRows([...rows], METRICS, suffix);
    }
  },
);
