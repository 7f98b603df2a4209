import { expect, test } from "vitest";
import { overwrittenVersions } from "../../../src/history/versions.ts";
import { deployViews, refresh } from "../../../src/index.ts";
import { lakehouseFailure } from "../../../src/lakehouse/failure.ts";
import { takeAdvice } from "../../support/advice.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";
import { projectOn } from "../../support/lake.ts";

const DAY = 86_400_000;

/** A history that was overwritten just now, on an engine that refuses the version before for its age. */
async function overwritten(committedAt: Date) {
  const archive = await openArchive({ events: inserts(reading(1)) });
  await archive.history.overwrite(inserts([reading(2)[0], "7"]), { time: "TIMESTAMP", device: "STRING" });
  const lakehouse = {
    ...archive.lakehouse,
    versions: async () => [
      { version: 5, committedAt: new Date(), operation: "wal2delta.resnapshot", rewrites: true },
      { version: 4, committedAt, operation: "wal2delta.append", rewrites: false },
    ],
    async columns(table, version) {
      if (version === undefined) return archive.lakehouse.columns(table);
      throw lakehouseFailure(new Error("[DELTA_UNSUPPORTED_TIME_TRAVEL_BEYOND_DELETED_FILE_RETENTION_DURATION]"));
    },
  };
  return projectOn({ ...archive.lake, lakehouse });
}

test("a version that is too old to read stops a migration only if the last refresh may have missed it", async () => {
  const idle = await overwritten(new Date(Date.now() - 40 * DAY));
  expect((await refresh(idle)).tables[0].problem?.hint).toContain("nothing to drain");
  expect((await deployViews(idle)).tables[0].outcome).toBe("migrated");

  const busy = await overwritten(new Date(Date.now() - 1000));
  for (const dryRun of [true, false]) {
    expect((await deployViews(busy, { dryRun })).tables[0].problem).toMatchObject({ code: "DRAIN_TOO_LATE" });
  }
  const { problem } = (await deployViews(busy)).tables[0];
  expect(problem?.hint).toContain("SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = 'interval 8 days');");
  expect(await takeAdvice(busy, problem?.hint, "metrics", "--skip-drain")).toContain("may be missing");
});

test("of a long Delta log, only as much is read as the search needs", async () => {
  const now = Date.now();
  const limits: number[] = [];
  const commit = (age: number) => ({
    version: 500_000 - age,
    committedAt: new Date(now - age * 15_000),
    rewrites: [3, 999, 9000, 200_000].includes(age),
  });
  const lakehouse = {
    versions: async (_, length) => limits.push(length) && Array.from({ length }, (_, age) => commit(age)),
  };
  const found = [];
  for await (const each of overwrittenVersions(lakehouse, {}, new Date(now - 3_600_000).toISOString())) {
    found.push([each.version, (now - each.committedAt.getTime()) / 15_000, limits.length]);
  }
  expect(found).toEqual([
    [499_996, 4, 1],
    [499_000, 1000, 2],
    [490_999, 9001, 2],
  ]);
  expect(limits).toEqual([1000, 10_000]);
});
