import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { enableSync, resnapshot } from "../../../src/index.ts";
import { maintain } from "../../../src/maintain/maintain.ts";
import type { MaintainedTable } from "../../../src/maintain/report.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { openSession, until } from "../../support/sessions.ts";
import { SHADOW } from "../../support/tended.ts";
import { openWorld } from "../../support/world.ts";

// A day lasts three seconds of the real clock, so chunks begin, end and fall due as they do in service.

const DAY_SECONDS = 3;
const [DAYS, HOT_DAYS] = [60, 7];
const WRITERS = 3;

/** Each is made while the writers go on. They write through a view, which follows a rename by itself. */
const MIGRATIONS = [
  "ALTER TABLE metrics DROP note",
  "ALTER TABLE metrics DROP spare, ADD price float8",
  "ALTER TABLE metrics ADD body json DEFAULT '{ }'",
  "ALTER TABLE metrics ALTER level TYPE bigint",
  `ALTER TABLE metrics RENAME value TO reading; ALTER TABLE ${SHADOW} RENAME value TO reading`,
  "ALTER TABLE metrics RENAME TO readings; ALTER TABLE readings ADD more int; SELECT coldtier.align('readings')",
];

const SPLIT_A_CHUNK = `
  DO $$ DECLARE chunk record; BEGIN
    SELECT * INTO chunk FROM lakets._chunk_metadata WHERE range_start > now() + interval '10 seconds' ORDER BY range_start LIMIT 1;
    EXECUTE format('LOCK metrics; DROP TABLE %1$s;
      CREATE TABLE %1$s PARTITION OF metrics FOR VALUES FROM (%2$L) TO (%3$L) PARTITION BY LIST (device);
      CREATE TABLE first_part PARTITION OF %1$s FOR VALUES IN (''d0''); CREATE TABLE other_part PARTITION OF %1$s DEFAULT',
      chunk.chunk_name, chunk.range_start, chunk.range_end);
  END $$`;

test("60 days of migrations under live writers, with only maintain and retention at work", async () => {
  const hot = HOT_DAYS * DAY_SECONDS;
  const world = await openWorld({
    lake: "embedded",
    tables: { metrics: { gate: true, prune: true, maxRemoved: 200, retentionSeconds: hot } },
  });
  const { project, feed } = world;
  const start = new Date();
  const from = start.toISOString();
  await world.createTable({
    columns:
      "time timestamptz NOT NULL, device text, note text, id int, value float8, level int DEFAULT 7, spare float8 DEFAULT 9",
    sync: false,
    interval: `${DAY_SECONDS} seconds`,
    from,
    to: from,
  });
  await world.run("SELECT lakets._ensure_partitions(1, 0, 20)");
  await world.run(`SELECT lakets.add_tiered_retention_policy('metrics', '${DAY_SECONDS} seconds', '${hot} seconds')`);

  await world.run("CREATE VIEW door AS SELECT time, device, id, value FROM metrics; GRANT ALL ON door TO application");
  await enableSync(project, { table: "metrics" });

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
  const written = new Map<number, { value: number; site: string | null }>();
  const failures: string[] = [];
  let [nextId, hasSite, mayCorrect] = [0, false, false];
  for (let writer = 0; writer < WRITERS; writer++) {
    const session = await openSession(world.url);
    // A write that waits for longer fails.
    await session.query("SET ROLE application; SET lock_timeout = '1s'");
    const own: number[] = [];
    repeat("writers", 25, async () => {
      const id = nextId++;
      const row = { value: id / 4, site: hasSite ? `s${id}` : null };
      const values = [`d${writer}`, id, row.value, ...(row.site ? [row.site] : [])];
      await session.query(`INSERT INTO door VALUES (now(), ${values.map((_, index) => `$${index + 1}`)})`, values);
      written.set(id, row);
      own.push(id);
      // About a day and a half back, in a chunk that has ended and may be cleared.
      const old = own.at(-150);
      if (old === undefined || id % 31 > 1 || !mayCorrect) return;
      const change = id % 31 ? "DELETE FROM door" : "UPDATE door SET value = -1";
      const { rowCount } = await session.query(`${change} WHERE id = $1`, [old]);
      if (rowCount && id % 31) written.delete(old);
      else if (rowCount) Object.assign(written.get(old) ?? {}, { value: -1 });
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
    await patiently(
      "SELECT lakets._ensure_partitions(1, 0, 20); SELECT lakets.execute_retention(table_name) FROM lakets._chronotable_registry",
    );
    const isDropped =
      "EXISTS (SELECT FROM lakets._chunk_metadata WHERE status = 'dropped' AND time >= range_start AND time < range_end)";
    if (pruning) await patiently(`DELETE FROM ${SHADOW} WHERE ${isDropped}`);
  });

  const on = (day: number) => setTimeout(Math.max(0, (day - today()) * DAY_SECONDS * 1000));
  async function migrate(script: string) {
    const seen = passes.length;
    await patiently(script);
    const hasMigrated = () => passes.slice(seen).some(({ deployment }) => deployment === "migrated");
    await until(() => failures.length > 0 || (hasMigrated() && passes.at(-1)?.deployment !== "migrated"));
    expect(failures).toEqual([]);
  }

  try {
    await on(8);
    // Corrections that reach a new shadow before its backfill would stop a pass, so they begin after it.
    await migrate("SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics')");
    mayCorrect = true;
    await patiently(SPLIT_A_CHUNK);
    const adding = migrate(`
      ALTER TABLE metrics ADD site text; CREATE OR REPLACE VIEW door AS SELECT time, device, id, value, site FROM metrics`);
    await until(() => world.count("pg_attribute WHERE attrelid = 'door'::regclass AND attname = 'site'"));
    hasSite = true;
    await adding;
    for (const script of MIGRATIONS) await migrate(script);
    await resnapshot(project, { table: "metrics" });
    stalled = true;
    await on(today() + HOT_DAYS + 2);
    stalled = false;
    await on(today() + 3);
    pruning = true;
    await on(today() + 6);
    pruning = false;
    await on(Math.max(DAYS, today() + HOT_DAYS));

    running.others = false;
    await Promise.all([passing, retaining]);
    await feed.flush();
    await pass();
    const [{ shadow, table }] = await world.query(
      `SELECT (SELECT count(*) FROM ${SHADOW})::int AS shadow, (SELECT count(*) FROM readings)::int AS table`,
    );
    const done = (name: "cleared" | "sealed" | "pruned" | "outdated") =>
      passes.reduce((sum, each) => sum + each[name], 0);
    console.log({
      days: Math.floor(today()),
      passes: passes.length,
      written: written.size,
      shadow,
      table,
      cleared: done("cleared"),
      sealed: done("sealed"),
      pruned: done("pruned"),
      outdated: done("outdated"),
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
  const archived = await world.lakehouse.query(sql`SELECT id, reading, site, level, price FROM ${archive} ORDER BY id`);
  expect(archived.map(({ id, reading, ...rest }) => [Number(id), Number(reading), rest])).toEqual(
    [...written]
      .sort(([a], [b]) => a - b)
      .map(([id, { value, site }]) => [id, value, { site, level: "7", price: null }]),
  );
});
