import { expect, test } from "vitest";
import { deployViews, evict, generate, refresh, reheat, status } from "../../../src/index.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { ALL_FROZEN_ROWS, FROZEN_ROWS, openFrozen, ROLLUP } from "../../support/frozen.ts";
import { readerOf } from "../../support/frozen-files.ts";
import { refreshByJob, runSqlFile } from "../../support/job.ts";
import { firstReleaseOpens } from "./stories.ts";

const { leased, inherited, kept, cold, hot } = FROZEN_ROWS;

test("what 0.1.0 stored opens whole", async () => {
  const world = await openFrozen({ lake: "embedded", tables: ["metrics", ROLLUP] });
  const { files } = generate({ config: world.project.config.path });
  expect(files.map(({ path }) => path)).toEqual(expect.arrayContaining(["sql/metrics.sql", `sql/${ROLLUP}.sql`]));
  await firstReleaseOpens(world);
});

test("0.1.0's job runs until the upgrade, and then stops before it changes a row", async () => {
  const world = await openFrozen({ lake: "embedded" });
  const oldJob = () => runSqlFile(world.lakehouse, readerOf("963af11", world).read("duckdb/job/metrics.sql"));
  await world.write("INSERT INTO metrics VALUES ('2024-03-06Z', 'd3', 6.5)");
  await oldJob();
  const rows = [...ALL_FROZEN_ROWS, ["2024-03-06 00:00:00Z", "d3", "6.5", null, null, null]];
  await world.expectArchived(rows);
  expect((await refresh(world.project)).tables).toMatchObject([{ outcome: "done", rowsAdded: 0 }]);

  await world.write("DELETE FROM metrics WHERE device = 'd3'");
  await expect(oldJob()).rejects.toThrow(/The archive is unchanged.*deploy/s);
  await world.expectArchived(rows);
  expect(await refreshByJob(world.project)).toMatchObject({ outcome: "done", rowsRemoved: 1 });
  await world.expectArchived(ALL_FROZEN_ROWS);
});

test("0.1.0's archive, edited by hand, needs no other command before status, evict and refresh", async () => {
  const world = await openFrozen({ lake: "embedded" });
  const { project, lakehouse, count } = world;
  // An inherited row and one that the history holds go, and one comes that no history has.
  const archive = qualified({ ...world.lake.config.outputSchema, name: "metrics_archive" });
  await lakehouse.query(sql`DELETE FROM ${archive} WHERE value IN (2.5, 4.5)`);
  await lakehouse.query(sql`INSERT INTO ${archive} (time, device, value) VALUES ('2020-01-01 00:00:00Z', 'old', 0.5)`);
  const rows = [
    ["2020-01-01 00:00:00Z", "old", "0.5", null, null, null],
    ...leased,
    inherited[1],
    ...kept,
    cold[1],
    ...hot,
  ];
  await world.write("INSERT INTO metrics VALUES ('2024-03-06 01:00Z', 'd3', 6.5, 'new')");

  const { tables, unreachable } = await status(project);
  expect(unreachable).toEqual([]);
  expect(tables).toMatchObject([
    {
      table: "metrics",
      feed: "streaming",
      problem: { code: "UPGRADE_DUE" },
      leases: [{ from: "2024-03-01T00:00:00Z", rows: 3, ended: false, attached: true }],
    },
  ]);

  const evicted = async () => (await evict(project)).tables.flatMap((table) => table.problem ?? table.chunks);
  expect(await evicted()).toMatchObject([{ action: "keep", rows: 3 }]);
  await world.run("UPDATE coldtier.lease SET expires_at = now()");
  expect((await evicted()).map((chunk) => [chunk.action, chunk.problem])).toEqual([["evict", undefined]]);
  expect([await count("metrics WHERE time < '2024-03-02Z'"), await count("metrics")]).toEqual([0, 3]);
  await world.expectArchived(rows);
  expect((await status(project)).tables).toMatchObject([
    { archive: "behind", behind: { events: 1 }, lastRefresh: { outcome: "done", runner: "job" } },
  ]);

  // An import has the archive audited, and only the history's row can come back.
  expect((await refresh(project)).tables).toMatchObject([{ problem: { code: "ARCHIVE_CHANGED" } }]);
  expect((await refresh(project, { full: true })).tables).toMatchObject([
    { outcome: "done", rowsAdded: 2, rowsRemoved: 0 },
  ]);
  await world.expectArchived([...rows, cold[0], ["2024-03-06 01:00:00Z", "d3", "6.5", "new", null, null]]);

  await world.declareConversion();
  await reheat(project, { table: "metrics", from: "2024-03-02", to: "2024-03-04" });
  expect(await world.rows("metrics WHERE time < '2024-03-04Z'")).toEqual([
    '("2024-03-02 02:00:00+00",d2,NaN,2)',
    '("2024-03-03 01:00:00+00",d1,3.5,)',
    '("2024-03-03 02:00:00+00",d2,3.25,low)',
    '("2024-03-03 03:00:00+00",d2,3.75,high)',
  ]);
});

test("kept rows survive a recomputation, and their inserts take them over", async () => {
  const world = await openFrozen({ lake: "embedded" });
  const { project } = world;
  expect((await refresh(project, { full: true })).tables).toMatchObject([
    { outcome: "done", rowsAdded: 0, rowsRemoved: 0 },
  ]);
  await world.expectArchived(ALL_FROZEN_ROWS);

  await world.write("INSERT INTO lakets_cdf._shadow_metrics VALUES ('2024-03-03 02:00Z', 'd2', 3.25, 'low')");
  expect((await refresh(project)).tables).toMatchObject([{ eventsRead: 1, rowsAdded: 0 }]);
  await refresh(project, { full: true });
  await world.expectArchived(ALL_FROZEN_ROWS);
});

test("an old archive that comes back after its log was upgraded is upgraded too", async () => {
  const world = await openFrozen({ lake: "embedded" });
  const { project, lakehouse } = world;
  const named = (name: string) => qualified({ ...world.lake.config.outputSchema, name });
  await lakehouse.query(sql`ALTER TABLE ${named("metrics_archive")} RENAME TO aside`);
  expect((await deployViews(project)).tables).toMatchObject([{ problem: { code: "ARCHIVE_MISSING" } }]);
  await lakehouse.query(sql`ALTER TABLE ${named("aside")} RENAME TO metrics_archive`);
  expect((await deployViews(project)).tables).toMatchObject([{ outcome: "updated", rowsAdded: 0, rowsRemoved: 0 }]);
  expect((await refresh(project, { full: true })).tables).toMatchObject([{ rowsAdded: 0, rowsRemoved: 0 }]);
  await world.expectArchived(ALL_FROZEN_ROWS);
});
