import { expect, test } from "vitest";
import { openWorld, READINGS, refreshRollup } from "../../support/world.ts";

// What is expected here was observed on LakeTS itself.

const stampTriggers = "pg_trigger WHERE tgname ~ '^trg_lakets_tier_lsn'";

test("a tiering policy stamps every chunk, comes only once, and takes the triggers with it", async () => {
  const world = await openWorld({ lake: "embedded" });
  await world.createTable();
  await world.run(`
    UPDATE lakets._version SET version = '0.1.0'; SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '9 days')`);
  expect(await world.count(stampTriggers)).toBe(0);
  const tiering = "SELECT lakets.add_tiering_policy('metrics', '1 day')";
  await world.run(tiering);
  expect(await world.count("lakets._chunk_metadata WHERE last_write_lsn IS NULL")).toBe(0);
  await expect(world.run(tiering)).rejects.toThrow("already");
  expect(await world.count(stampTriggers)).toBe(3);
  await world.run("SELECT lakets.remove_tiering_policy('metrics')");
  expect(await world.count(stampTriggers)).toBe(0);
});

test("a RollUp finds its bucket, waits an hour, and is dirtied only once that is switched on", async () => {
  const world = await openWorld({ lake: "embedded" });
  await world.createTable();
  await world.run(`${READINGS};
    SELECT lakets.create_rollup('daily', $$SELECT count(*), date_trunc('day', time) AS day FROM metrics GROUP BY 2$$, '1 day', 'metrics');
    DELETE FROM metrics WHERE value = 0.1`);
  const dirty = () => world.count("lakets._rollup_invalidation_log");
  expect(await dirty()).toBe(0);
  await world.run("SELECT lakets.enable_rollup_invalidation('daily'); DELETE FROM metrics WHERE value = 0.2");
  expect([await dirty(), await world.query("SELECT lakets.refresh_rollup('daily') AS ran")]).toEqual([
    1,
    [{ ran: false }],
  ]);
  await world.run(refreshRollup("daily"));
  expect([await dirty(), await world.count("_rollup_daily WHERE count = 46")]).toEqual([0, 1]);
  await world.run("SELECT lakets.invalidate_rollup_range('daily', '2024-03-01Z', '2024-03-02Z')");
  expect(await dirty()).toBe(2);
});

test("lengths are kept, tags are required, and the cache takes no NULL key and notes the time of the write", async () => {
  const world = await openWorld({ lake: "embedded" });
  await world.createTable({ columns: "time timestamptz, device varchar(5), value float8" });
  await world.run(`
    SELECT lakets.create_metric_table('hosts', '{host}', '{cpu}'); SELECT lakets.enable_lvc('metrics', '{device}', '{value}')`);
  await expect(world.run("INSERT INTO hosts VALUES (now(), NULL, 1)")).rejects.toThrow("not-null");
  await expect(world.run("INSERT INTO metrics VALUES (now(), 'longer', 1)")).rejects.toThrow("too long");
  await expect(world.run("INSERT INTO metrics VALUES (now(), NULL, 1)")).rejects.toThrow("not-null");
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'a', 1)");
  expect(await world.count("_lvc_metrics WHERE last_updated > '2025-01-01Z'")).toBe(1);
});
