import { expect, test } from "vitest";
import { deployViews, evict, refresh, reheat } from "../../../src/index.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { openWorld, READINGS } from "../../support/world.ts";

test("rows that were written, changed, archived and dropped come back equal, and leave no trace", async () => {
  const world = await openWorld();
  const { project } = world;
  await world.createTable();
  await world.run(`
    SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '30 days');
    SELECT lakets.enable_lvc('metrics', '{device}', '{value}');
    ${READINGS};
    INSERT INTO metrics VALUES ('2024-03-02 05:00:00.000001Z', '', 'NaN'), ('2024-03-02 05:00:00.000001Z', '', 'NaN')`);
  await world.feed.flush();
  await deployViews(project);
  await world.run(`
    UPDATE metrics SET value = value / 3 WHERE device = 'd1' AND time < '2024-03-03Z';
    UPDATE metrics SET time = time + interval '25 hours' WHERE value = 1.2;
    DELETE FROM metrics WHERE device = 'd2' AND time >= '2024-03-04 12:00Z'`);
  await world.run(`
    INSERT INTO metrics VALUES (now(), 'd1', 1), (now(), 'd2', 2);
    SELECT lakets.create_rollup('daily', $$
      SELECT date_bin('1 day', time, '2000-01-01Z') AS bucket, count(*) AS readings FROM metrics GROUP BY 1
    $$, '1 day', 'metrics');
    SELECT lakets.enable_rollup_invalidation('daily')`);
  await world.feed.flush();
  // The deleted rows are past their retention.
  await refresh(project, { removals: "allow" });

  const written = await world.rows("metrics");
  expect(written).toHaveLength(192 + 2 - 12 + 2);
  await world.run("SELECT lakets.execute_retention('metrics')");
  expect(await world.count("metrics")).toBe(2);

  const history = qualified({ ...project.config.lakehouse.historySchema, name: "lb__shadow_metrics_history" });
  const traces = async () => ({
    delivered: await world.feed.flush(),
    shadow: await world.rows("lakets_cdf._shadow_metrics"),
    history: await world.lakehouse.query(sql`SELECT count(*) AS events FROM ${history}`),
    cache: await world.rows("_lvc_metrics"),
    chunks: await world.rows("lakets._chunk_metadata"),
    dirty: await world.rows("lakets._rollup_invalidation_log"),
    rollup: await world.rows("_rollup_daily"),
  });
  const before = await traces();

  const result = await reheat(project, { table: "metrics", from: "2024-03-01", to: "2024-03-05" });
  expect(result.chunks.map(({ action, rows, problem }) => [action, rows, problem])).toEqual([
    ["load", 47, undefined],
    ["load", 51, undefined],
    ["load", 48, undefined],
    ["load", 36, undefined],
  ]);
  expect(await world.rows("metrics")).toEqual(written);
  expect(await traces()).toEqual(before);
  expect(result.warnings).toEqual([]);

  await evict(project, { all: true });
  expect(await world.count("metrics")).toBe(2);
  expect(await traces()).toEqual(before);
});
