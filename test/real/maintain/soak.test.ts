import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { maintain } from "../../../src/maintain/maintain.ts";
import type { MaintainedTable } from "../../../src/maintain/report.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { openSession } from "../../support/sessions.ts";
import { SHADOW } from "../../support/tended.ts";
import { openWorld } from "../../support/world.ts";

// A day lasts three seconds of the real clock, so chunks begin, end and fall due as they do in service.

const DAY_SECONDS = 3;
const [DAYS, HOT_DAYS] = [60, 7];
const WRITERS = 3;

test("60 days under live writers, with only maintain and retention at work", async () => {
  const hot = HOT_DAYS * DAY_SECONDS;
  const world = await openWorld({
    lake: "embedded",
    tables: { metrics: { gate: true, prune: true, maxRemoved: 200, retentionSeconds: hot } },
  });
  const { project, feed } = world;
  const start = new Date();
  const from = start.toISOString();
  await world.createTable({
    columns: "time timestamptz NOT NULL, device text, id int, value float8",
    interval: `${DAY_SECONDS} seconds`,
    from,
    to: from,
  });
  await world.run("SELECT lakets._ensure_partitions(1, 0, 20)");
  await world.run(`SELECT lakets.add_tiered_retention_policy('metrics', '${DAY_SECONDS} seconds', '${hot} seconds')`);

  const today = () => (Date.now() - start.getTime()) / 1000 / DAY_SECONDS;
  const running = { writers: true, others: true };
  const loops: Promise<void>[] = [];
  function repeat(group: keyof typeof running, pauseMs: number, work: () => Promise<unknown>) {
    const loop = async () => {
      while (running[group]) await work().then(() => setTimeout(pauseMs));
    };
    loops.push(loop().catch((error) => void failures.push(String(error))));
    return loops.at(-1);
  }

  /** What the application has been told is committed. */
  const written = new Map<number, number>();
  const failures: string[] = [];
  let [nextId, correcting, mayCorrect, column] = [0, 0, true, "value"];
  for (let writer = 0; writer < WRITERS; writer++) {
    const session = await openSession(world.url);
    await session.query("SET ROLE application");
    const own: number[] = [];
    repeat("writers", 25, async () => {
      const id = nextId++;
      await session.query("INSERT INTO metrics VALUES (now(), $1, $2, $3)", [`d${writer}`, id, id / 4]);
      written.set(id, id / 4);
      own.push(id);
      // About a day and a half back, in a chunk that has ended and may be cleared.
      const old = own.at(-150);
      if (old === undefined || id % 61 > 1 || !mayCorrect) return;
      correcting++;
      const change = id % 61 ? "DELETE FROM metrics" : `UPDATE metrics SET ${column} = -1`;
      const { rowCount } = await session.query(`${change} WHERE id = $1`, [old]).finally(() => correcting--);
      if (rowCount && id % 61) written.delete(old);
      else if (rowCount) written.set(old, -1);
    });
  }

  let [stalled, pruning] = [false, false];
  await expect.poll(() => written.size).toBeGreaterThan(0);
  await feed.flush();
  repeat("writers", 200, async () => stalled || feed.flush());
  const passes: MaintainedTable[] = [];
  const pass = async () => passes[passes.push((await maintain(project)).tables[0]) - 1];
  await pass();
  const passing = repeat("others", 200, pass);
  const patiently = (script: string) =>
    expect
      .poll(() => world.run(`SET LOCAL lock_timeout = '200ms'; ${script}`).then(() => true), { timeout: 120_000 })
      .toBe(true);
  const retaining = repeat("others", DAY_SECONDS * 1000, async () => {
    await patiently("SELECT lakets._ensure_partitions(1, 0, 20); SELECT lakets.execute_retention('metrics')");
    const isDropped =
      "EXISTS (SELECT FROM lakets._chunk_metadata WHERE status = 'dropped' AND time >= range_start AND time < range_end)";
    if (pruning) await patiently(`DELETE FROM ${SHADOW} WHERE ${isDropped}`);
  });

  const on = (day: number) => setTimeout(Math.max(0, (day - today()) * DAY_SECONDS * 1000));
  /** No feed delivers a correction that a new snapshot overtakes, so the writers only insert meanwhile. */
  async function changeOver(script: string) {
    mayCorrect = false;
    await expect.poll(() => correcting, { timeout: 60_000 }).toBe(0);
    await feed.flush();
    const seen = passes.length;
    await expect.poll(() => passes.length, { timeout: 120_000 }).toBeGreaterThan(seen + 1);
    await patiently(script);
    await expect
      .poll(() => passes.slice(seen).findIndex(({ deployment }) => deployment === "migrated") + 1 || Infinity, {
        timeout: 120_000,
      })
      .toBeLessThan(Infinity);
    const migrated = passes.length;
    await expect.poll(() => passes.length, { timeout: 120_000 }).toBeGreaterThan(migrated);
  }
  const alter = (change: string) => changeOver(`ALTER TABLE metrics ${change}; ALTER TABLE ${SHADOW} ${change}`);

  try {
    await on(11);
    await alter("ADD site text DEFAULT 'here'");
    mayCorrect = true;
    await on(19);
    await alter("RENAME value TO reading");
    [mayCorrect, column] = [true, "reading"];
    await on(27);
    await changeOver("SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics')");
    mayCorrect = true;
    await on(35);
    stalled = true;
    await on(today() + HOT_DAYS + 2);
    stalled = false;
    await on(47);
    pruning = true;
    await on(today() + 6);
    pruning = false;
    await on(DAYS);

    running.others = false;
    await Promise.all([passing, retaining]);
    await feed.flush();
    await pass();
    const [{ shadow, table }] = await world.query(
      `SELECT (SELECT count(*) FROM ${SHADOW})::int AS shadow, (SELECT count(*) FROM metrics)::int AS table`,
    );
    const done = (name: "cleared" | "sealed" | "pruned") => passes.reduce((sum, each) => sum + each[name], 0);
    console.log({
      passes: passes.length,
      written: written.size,
      shadow,
      table,
      cleared: done("cleared"),
      sealed: done("sealed"),
      pruned: done("pruned"),
    });
    expect(failures).toEqual([]);
    expect(Number(shadow) / Number(table)).toBeLessThanOrEqual(1.3);
    expect(done("sealed")).toBeGreaterThanOrEqual(DAYS - 2 * HOT_DAYS);
  } finally {
    Object.assign(running, { writers: false, others: false });
    await Promise.all(loops);
  }

  await feed.flush();
  await pass();
  expect([failures, passes.flatMap(({ problems }) => problems)]).toEqual([[], []]);
  const archive = qualified({ ...world.lake.config.outputSchema, name: "metrics_archive" });
  const archived = await world.lakehouse.query(sql`SELECT id, reading FROM ${archive} ORDER BY id`);
  expect(archived.map(({ id, reading }) => [Number(id), Number(reading)])).toEqual(
    [...written].sort(([a], [b]) => a - b),
  );
});
