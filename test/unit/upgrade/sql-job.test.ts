import { expect, test } from "vitest";
import { deployViews, maintain, refresh, verify } from "../../../src/index.ts";
import { ALL_FROZEN_ROWS, FROZEN_COLUMNS, FROZEN_ROWS, type Frozen, openFrozen, ROLLUP } from "../../support/frozen.ts";
import { asPrinted, rowsOf } from "../../support/history.ts";
import { refreshRollup } from "../../support/world.ts";

const RUNNERS = {
  old: (world: Frozen, table: string) => world.runOldJob(table),
  new: (world: Frozen, table: string) => world.runNewJob(table),
  async cli({ project }: Frozen, table: string) {
    expect((await refresh(project, { tables: [table] })).tables).toMatchObject([{ outcome: "done" }]);
    expect(project.warnings()).toEqual([]);
  },
  async deploy({ project }: Frozen, table: string) {
    expect((await deployViews(project, { tables: [table] })).tables[0].problem).toBeUndefined();
  },
};

// Between them, each of the three follows the frozen log, itself and each of the others.
test.each([["old old cli cli new new old new cli old"], ["new old deploy old"], ["cli old"]])(
  "the first release's job takes turns with today's job and CLI: %s",
  async (turns) => {
    const world = await openFrozen({ tables: ["metrics", ROLLUP] });
    const added = [];
    for (const [turn, runner] of turns.split(" ").entries()) {
      // Twins arrive, one of the last turn's twins goes, and a row that was frozen changes.
      await world.write(`
        INSERT INTO metrics SELECT '2024-03-06Z', 'd3', ${turn} FROM generate_series(1, 2);
        DELETE FROM metrics_20240306_000000
        WHERE ctid = (SELECT min(ctid) FROM metrics_20240306_000000 WHERE value = ${turn - 1});
        UPDATE metrics SET level = 'turn ${turn}' WHERE value = 5.25;
        ${refreshRollup("metrics_hourly")}`);
      for (const table of ["metrics", ROLLUP]) await RUNNERS[runner](world, table);

      const twin = ["2024-03-06 00:00:00Z", "d3", `${turn}`, null, null, null];
      added.push(twin);
      const changed = FROZEN_ROWS.hot[1].with(3, `turn ${turn}`);
      await world.expectArchived([...ALL_FROZEN_ROWS.slice(0, -1), changed, ...added, twin]);
      await world.expectArchived(
        [
          ...[...FROZEN_ROWS.cold, ...FROZEN_ROWS.hot].map(([time, device]) => [time, device, "1"]),
          ["2024-03-06 00:00:00Z", "d3", `${turn + 2}`],
        ],
        { bucket: "TIMESTAMP", device: "STRING", n: "BIGINT" },
        ROLLUP,
      );
    }
  },
);

const NEW = ["2024-03-06 00:00:00Z", "d3", "6.5", null, null, null];

test("a deployment adds _all, which is exact over what the first release kept, and beside that release's job", async () => {
  const world = await openFrozen();
  await RUNNERS.deploy(world, "metrics");
  const { level__v1, note, ...columns } = FROZEN_COLUMNS;
  const rows = [...ALL_FROZEN_ROWS];
  for (const _ of [1, 2]) {
    // A row that comes and goes at the time of each frozen one has the view recompute those.
    await world.write(`
      INSERT INTO lakets_cdf._shadow_metrics (time, device) VALUES ${ALL_FROZEN_ROWS.map(([time]) => `('${time}', 'x')`)};
      DELETE FROM lakets_cdf._shadow_metrics WHERE device = 'x';
      INSERT INTO metrics VALUES ('2024-03-06Z', 'd3', 6.5)`);
    rows.push(NEW);
    const expected = rows.map((row) => row.slice(0, 4));
    expect(await rowsOf(world.lake, "metrics_all", columns)).toEqual(await asPrinted(world.lake, expected, columns));
    await world.runOldJob();
  }
});

/** The old job must fail with its advice and write nothing, and today's must then apply what it left. */
async function expectFenced(world: Frozen, columns = FROZEN_COLUMNS) {
  await world.write("INSERT INTO metrics VALUES ('2024-03-06Z', 'd3', 6.5)");
  await expect(world.runOldJob()).rejects.toThrow(/metrics: .*The archive is unchanged\. Run `coldtier deploy-views`/);
  await world.expectArchived(ALL_FROZEN_ROWS, columns);

  await RUNNERS.deploy(world, "metrics");
  await world.write("INSERT INTO metrics VALUES ('2024-03-06Z', 'd3', 6.5)");
  await expect(world.runOldJob()).rejects.toThrow("then run `coldtier deploy-jobs`");
  await world.expectArchived([...ALL_FROZEN_ROWS, NEW], columns);
  await world.runNewJob();
  await world.expectArchived([...ALL_FROZEN_ROWS, NEW, NEW], columns);
}

test("a new keep stops the first release's job, which would remove the kept rows", async () => {
  const world = await openFrozen();
  await world.write("DELETE FROM lakets_cdf._shadow_metrics WHERE time < '2024-03-05Z'");
  expect((await refresh(world.project, { removals: "keep" })).tables).toMatchObject([{ outcome: "done" }]);
  await expectFenced(world);
});

test("a rename stops the first release's job", async () => {
  const world = await openFrozen();
  await RUNNERS.deploy(world, "metrics");
  await world.write(`
    ALTER TABLE metrics RENAME value TO reading;
    ALTER TABLE lakets_cdf._shadow_metrics RENAME value TO reading`);
  await RUNNERS.deploy(world, "metrics");
  const columns = Object.entries(FROZEN_COLUMNS).map(([name, type]) => [name.replace("value", "reading"), type]);
  await expectFenced(world, Object.fromEntries(columns));
});

test("the first release's archive is sealed as it stands, which stops that release's job", async () => {
  const world = await openFrozen();
  const { project } = world;
  project.config.defaults = { prune: true };
  expect((await maintain(project, { tables: ["metrics"] })).tables).toMatchObject([
    { problems: [], sealed: expect.any(Number) },
  ]);
  await expectFenced(world);
  expect((await verify(project, { tables: ["metrics"], strict: true })).tables[0].problem).toBeUndefined();
});
