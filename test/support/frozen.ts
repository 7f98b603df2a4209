import { expect } from "vitest";
import { deployViews } from "../../src/index.ts";
import { type FrozenEngines, frozenProject, loadLake, readerOf, resumeFeed } from "./frozen-files.ts";
import { asPrinted, type Columns, rowsOf, type Values } from "./history.ts";
import { openWorld, type World } from "./world.ts";

export const ROLLUP = "rollup_metrics_hourly";

/** The columns of `metrics_archive`. The last two are retired. */
export const FROZEN_COLUMNS: Columns = {
  time: "TIMESTAMP",
  device: "STRING",
  value: "DOUBLE",
  level: "STRING",
  level__v1: "INT",
  note: "STRING",
};

/** What the archive must hold, from the writes in test/frozen/963af11/freeze.ts. */
export const FROZEN_ROWS = {
  /** Inherited, and re-heated under the lease. */
  leased: [
    ["2024-03-01 01:00:00Z", "d1", "1.5", null, "1", "twin"],
    ["2024-03-01 01:00:00Z", "d1", "1.5", null, "1", "twin"],
    ["2024-03-01 02:00:00Z", "d2", null, null, null, null],
  ],
  inherited: [
    ["2024-03-02 01:00:00Z", "d1", "2.5", null, "2", "cold"],
    ["2024-03-02 02:00:00Z", "d2", "NaN", null, "2", null],
  ],
  /** Pruned from the shadow, and kept with `--keep-removed`. */
  kept: [
    ["2024-03-03 01:00:00Z", "d1", "3.5", null, null, "kept"],
    ["2024-03-03 02:00:00Z", "d2", "3.25", "low", null, null],
    ["2024-03-03 03:00:00Z", "d2", "3.75", "high", null, null],
  ],
  /** Dropped from the table, and still in the shadow. */
  cold: [
    ["2024-03-04 01:00:00Z", "d1", "4.5", "low", null, null],
    ["2024-03-04 02:00:00Z", "d2", "4.25", "high", null, null],
  ],
  hot: [
    ["2024-03-05 01:00:00Z", "d1", "5.5", null, null, "hot"],
    ["2024-03-05 02:00:00Z", "d2", "5.25", "low", null, null],
  ],
} satisfies Record<string, Values[]>;

export const ALL_FROZEN_ROWS: Values[] = Object.values(FROZEN_ROWS).flat();

export type Frozen = Awaited<ReturnType<typeof openFrozen>>;

/**
 * A world as commit 963af11 left it (test/frozen/README.md), in which the feed carries on. None of today's commands has
 * run. `tables` chooses among `metrics` (the default, with the lease) and the RollUp.
 */
export async function openFrozen({ tables = ["metrics"], ...engines }: FrozenEngines & { tables?: string[] } = {}) {
  const world = await openWorld(engines);
  const { lake } = world;
  const files = readerOf("963af11", world);
  const project = frozenProject(world, files);
  const configured = project.config.tables;
  for (const table of configured.keys()) if (!tables.includes(table)) configured.delete(table);

  await loadPostgres(world, tables, files.read);
  const isWanted = (text: string) => tables.includes(text.includes(ROLLUP) ? ROLLUP : "metrics");
  await resumeFeed(world, await loadLake(lake, files, isWanted));

  return {
    ...world,
    project,
    /** Runs statements in Postgres, and lets the feed deliver. */
    async write(statements: string) {
      await world.run(statements);
      await world.feed.flush();
    },
    /** The upgrade step for a retyped column. */
    async declareConversion() {
      configured.set("metrics", { ...configured.get("metrics"), converted: { level: "level__v1" } });
      expect((await deployViews(project, { tables: ["metrics"] })).tables[0].problem).toBeUndefined();
    },
    async expectArchived(rows: Values[], columns = FROZEN_COLUMNS, table = "metrics") {
      expect(await rowsOf(lake, `${table}_archive`, columns)).toEqual(await asPrinted(lake, rows, columns));
    },
  };
}

/** LakeTS' side is made anew, in the state in which it was frozen. */
async function loadPostgres(world: World, tables: string[], read: (path: string) => string) {
  await world.createTable({
    columns: "time timestamptz NOT NULL, device text, value float8, level text",
    to: "2024-03-06",
  });
  for (const row of [...FROZEN_ROWS.cold, ...FROZEN_ROWS.hot]) {
    await world.query("INSERT INTO metrics VALUES ($1, $2, $3, $4)", row.slice(0, 4));
  }
  if (tables.includes(ROLLUP)) {
    await world.run(`
      SELECT lakets.create_rollup('metrics_hourly', $$
        SELECT date_trunc('hour', time) AS bucket, device, count(*) AS n FROM metrics GROUP BY 1, 2
      $$, '1 hour', 'metrics');
      SELECT lakets.enable_rollup_invalidation('metrics_hourly');
      SELECT lakets.enable_sync('metrics_hourly');
      INSERT INTO lakets_cdf._shadow_rollup_metrics_hourly SELECT * FROM _rollup_metrics_hourly`);
  }
  await world.dropChunks("2024-03-05Z");
  await world.run(read("postgres/install.sql"));
  if (tables.includes("metrics")) {
    // Attached last, or the partition would get a second index from its parent.
    const dump = read("postgres/lease.sql");
    await world.run(dump.replace(/^ALTER .*/gm, "") + dump.match(/^ALTER .*/gm)?.join("\n"));
    await world.run("UPDATE coldtier.lease SET expires_at = now() + interval '7 days'");
  } else await world.run("SELECT lakets.disable_sync('metrics')");
}
