import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { backfill, disableSync, enableSync, status } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { openSession, until } from "../../support/sessions.ts";
import { type Filled, openArchived, openFilled } from "../../support/synced.ts";
import { READINGS } from "../../support/world.ts";

const metrics = { table: "metrics" };

/** Inserts, corrects, moves and deletes rows until stopped. One session, as two that delete twins make ghosts in LakeTS itself. */
async function startWriter(world: Filled) {
  const session = await openSession(world.url);
  const writer = { writes: 0, stopped: false };
  const done = (async () => {
    for (; !writer.stopped; writer.writes++) {
      const hour = (writer.writes * 37) % 96;
      const time = `timestamptz '2024-03-01Z' + interval '${hour} hours'`;
      const one = `time = ${time} AND ctid = (SELECT max(ctid) FROM metrics WHERE time = ${time})`;
      const statements = [
        `INSERT INTO metrics VALUES (${time}, 'd1', ${hour}.1)`,
        `UPDATE metrics SET value = -value WHERE ${one}`,
        `DELETE FROM metrics WHERE ${one}`,
        `UPDATE metrics SET time = timestamptz '2024-03-01Z' + interval '${95 - hour} hours' WHERE ${one}`,
        `UPDATE metrics SET value = value WHERE ${one}`,
      ];
      await session.query(`BEGIN; ${statements[writer.writes % 5]}; SELECT pg_sleep(0.002); COMMIT`);
    }
  })();
  await until(() => writer.writes > 0);
  return Object.assign(writer, { stop: () => Object.assign(writer, { stopped: true }) && done });
}

test("enable mirrors each row exactly once while a writer goes on, and the writer never fails", async () => {
  const world = await openFilled({ table: { sync: false }, fill: `${READINGS}, generate_series(1, 10)` });
  const writer = await startWriter(world);
  const before = writer.writes;
  await enableSync(world.project, { ...metrics, batchSize: 7 });
  expect(writer.writes).toBeGreaterThan(before + 10);
  await writer.stop();
  await world.expectMirrored(await world.count("metrics"));
});

test("a delete that is under way when its row's batch comes leaves no ghost, and a second backfill is turned away", async () => {
  const world = await openFilled({ table: { sync: false } });
  await world.run("SELECT lakets.enable_sync('metrics'); INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', 0.1)");
  const session = await openSession(world.url);
  await session.query(
    `BEGIN; DELETE FROM metrics WHERE value IN (0.1, 0.2); INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', 0.1)`,
  );
  const filling = backfill(world.project, metrics);
  await until(() => world.count("pg_stat_activity WHERE datname = current_database() AND query = 'ROLLBACK'"));
  await expect(backfill(world.project, metrics)).rejects.toMatchObject({ code: "SHADOW_BUSY" });
  await session.query("COMMIT");
  await filling;
  await world.expectMirrored(191);
});

test("a backfill whose connection is cut resumes without doubling a row", async () => {
  const world = await openFilled({ table: { sync: false }, fill: `${READINGS}, generate_series(1, 10)` });
  const session = await openSession(world.url);
  await world.run("SELECT lakets.enable_sync('metrics')");
  await session.query("BEGIN; SELECT FROM metrics WHERE value = 36.1 FOR UPDATE");
  const cut = expect(backfill(world.project, { ...metrics, batchSize: 100 })).rejects.toThrow();
  await until(async () => (await world.count("lakets_cdf._shadow_metrics")) === 680);
  await world.run(`SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`);
  await cut;
  await session.query("COMMIT");
  expect((await backfill(world.project, metrics)).rows).toBe(1240);
  await world.expectMirrored(1920);
});

test("verify raises no false alarm while a writer, the feed and refreshes all run", async () => {
  const world = await openArchived({ fill: `${READINGS}, generate_series(1, 3)` });
  const writer = await startWriter(world);
  const refreshing = (async () => {
    while (!writer.stopped) await world.refresh();
  })();
  const outcomes = [];
  for (let round = 0; round < 8; round++) {
    const { outcome, differences, problem } = await world.verify();
    outcomes.push(problem ? { problem, differences } : outcome);
  }
  await writer.stop();
  await refreshing;
  expect(outcomes.filter((outcome) => outcome !== "ok" && outcome !== "pending")).toEqual([]);
  expect(outcomes).toContain("pending");
  await world.refresh();
  expect((await world.verify()).outcome).toBe("ok");
});

test("a slow transaction that others have overtaken is pending, and so is the delete of one of two twins", async () => {
  const world = await openArchived({ fill: `${READINGS}, generate_series(1, 2)` });
  const slow = await openSession(world.url);
  await slow.query("BEGIN; INSERT INTO metrics VALUES ('2024-03-01Z', 'slow', 1)");
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'quick', 1)");
  await world.refresh();
  await slow.query("COMMIT");
  await world.run("DELETE FROM metrics_20240301_000000 WHERE ctid = '(0,1)'");
  expect((await world.verify()).chunks[0]).toMatchObject({ outcome: "pending", pending: 2 });
});

test("a row that was delivered again under a new position is wrong, since Postgres has deleted nothing", async () => {
  const world = await openArchived();
  await world.inLake(
    sql`INSERT INTO ${world.history} SELECT * REPLACE (192 AS _sort_by) FROM ${world.history} WHERE value = 0.1`,
  );
  await world.refresh();
  expect((await world.verify()).differences).toMatchObject([{ fault: "surplus-in-history", shadow: 1, archive: 2 }]);
});

test("disable waits for the feed, so a chunk that was dropped before its rows arrived is archived", async () => {
  const world = await openArchived();
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'last', 1)");
  await world.dropChunks("2024-03-02");
  const disabling = disableSync(world.project, metrics);
  await until(() => world.project.notices.length > 0);
  await setTimeout(3000);
  expect(await world.count("lakets_cdf._shadow_metrics")).toBe(193);
  await world.feed.flush();
  expect((await disabling).pending).toBe(0);
  expect(await world.archived()).toBe(193);
});

test("--max-lag objects to a stalled feed, behind which the archive looks up to date", async () => {
  const world = await openArchived();
  await world.admin.withConnection((admin) =>
    admin.script("UPDATE wal2delta.tables SET last_write_time = now() - interval '2h'"),
  );
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'stuck', 1)");
  expect((await status(world.project, { maxLag: "1h" })).tables).toMatchObject([
    { archive: "current", problem: { code: "LAGGING" } },
  ]);
});
