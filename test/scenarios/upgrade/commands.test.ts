import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { deployViews, evict, generate, refresh, reheat, status, verify } from "../../../src/index.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { ALL_FROZEN_ROWS, FROZEN_ROWS, type Frozen, openFrozen, ROLLUP } from "../../support/frozen.ts";

const { leased, inherited, kept, cold, hot } = FROZEN_ROWS;
const IMPORTED = ["2020-01-01 00:00:00Z", "old", "0.5", null, null, null];
const NEW = ["2024-03-06 01:00:00Z", "d3", "6.5", "new", null, null];

/** Takes out an inherited row and one that the history holds, and puts in one that no history has. */
async function editByHand({ lake, lakehouse }: Frozen) {
  const archive = qualified({ ...lake.config.outputSchema, name: "metrics_archive" });
  await lakehouse.query(sql`DELETE FROM ${archive} WHERE value IN (2.5, 4.5)`);
  await lakehouse.query(sql`INSERT INTO ${archive} (time, device, value) VALUES ('2020-01-01 00:00:00Z', 'old', 0.5)`);
}
const EDITED = [IMPORTED, ...leased, inherited[1], ...kept, cold[1], ...hot];

describe.each([
  { state: "as it was left", rows: ALL_FROZEN_ROWS, prepare: async () => {} },
  { state: "edited by hand", rows: EDITED, prepare: editByHand },
  {
    state: "edited by hand before the old job's last run",
    rows: EDITED,
    prepare: (world: Frozen) => editByHand(world).then(() => world.runOldJob()),
  },
])("an archive of the first release, $state, needs no other command before", ({ rows, prepare }) => {
  async function open() {
    const world = await openFrozen({ lake: "embedded" });
    await prepare(world);
    await world.write("INSERT INTO metrics VALUES ('2024-03-06 01:00Z', 'd3', 6.5, 'new')");
    return world;
  }

  test("refresh", async () => {
    const { project, write, expectArchived } = await open();
    expect((await refresh(project)).tables).toEqual([
      { table: "metrics", outcome: "done", eventsRead: 1, rowsAdded: 1, rowsRemoved: 0 },
    ]);
    await expectArchived([...rows, NEW]);
    await write("DELETE FROM metrics WHERE device = 'd3'");
    expect((await refresh(project)).tables).toMatchObject([{ outcome: "done", rowsRemoved: 1 }]);
    await expectArchived(rows);
  });

  test("status", async () => {
    const { project, expectArchived } = await open();
    const { tables, unreachable } = await status(project);
    expect([unreachable, tables[0].problem]).toEqual([[], undefined]);
    expect(tables).toMatchObject([
      {
        table: "metrics",
        feed: "streaming",
        archive: "behind",
        behind: { events: 1 },
        lastRefresh: { outcome: "done", runner: "job" },
        leases: [{ from: "2024-03-01T00:00:00Z", rows: 3, ended: false, attached: true }],
      },
    ]);
    await expectArchived(rows);
  });

  test("evict", async () => {
    const { project, run, count, expectArchived } = await open();
    const evicted = async () => (await evict(project)).tables.flatMap((table) => table.problem ?? table.chunks);
    expect(await evicted()).toMatchObject([{ action: "keep", rows: 3 }]);
    expect(await count("metrics WHERE time < '2024-03-02Z'")).toBe(3);
    await run("UPDATE coldtier.lease SET expires_at = now()");
    expect((await evicted()).map((chunk) => [chunk.action, chunk.problem])).toEqual([["evict", undefined]]);
    expect([await count("metrics WHERE time < '2024-03-02Z'"), await count("metrics")]).toEqual([0, 3]);
    await expectArchived(rows);
  });
});

test("the other commands take the first release's lock file and lease, and leave its revisions valid", async () => {
  const world = await openFrozen({ lake: "embedded", tables: ["metrics", ROLLUP] });
  const { project, folder } = world;
  const read = (path: string) => readFileSync(join(folder, path), "utf8");
  const lock = read("coldtier.lock.json");

  const config = project.config.path;
  expect(generate({ config, check: true }).problem?.code).toBe("BUNDLE_STALE");
  expect(generate({ config }).files.filter(({ action }) => action === "create" || action === "delete")).toMatchObject(
    [
      ...["coldtier.mjs", "maintain.job.yml", "maintain.py"].map((name) => `jobs/${name}`),
      ...["metrics.survey", `${ROLLUP}.survey`, "watch-maintenance"].map((name) => `sql/${name}.sql`),
    ].map((path) => ({ action: "create", path })),
  );
  expect(generate({ config, check: true }).problem).toBeUndefined();
  expect(read("sql/metrics.sql")).toContain("'7c47b3bafb3c'");

  expect((await verify(project)).tables.map(({ table, problem }) => [table, problem])).toEqual([
    ["metrics", undefined],
    [ROLLUP, undefined],
  ]);
  const deployed = (await deployViews(project)).tables;
  expect(deployed.map(({ problem, rowsAdded, rowsRemoved }) => [problem, rowsAdded, rowsRemoved])).toEqual([
    [undefined, 0, 0],
    [undefined, 0, 0],
  ]);
  expect(read("coldtier.lock.json")).toBe(lock);

  const { chunks } = await reheat(project, { table: "metrics", from: "2024-03-01", to: "2024-03-04" });
  expect(chunks.map(({ action, rows }) => `${action} ${rows}`)).toEqual(["renew 3", "load 2", "load 3"]);
  expect(await world.rows("metrics WHERE time < '2024-03-04Z'")).toEqual([
    '("2024-03-01 01:00:00+00",d1,1.5,1)',
    '("2024-03-01 01:00:00+00",d1,1.5,1)',
    '("2024-03-01 02:00:00+00",d2,,)',
    '("2024-03-02 01:00:00+00",d1,2.5,2)',
    '("2024-03-02 02:00:00+00",d2,NaN,2)',
    '("2024-03-03 01:00:00+00",d1,3.5,)',
    '("2024-03-03 02:00:00+00",d2,3.25,low)',
    '("2024-03-03 03:00:00+00",d2,3.75,high)',
  ]);

  await world.write("INSERT INTO metrics VALUES ('2024-03-06 01:00Z', 'd3', 6.5, 'new')");
  await world.runOldJob();
  await refresh(project, { full: true });
  await world.expectArchived([...ALL_FROZEN_ROWS, NEW]);
});
