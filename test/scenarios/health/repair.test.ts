import { expect, test } from "vitest";
import { disableSync, enableSync, refresh } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { openAdvised } from "../../support/advised.ts";
import { ENGINES } from "../../support/lake.ts";
import { openArchived, unmirrored } from "../../support/synced.ts";
import { READINGS } from "../../support/world.ts";

const DRIFT = unmirrored(`
  UPDATE metrics SET value = -1 WHERE value = 24.1;
  DELETE FROM metrics WHERE value = 48.1;
  INSERT INTO metrics SELECT * FROM metrics WHERE value = 72.1`);

test("it shows its plan, and then brings the shadow in line with the table", async () => {
  const world = await openArchived();
  await world.run(DRIFT);
  const shadow = await world.rows("lakets_cdf._shadow_metrics");
  const steps = [
    { addToShadow: 1, removeFromShadow: 1 },
    { addToShadow: 0, removeFromShadow: 1 },
    { addToShadow: 1, removeFromShadow: 0 },
  ];
  expect(await world.verify({ repair: true, dryRun: true })).toMatchObject({
    outcome: "wrong",
    repair: { applied: false, steps },
  });
  const declined = await world.verify({
    repair: true,
    async confirm() {
      expect(world.project.notices.at(-1)).toMatchObject({
        message: expect.stringContaining("2024-03-03 to 2024-03-04: remove 1 row"),
      });
      return false;
    },
  });
  expect(declined.repair?.applied).toBe(false);
  expect(await world.rows("lakets_cdf._shadow_metrics")).toEqual(shadow);

  expect(await world.verify({ repair: true })).toMatchObject({ outcome: "pending", repair: { applied: true, steps } });
  await world.expectMirrored(192);
  expect(await world.count("pg_views WHERE viewname ~ 'coldtier_hold'")).toBe(0);
  await world.refresh();
  expect(await world.verify({ repair: true })).toMatchObject({ outcome: "ok", repair: { steps: [] } });
});

test("a restart of sync keeps every cold row, and a repair removes what changed while it was off", async () => {
  const world = await openArchived({
    lake: ENGINES,
    tables: { metrics: {} },
    fill: `${READINGS}; INSERT INTO metrics SELECT * FROM metrics WHERE value IN (0.1, 72.1)`,
  });
  await world.dropChunks("2024-03-03");
  await disableSync(world.project, { table: "metrics" });
  await world.run(`
    UPDATE metrics SET value = -1 WHERE value = 48.1;
    DELETE FROM metrics WHERE value = 49.1;
    DELETE FROM metrics_20240304_000000 WHERE ctid = (SELECT max(ctid) FROM metrics_20240304_000000 WHERE value = 72.1)`);
  await enableSync(world.project, { table: "metrics" });
  await world.expectMirrored(95);
  await world.deploy();
  expect(await world.archived()).toBe(195);

  const result = await world.verify({ repair: true });
  expect(result.repair?.steps).toMatchObject([{ removeFromArchive: 2 }, { removeFromArchive: 1 }]);
  expect(result.chunks.slice(0, 4).map((chunk) => `${chunk.outcome} ${chunk.archiveRows}`)).toEqual([
    "unchecked 49",
    "unchecked 48",
    "ok 47",
    "ok 48",
  ]);
  const [cold] = await world.inLake(
    sql`SELECT count(DISTINCT value) AS n FROM ${world.archive} WHERE value BETWEEN 0 AND 48`,
  );
  expect(cold.n).toBe("96");

  world.project.notices.length = 0;
  await world.refresh();
  expect(world.project.warnings()).toEqual([]);
});

test("it leaves a dropped chunk alone, even one whose partition was created again, and says what it cannot mend", async () => {
  const world = await openArchived();
  await world.dropChunks("2024-03-03");
  await world.run(`
    CREATE TABLE wider PARTITION OF metrics FOR VALUES FROM ('2024-02-25Z') TO ('2024-03-02Z');
    SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-02', '2024-03-02')`);
  await world.inLake(sql`DELETE FROM ${world.archive} WHERE value IN (24.1, 48.1)`);
  await world.run(unmirrored("DELETE FROM metrics WHERE value = 72.1"));

  const result = await world.verify({ repair: true });
  expect(result.repair?.steps).toMatchObject([{ from: "2024-03-04T00:00:00.000000Z", removeFromShadow: 1 }]);
  expect(await world.count("lakets_cdf._shadow_metrics")).toBe(191);
  expect(result.chunks.slice(0, 4).map((chunk) => chunk.outcome)).toEqual(["ok", "wrong", "wrong", "pending"]);
  expect(result.problem?.hint).toMatch(/cannot mend.*refresh metrics --full/);
});

test("it keeps to its range, and removes more than max_removed rows only as its advice asks", async () => {
  const world = await openAdvised({ tables: { metrics: { maxRemoved: 20 } } });
  await world.run(
    `TRUNCATE metrics_20240302_000000; ${unmirrored("DELETE FROM metrics WHERE extract(hour FROM time) < 6")}`,
  );
  await world.verify({ repair: true, to: "2024-03-01T06:00" });
  expect(await world.count("lakets_cdf._shadow_metrics")).toBe(180);
  const { problem } = await world.verify({ repair: true });
  expect([problem?.code, await world.count("lakets_cdf._shadow_metrics")]).toEqual(["REMOVALS", 180]);
  await world.follow(problem?.hint);
  expect(await world.count("lakets_cdf._shadow_metrics")).toBe(3 * 36 + 48);
});

test("hot rows that were pruned and kept are mirrored again, and stand once", async () => {
  const world = await openArchived({ tables: { metrics: { maxRemoved: 0 } } });
  await world.run("DELETE FROM lakets_cdf._shadow_metrics WHERE value < 1");
  await world.feed.flush();
  await refresh(world.project, { removals: "keep" });
  expect(await world.findings()).toMatchObject([{ fix: expect.stringContaining("sync backfill metrics") }]);
  await world.verify({ repair: true });
  await world.expectMirrored(192);
  await world.refresh();
  expect([await world.archived(), (await world.verify()).outcome]).toEqual([192, "ok"]);

  // They are the table's again, so a delete takes them.
  await world.run("DELETE FROM metrics WHERE value = 0.1");
  await world.feed.flush();
  await refresh(world.project, { removals: "allow" });
  expect(await world.archived()).toBe(191);
});
