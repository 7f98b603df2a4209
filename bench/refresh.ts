import assert from "node:assert/strict";
import { refresh } from "../src/refresh/refresh.ts";
import { literal, qualified, type Sql, sql } from "../src/sql/fragment.ts";
import { jobOf } from "../test/support/job.ts";
import type { Lake } from "../test/support/lake.ts";
import { alternate, type Benchmark, once, ratio, seconds, size } from "./harness.ts";
import { type Archived, largeTables } from "./large.ts";
import { rankedQuery } from "./readings.ts";

const MANY_DAYS = 20;

export const benchmark: Benchmark = async (scale) => {
  const { lake, blocksADay, ...tables } = await largeTables(scale);
  const [big, small] = [await refreshesOf(lake, tables.big), await refreshesOf(lake, tables.small)];
  const [bigSize, smallSize] = [size(big.events()), size(small.events())];
  const rebuilt = qualified({ ...lake.config.outputSchema, name: "rebuilt" });
  const { rebuild } = await once(scale, {
    rebuild: () => seconds(() => lake.lakehouse.query(sql`CREATE TABLE ${rebuilt} AS SELECT * FROM ${big.view}`)),
  });
  await big.check(rebuilt);
  const byHand = await handWrittenMerge(lake, big, rebuilt);

  // The hand-written MERGE takes what has arrived since its last turn, so it follows each refresh of that history.
  const day = await alternate(
    scale,
    {
      job: () => big.byJob(1).finally(byHand),
      cli: () => big.byCli(1),
      hand: byHand,
      jobSmall: () => small.byJob(1),
      cliSmall: () => small.byCli(1),
      idle: big.idle,
      idleSmall: small.idle,
    },
    { warmUps: 2 },
  );
  const many = await alternate(
    scale,
    { job: () => big.byJob(MANY_DAYS).finally(byHand), cli: () => big.byCli(MANY_DAYS), hand: byHand },
    { warmUps: 0 },
  );
  await big.check(rebuilt);
  const old = await alternate(scale, {
    plain: () => big.byCli(1),
    corrected: () => big.byCli(1, big.correctOldReading),
  });
  const keyed = await refreshesOf(lake, await tables.keyed());
  const byKey = await alternate(
    scale,
    {
      plain: () => small.byCli(1),
      keyed: () => keyed.byCli(1),
      jobPlain: () => small.byJob(1),
      jobKeyed: () => keyed.byJob(1),
    },
    { warmUps: 1 },
  );
  for (const each of [big, small, keyed]) await each.check(qualified(each.archive));

  const events = (days: number) => `${size(days * blocksADay * 102)} events on ${bigSize}`;
  const merge = "a keyed MERGE from a cursor";
  const line = (work: string, against: string, ours: number, theirs: number, atMost?: number) =>
    ratio({ work, against }, { ours, theirs }, atMost ? { atMost } : undefined);
  return [
    line(`the job's SQL, ${events(1)}`, "the CLI's refresh", day.job, day.cli, 1.5),
    line("the same", `itself on ${smallSize}`, day.job, day.jobSmall, 1.3),
    line("the same", merge, day.job, day.hand, 2),
    line(`the CLI's refresh, ${events(1)}`, "rebuilding the table from the view", day.cli, rebuild, 0.1),
    line("the same", `itself on ${smallSize}`, day.cli, day.cliSmall, 1.3),
    line("the same", merge, day.cli, day.hand, 2),
    line("the same, plus a year-old correction", "without it", old.corrected, old.plain, 1.5),
    line(`the CLI's refresh with a key, on ${smallSize}`, "without one", byKey.keyed, byKey.plain, 1.5),
    line("the job's SQL, the same", "without one", byKey.jobKeyed, byKey.jobPlain, 1.5),
    line(`the CLI's refresh, ${events(MANY_DAYS)}`, merge, many.cli, many.hand, 1.3),
    line("the job's SQL, the same", merge, many.job, many.hand, 1.3),
    line(`the CLI's refresh with nothing new, on ${bigSize}`, `on ${smallSize}`, day.idle, day.idleSmall, 1.2),
    line(
      `the first load of ${size(big.firstLoad.events)} events`,
      "rebuilding the table from the view",
      big.firstLoad.seconds,
      rebuild,
    ),
  ];
};

async function refreshesOf(lake: Lake, readings: Archived) {
  const { project, table, history, archive } = readings;
  const cli = async () => assert.equal((await refresh(project, { tables: [table] })).tables[0].problem, undefined);
  const job = await jobOf({ project }, {}, table);
  await cli();
  const after = (run: () => Promise<void>) => async (days: number, more?: () => Promise<void>) => {
    if (days > 0) await readings.addDays(days);
    await more?.();
    await settle(
      lake,
      qualified(history),
      qualified(archive),
      ...["ledger", "refresh_log"].map((book) => qualified({ ...archive, name: `${table}_${book}` })),
    );
    const time = await seconds(run);
    const [{ rows }] = await lake.lakehouse.query(sql`SELECT count(*) AS rows FROM ${qualified(archive)}`);
    assert.equal(Number(rows), readings.totals().rows);
    return time;
  };
  return {
    ...readings,
    byCli: after(cli),
    byJob: after(job),
    async idle() {
      const before = await lake.lakehouse.versions(archive, 1);
      const time = await after(cli)(0);
      assert.deepEqual(await lake.lakehouse.versions(archive, 1), before);
      return time;
    },
  };
}

/** The first reader after a commit rebuilds Delta's list of files. No contender pays that for another's commit. */
async function settle({ lakehouse }: Lake, ...tables: Sql[]) {
  for (const table of tables) await lakehouse.query(sql`SELECT count(*) FROM ${table}`);
}

/** What one would write by hand: the last event of each key past a cursor, merged within its time bounds. */
async function handWrittenMerge(lake: Lake, readings: Archived, table: Sql) {
  const { lakehouse, config } = lake;
  const history = qualified(readings.history);
  const cursor = qualified({ ...config.outputSchema, name: "by_hand_cursor" });
  await lakehouse.query(sql`CREATE TABLE ${cursor} AS SELECT max(_sort_by) AS position FROM ${history}`);

  async function apply() {
    const [last] = await lakehouse.query(sql`SELECT max(position) AS position FROM ${cursor}`);
    const after = sql`_sort_by > ${literal(Number(last.position))}`;
    const [news] = await lakehouse.query(sql`
      SELECT max(_sort_by) AS position, unix_seconds(min(time)) AS since FROM ${history} WHERE ${after}
    `);
    const position = literal(Number(news.position));
    await lakehouse.query(sql`
      MERGE INTO ${table} AS t
      USING (${rankedQuery(sql`${history} WHERE ${after} AND _sort_by <= ${position}`, { withDeletes: true })}) AS s
      ON t.time = s.time AND t.device = s.device AND t.time >= timestamp_seconds(${literal(Number(news.since))})
      WHEN MATCHED AND s._pg_change_type = 'delete' THEN DELETE
      WHEN MATCHED THEN UPDATE SET cpu = s.cpu, memory = s.memory
      WHEN NOT MATCHED AND s._pg_change_type <> 'delete' THEN
        INSERT (time, device, cpu, memory) VALUES (s.time, s.device, s.cpu, s.memory)
    `);
    await lakehouse.query(sql`INSERT INTO ${cursor} VALUES (${position})`);
  }
  return async () => {
    await settle(lake, history, table, cursor);
    return seconds(apply);
  };
}
