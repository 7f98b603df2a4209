import { expect, test } from "vitest";
import { disableSync, doctor, enableSync, reheat } from "../../../src/index.ts";
import { ENGINES } from "../../support/lake.ts";
import { DAILY_ROLLUP, type Filled, openArchived, RETENTION } from "../../support/synced.ts";
import { READINGS, refreshRollup } from "../../support/world.ts";
import { anHourPasses } from "../../sweeps/health/findings/archive.ts";

// What it must not report, and what runs on the lakehouse's own engine. findings.test.ts causes each finding.

const metrics = { table: "metrics" };
const codes = async (world: Filled) => (await world.findings()).map((finding) => finding.code);

test("it is silent on a healthy set-up: with retention, a lease, a RollUp, an idle feed and writes under way", async () => {
  const world = await openArchived({
    tables: { metrics: { retentionSeconds: 30 * 86_400 } },
    fill: `${RETENTION}; ${DAILY_ROLLUP}; SELECT lakets.enable_sync('daily'); ${READINGS}; ${refreshRollup("daily")}; ${refreshRollup("daily")}`,
  });
  await world.run("SELECT lakets.execute_retention('metrics')");
  await reheat(world.project, { ...metrics, from: "2024-03-01", to: "2024-03-02" });
  await anHourPasses(world);
  expect(await codes(world)).toEqual([]);
  await world.run("INSERT INTO metrics VALUES (now(), 'a', 1), (now(), 'b', 2)");
  await world.feed.flush();
  await world.run("DELETE FROM metrics WHERE device = 'a'");
  expect(await codes(world)).toEqual([]);
});

test("an idle feed is stuck only once it has a write to deliver", async () => {
  const world = await openArchived();
  await anHourPasses(world);
  await world.run("SELECT lakets.add_tiering_policy('metrics', '7 days')");
  expect(await codes(world)).toEqual([]);
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'x', 1)");
  expect(await codes(world)).toEqual(["FEED_STUCK"]);
});

test("an application's own insert trigger stands in for LakeTS', and is never joined by it", async () => {
  const world = await openArchived();
  await world.run(`
    CREATE FUNCTION copy_all() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN INSERT INTO lakets_cdf._shadow_metrics TABLE written; RETURN NULL; END';
    CREATE TRIGGER own AFTER INSERT ON metrics REFERENCING NEW TABLE AS written EXECUTE FUNCTION copy_all();
    ALTER TABLE metrics DISABLE TRIGGER trg_lakets_sync`);
  expect(await world.findings()).toMatchObject([{ code: "NOT_MIRRORING", fix: expect.not.stringContaining("ENABLE") }]);
  const [{ mirror }] = await world.query("SELECT 'lakets._mirror_' || 'metrics'::regclass::oid AS mirror");
  await world.run(`CREATE TRIGGER rest AFTER UPDATE OR DELETE ON metrics FOR EACH ROW EXECUTE FUNCTION ${mirror}()`);
  expect(await codes(world)).toEqual([]);
});

test("a table that was renamed in LakeTS' registry too is still followed under its shadow's name", async () => {
  const world = await openArchived();
  await world.run(`
    ALTER TABLE metrics RENAME TO readings; UPDATE lakets._chronotable_registry SET table_name = 'readings';
    DELETE FROM readings WHERE value < 1`);
  await world.refresh();
  expect([await codes(world), await world.archived()]).toEqual([[], 190]);
});

test("a shadow of twice the hot rows is not large, and a misspelt table gets a suggestion", async () => {
  const world = await openArchived({ fill: `${READINGS}, generate_series(1, 10)`, tables: { metrcs: {} } });
  await world.dropChunks("2024-03-03");
  expect(await world.findings()).toMatchObject([
    { code: "NO_SOURCE", message: expect.stringContaining("Did you mean metrics?") },
  ]);
});

test("an old history that carried on after a restart of sync", async () => {
  const world = await openArchived({ lake: ENGINES });
  await world.dropChunks("2024-03-03");
  await disableSync(world.project, { ...metrics, force: true });
  await enableSync(world.project, metrics);
  await world.feed.flush({ reuseHistory: true });
  const { findings, problems } = await doctor(world.project);
  expect(findings.map((finding) => finding.code)).toEqual(["HISTORY_CARRIED_ON"]);
  // The test's project has a warehouse at most, and no workspace.
  expect(problems.filter((problem) => !("side" in problem && problem.side === "workspace"))).toEqual([]);
});
