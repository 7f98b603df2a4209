import { expect, test } from "vitest";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { METRICS } from "../../support/history.ts";
import { jobOf } from "../../support/job.ts";
import { ON_DUCKDB } from "../../support/lake.ts";

const KEY = ["time", "device"];
// Only a key's order could differ on Spark.
const runs = ON_DUCKDB
  ? [undefined, KEY].flatMap((key) => [
      [key, "cli"],
      [key, "job"],
    ])
  : [[KEY, "cli"]];

test.for(runs)("a _sort_by that starts again lower ends exact (key: %s, by the %s)", async ([key, runner]) => {
  const [old, corrected, last] = ["1", "2", "3"].map((cpu) => reading(3, "d1", cpu));
  const archive = await openArchive({ settings: { key }, events: inserts(reading(1), reading(2), old) });
  const { lakehouse, history } = archive;
  const refresh =
    runner === "job" ? await jobOf(archive) : async () => expect((await archive.refresh()).problem).toBeUndefined();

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
    await refresh();
    for (const suffix of ["archive", "current"]) await archive.expectRows([...rows], METRICS, suffix);
  }
});
