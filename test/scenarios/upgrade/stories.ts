// What must hold of each release's frozen data. The tests here tell these on DuckDB, and test/release/upgrade on Spark.
import { expect } from "vitest";
import { evict, maintain, refresh, status, verify } from "../../../src/index.ts";
import { ALL_FROZEN_ROWS, FROZEN_COLUMNS, FROZEN_ROWS, type Frozen, ROLLUP } from "../../support/frozen.ts";
import { type FrozenTended, TENDED_ROWS } from "../../support/frozen-tended.ts";
import { asPrinted, rowsOf } from "../../support/history.ts";
import { refreshByJob } from "../../support/job.ts";
import { refreshRollup } from "../../support/world.ts";

const problemsOf = ({ tables }) => tables.flatMap((table) => table.problems ?? table.problem ?? []);

/** It needs both tables. */
export async function firstReleaseOpens(world: Frozen) {
  const { project, lake } = world;
  expect(problemsOf(await maintain(project))).toEqual([]);
  await world.expectArchived(ALL_FROZEN_ROWS);

  // A row that comes and goes at the time of each frozen one has the view and the job recompute those.
  await world.write(`
    INSERT INTO lakets_cdf._shadow_metrics (time, device) VALUES ${ALL_FROZEN_ROWS.map(([time]) => `('${time}', 'x')`)};
    DELETE FROM lakets_cdf._shadow_metrics WHERE device = 'x';
    INSERT INTO metrics VALUES ('2024-03-06Z', 'd3', 6.5);
    ${refreshRollup("metrics_hourly")}`);
  const rows = [...ALL_FROZEN_ROWS, ["2024-03-06 00:00:00Z", "d3", "6.5", null, null, null]];
  const { level__v1, note, ...present } = FROZEN_COLUMNS;
  const viewed = rows.map((row) => row.slice(0, 4));
  expect(await rowsOf(lake, "metrics_all", present)).toEqual(await asPrinted(lake, viewed, present));
  for (const table of ["metrics", ROLLUP])
    expect(await refreshByJob(project, table)).toMatchObject({ outcome: "done" });
  await world.expectArchived(rows);
  await world.expectArchived(
    [...FROZEN_ROWS.cold, ...FROZEN_ROWS.hot, ...rows.slice(-1)].map(([time, device]) => [time, device, "1"]),
    { bucket: "TIMESTAMP", device: "STRING", n: "BIGINT" },
    ROLLUP,
  );
  expect(problemsOf(await verify(project, { strict: true }))).toEqual([]);
}

/** Runs retention on every chunk, and returns the days of March that `metrics` then has rows of. */
async function retain({ run, query }: FrozenTended) {
  const dropAfter = (age: string) => `UPDATE lakets._policy_registry SET config = config || '{"drop_after": "${age}"}'`;
  await run(`${dropAfter("2 days")}; SELECT lakets.execute_retention('metrics'); ${dropAfter("18250 days")}`);
  const days = await query(
    "SELECT DISTINCT extract(day FROM time AT TIME ZONE 'UTC')::int AS day FROM metrics ORDER BY 1",
  );
  return days.map(({ day }) => day);
}

export async function secondReleaseOpens(world: FrozenTended) {
  const { project, feed, expectRows } = world;
  const { left, refreshed } = TENDED_ROWS;
  async function expectRefreshed(rows = refreshed) {
    await expectRows("archive", rows);
    await expectRows("all", rows);
  }
  await expectRows("archive", left);
  await expectRows("all", refreshed);

  // Reading names both steps, and takes neither.
  expect(problemsOf(await status(project))).toMatchObject(
    ["levels", "metrics"].map((table) => ({
      code: "UPGRADE_DUE",
      hint: expect.stringContaining(`\`coldtier deploy-views ${table}\``),
    })),
  );
  expect(project.warnings()).toEqual([expect.stringContaining("an earlier release's. `coldtier install`")]);
  expect(await world.query("SELECT coldtier.version()")).toEqual([{ version: 1 }]);

  expect(problemsOf(await refresh(project))).toEqual([]);
  await expectRefreshed();

  // Only the lease's partition has the twins, and they were asked for by their device.
  await world.run("UPDATE coldtier.lease SET expires_at = now()");
  expect((await evict(project)).tables).toMatchObject([{ chunks: [{ action: "evict", rows: 2, problem: undefined }] }]);
  // Of the three chunks, one was cleared, one restored, and one written to since it was cleared.
  expect(await retain(world)).toEqual([3, 7]);

  // The erasure's delete arrives, and a write through LakeTS' own trigger.
  await world.run("UPDATE levels SET value = 4");
  await feed.flush();
  const corrected = { ...refreshed, levels: refreshed.levels.with(1, ["2024-03-02 01:00:00Z", "d1", "4"]) };
  await expectRows("all", corrected);
  expect(await refreshByJob(project)).toMatchObject({ outcome: "done", eventsRead: 1, rowsAdded: 0, rowsRemoved: 0 });
  await expectRows("archive", { metrics: refreshed.metrics });

  // The fourth to the sixth day are sealed on the release's clearances, and the last two leave the shadow.
  // On a busy Spark the pass takes so long that a feed which stood still would count as stuck.
  const delivering = setInterval(feed.flush, 5000);
  expect((await maintain(project).finally(() => clearInterval(delivering))).tables).toMatchObject([
    { table: "levels", problems: [], gate: "kept", mirror: "installed", cleared: 1 },
    {
      table: "metrics",
      problems: [],
      gate: "kept",
      mirror: "installed",
      cleared: 2,
      sealed: 4,
      pruned: 2,
      expiredRows: 0,
    },
  ]);
  expect(
    await world.query("SELECT has_table_privilege('application', 'lakets_cdf._shadow_metrics', 'DELETE') AS may"),
  ).toEqual([{ may: false }]);
  await feed.flush();

  // The whole history has the erased, kept and pruned rows' events.
  expect(problemsOf(await refresh(project, { full: true }))).toEqual([]);
  await expectRefreshed(corrected);
  expect(problemsOf(await verify(project, { strict: true }))).toEqual([]);
}
