import { expect, test } from "vitest";
import { readLock } from "../../../src/archive/lock.ts";
import { deployViews, refresh } from "../../../src/index.ts";
import { sqlFiles } from "../../../src/jobs/refresh-tasks.ts";
import { paste } from "../../support/advice.ts";
import { runSqlFile } from "../../support/job.ts";
import { ENGINES } from "../../support/lake.ts";
import { unmirrored } from "../../support/synced.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";

const PRUNE = `DELETE FROM ${SHADOW} WHERE time < '2024-03-03Z'`;

test("deploy-views gates a table whose shadow is empty, and no row is lost", async () => {
  const world = await openTended({ table: { sync: false } });
  await world.run("SELECT lakets.enable_sync('metrics')");
  expect((await world.coldtier("deploy-views")).output).toContain("installed the gate");
  await world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'new', 100)");
  await world.feed.flush();
  expect([await world.retain(3), await world.retain(3, true), await world.dropChunks("2024-03-03")]).toEqual([0, 0, 0]);

  await world.pass();
  await world.pass();
  expect([await world.retain(3), await world.values()]).toEqual([2, [...days(0, 4), 100]]);
});

test("sync enable gates a table, which keeps a row that was written while the mirror was off", async () => {
  const world = await openTended({ table: { sync: false } });
  expect((await world.coldtier("sync enable metrics --dry-run")).output).toContain("would install the gate");
  expect(await world.count("pg_namespace WHERE nspname = 'coldtier'")).toBe(0);
  await world.coldtier("sync enable metrics");
  await world.run(unmirrored("INSERT INTO metrics_20240301_000000 VALUES ('2024-03-01Z', 'new', 100)"));
  await world.feed.flush();
  expect([await world.retain(2), await world.retain(2, true)]).toEqual([0, 0]);

  await world.pass();
  await world.pass();
  expect([await world.retain(2), await world.values()]).toEqual([1, [...days(0, 4), 100]]);
});

test("`gate: false` installs none, and without `lakebase` deploy-views says what that leaves open", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.coldtier("sync enable metrics");
  expect((await world.coldtier("deploy-views")).output).not.toContain("gate");
  expect(await world.retain(2, true)).toBe(1);

  world.configure({ gate: undefined });
  const alone = { ...world.project, config: { ...world.project.config, lakebase: undefined } };
  expect(await paste(alone, "coldtier deploy-views")).toMatchObject({
    code: 0,
    output: expect.stringContaining("Without `lakebase` there is no gate"),
  });
});

test("doctor asks for the gate, and never for a tiering policy in its place", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.run(
    "SELECT lakets.remove_tiering_policy('metrics'); UPDATE lakets._chunk_metadata SET last_write_lsn = NULL",
  );
  await world.deploy();
  await world.makeDue(3);
  const codes = async () => (await world.findings()).map(({ code }) => code);
  expect(await codes()).toContain("NO_WRITE_STAMPS");
  world.configure({ gate: undefined });
  expect(await codes()).toEqual(["GATE_MISSING"]);
  await world.pass();
  expect(await codes()).toEqual([]);
});

/** The job as `generate` makes it, from the configuration and the lock file alone. */
async function runLockedJob({ project, lakehouse, lake }: Tended) {
  const [definition] = readLock(project.config);
  const { survey, apply } = sqlFiles(project.config, definition, lake.lakehouse.dialect);
  const [{ survey: surveyed }] = await runSqlFile(lakehouse, survey);
  await runSqlFile(lakehouse, apply, { survey: String(surveyed) });
}

test("with no `retention` setting, LakeTS' policy stops a prune in the CLI, the job and the view", async () => {
  const world = await openTended({ lake: ENGINES, settings: { gate: false } });
  await world.makeDue(3);
  await world.deploy();
  expect(await world.retain(3, true)).toBe(2);
  await world.run(PRUNE);
  expect(await world.viewed()).toEqual(days(0, 4));
  await expect(runLockedJob(world)).rejects.toThrow("(REMOVALS)");
  const { problem } = (await refresh(world.project)).tables[0];
  expect(problem?.message).toMatch(/^The history removes 96 row/);
  await world.paste(problem?.hint, "--keep-removed");
  expect(await world.values()).toEqual(days(0, 4));
});

test("a shadow that was pruned before the first deployment stops it, and the keep has every row", async () => {
  const world = await openTended({ lake: ENGINES });
  await world.retain(3, true);
  await world.run(PRUNE);
  await world.feed.flush();
  const { problem } = (await deployViews(world.project)).tables[0];
  expect(problem?.code).toBe("REMOVALS");
  await expect(runLockedJob(world)).rejects.toThrow("(REMOVALS)");
  await world.paste(problem?.hint, "--keep-removed");
  expect(await world.pass()).toMatchObject({ sealed: 2 });
  expect(await world.values()).toEqual(days(0, 4));
});

test("a pass follows a shorter policy while sync is off, before it reads the history's last deletes", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.retain(2, true);
  await world.run(`DELETE FROM ${SHADOW} WHERE value = 0.1`);
  await world.feed.flush();
  await world.run("SELECT lakets.disable_sync('metrics')");
  expect([await world.objections(), await world.values()]).toEqual([["REMOVALS", "SYNC_OFF"], days(0, 4)]);
});

test("a keep with sync off doubles no pruned row that a backfill has put back", async () => {
  const world = await openTended({ lake: ENGINES, settings: { gate: false } });
  await world.makeDue(3);
  await world.deploy();
  await world.dropChunks("2024-03-02");
  await world.run(`DELETE FROM ${SHADOW} WHERE time < '2024-03-03Z'`);
  expect((await world.coldtier("sync backfill metrics")).code).toBe(0);
  await world.feed.flush();
  await world.run("SELECT lakets.disable_sync('metrics')");
  await world.paste((await refresh(world.project)).tables[0].problem?.hint, "--keep-removed");
  expect(await world.values()).toEqual(days(0, 4));
});
