import { expect } from "vitest";
import { deployViews, doctor, refresh, type VerifyOptions, verify } from "../../src/index.ts";
import { qualified, type Sql, sql } from "../../src/sql/fragment.ts";
import { openWorld, READINGS, type World, type WorldOptions } from "./world.ts";

export interface SyncedOptions extends WorldOptions {
  table?: Parameters<World["createTable"]>[0];
  fill?: string;
}

const problemsOf = (result: { tables: { problem?: unknown }[] }) => result.tables.flatMap((each) => each.problem ?? []);

/** A world with a filled table. Its lakehouse is DuckDB unless `lake` says otherwise. */
export async function openFilled({ table, fill = READINGS, ...options }: SyncedOptions = {}) {
  const world = await openWorld({ lake: "embedded", ...options });
  await world.createTable(table);
  await world.run(fill);
  const archive = qualified({ ...world.lake.config.outputSchema, name: "metrics_archive" });
  const history = qualified({ ...world.lake.config.historySchema, name: "lb__shadow_metrics_history" });
  return {
    ...world,
    archive,
    history,
    inLake: (statement: Sql) => world.lakehouse.query(statement),
    archived: async () => Number((await world.lakehouse.query(sql`SELECT count(*) AS n FROM ${archive}`))[0].n),

    /** Lets the feed deliver, then deploys and refreshes. */
    async deploy() {
      await world.feed.flush();
      expect(problemsOf(await deployViews(world.project))).toEqual([]);
    },
    async refresh() {
      await world.feed.flush();
      expect(problemsOf(await refresh(world.project))).toEqual([]);
    },
    verify: async (asked: VerifyOptions = {}) =>
      (await verify(world.project, { tables: ["metrics"], ...asked })).tables[0],

    /** What `doctor` finds, once it has run every check. */
    async findings(project = world.project) {
      const { findings, problems } = await doctor(project, { wait: "0s" });
      expect(problems).toEqual([]);
      return findings;
    },
    async expectMirrored(rows: number, where = "true") {
      expect(await world.rows(`lakets_cdf._shadow_metrics WHERE ${where}`)).toEqual(
        await world.rows(`metrics WHERE ${where}`),
      );
      expect(await world.count(`metrics WHERE ${where}`)).toBe(rows);
    },
  };
}

export type Filled = Awaited<ReturnType<typeof openFilled>>;

/** The same, with everything archived. */
export async function openArchived(options: SyncedOptions = {}) {
  const world = await openFilled(options);
  await world.deploy();
  world.project.notices.length = 0;
  return world;
}

/** Runs a statement that the mirror trigger does not see. */
export const unmirrored = (statement: string) => `
  ALTER TABLE metrics DISABLE TRIGGER trg_lakets_sync; ${statement}; ALTER TABLE metrics ENABLE TRIGGER trg_lakets_sync`;

export const RETENTION = "SELECT lakets.add_tiered_retention_policy('metrics', '7 days', '30 days')";

export const DAILY_ROLLUP = `
  SELECT lakets.create_rollup(
    'daily', $$SELECT date_trunc('day', time) AS bucket, device, count(*) AS n FROM metrics GROUP BY 1, 2$$, '1 day', 'metrics');
  SELECT lakets.enable_rollup_invalidation('daily')`;
