import assert from "node:assert/strict";
import { refresh } from "../src/archive/refresh.ts";
import { deployViews } from "../src/migrate/deploy.ts";
import { literal, qualified, type Sql, sql, type TableName } from "../src/sql/fragment.ts";
import { type Lake, openLake, projectOn } from "../test/support/lake.ts";
import { alternate, type Benchmark, figure, isTiny, type Result, ratio, seconds, size } from "./harness.ts";
import { BLOCKS_A_DAY, createReadings, rankedQuery } from "./readings.ts";

const SMALL_FILE_MB = 16;

export const benchmark: Benchmark = async (scale) => {
  const lake = await openLake("real");
  try {
    const tiny = isTiny(scale);
    const days = tiny ? 50 : 500;
    const blocksADay = Math.max(10, (BLOCKS_A_DAY * scale.factor * 500) / days);
    const big = await archivedReadings(lake, "big", days, blocksADay);
    const small = await archivedReadings(lake, "small", days / 10, blocksADay);
    const byHand = await handWrittenMerge(lake, big.history);
    const rebuilt = qualified({ ...lake.config.outputSchema, name: "rebuilt" });
    const [bigSize, smallSize] = [size(big.events()), size(small.events())];

    const times = await alternate(
      scale,
      {
        big: big.refreshDay,
        byHand: byHand.timedMerge,
        small: small.refreshDay,
        idleBig: big.refreshNothing,
        idleSmall: small.refreshNothing,
      },
      { warmUps: 4 },
    );
    await big.check(byHand.table);

    const corrections = { plain: big.refreshDay, corrected: big.refreshDayAndCorrection };
    const asBuilt = tiny
      ? { plain: times.big, ...(await alternate(scale, { corrected: corrections.corrected })) }
      : await alternate(scale, corrections);
    const inSmallFiles: Result[] = [];
    if (!tiny) {
      await recluster(lake, big.archive, SMALL_FILE_MB);
      const { corrected, plain } = await alternate(scale, corrections);
      const names = { work: `the same correction, in files of ${SMALL_FILE_MB} MB`, against: "without it" };
      inSmallFiles.push(ratio(names, { ours: corrected, theirs: plain }, { atMost: 1.5 }));
    }

    const rebuild = () =>
      seconds(() => lake.lakehouse.query(sql`CREATE OR REPLACE TABLE ${rebuilt} AS SELECT * FROM ${big.view}`));
    const once = await alternate({ ...scale, rounds: 1 }, { rebuild }, { warmUps: 0 });
    for (const table of [big.archive, rebuilt]) await big.check(table);
    await small.check(small.archive);

    const work = `refresh of ${size(blocksADay * 102)} new events, on ${bigSize}`;
    return [
      ratio(
        { work, against: "rebuilding the table from the view" },
        { ours: times.big, theirs: once.rebuild },
        { atMost: 0.1 },
      ),
      ratio(
        { work: "the same", against: `on ${smallSize}` },
        { ours: times.big, theirs: times.small },
        { atMost: 1.3 },
      ),
      ratio(
        { work: "the same", against: "a keyed MERGE from a cursor" },
        { ours: times.big, theirs: times.byHand },
        { atMost: 2 },
      ),
      ratio(
        { work: "the same, plus a year-old correction", against: "without it" },
        { ours: asBuilt.corrected, theirs: asBuilt.plain },
        { atMost: 1.5 },
      ),
      ...inSmallFiles,
      ratio(
        { work: `refresh with nothing new, on ${bigSize}; no commit to the archive`, against: `on ${smallSize}` },
        { ours: times.idleBig, theirs: times.idleSmall },
        { atMost: 1.2 },
      ),
    ];
  } finally {
    await lake.close();
  }
};

async function archivedReadings(lake: Lake, table: string, days: number, blocksADay: number) {
  const project = projectOn(lake);
  const readings = await createReadings(lake, table, blocksADay);
  await readings.addDays(days);
  const run = async (command: typeof refresh | typeof deployViews) =>
    assert.equal((await command(project, { tables: [table] })).tables[0].problem, undefined);
  console.error(
    `  first fill of ${size(readings.events())} events: ${figure(await seconds(() => run(deployViews)))} s`,
  );
  const archive = { ...lake.config.outputSchema, name: `${table}_archive` };
  async function timedRefresh() {
    await settle(lake, qualified(readings.history), qualified(archive));
    return seconds(() => run(refresh));
  }
  return {
    ...readings,
    archive: qualified(archive),
    view: qualified({ ...lake.config.outputSchema, name: `${table}_current` }),
    async refreshDay() {
      await readings.addDays(1);
      return timedRefresh();
    },
    async refreshDayAndCorrection() {
      await readings.addDays(1);
      await readings.correctOldReading();
      return timedRefresh();
    },
    async refreshNothing() {
      const before = await lake.lakehouse.versions(archive, 1);
      const time = await timedRefresh();
      assert.deepEqual(await lake.lakehouse.versions(archive, 1), before);
      return time;
    },
  };
}

/** The first reader after a commit rebuilds Delta's list of files. Neither contender pays that for its data. */
async function settle({ lakehouse }: Lake, ...tables: Sql[]) {
  for (const table of tables) await lakehouse.query(sql`SELECT count(*) FROM ${table}`);
}

/** Open-source Delta has no `delta.targetFileSize`. It takes the size from the session, which the next call reuses. */
async function recluster({ lakehouse }: Lake, table: Sql, megabytes: number) {
  await lakehouse.query(sql`SET spark.databricks.delta.optimize.maxFileSize = ${literal(megabytes * 2 ** 20)}`);
  await lakehouse.query(sql`OPTIMIZE ${table} FULL`);
}

/** What one would write by hand: the last event of each key past a cursor, merged within its time bounds. */
async function handWrittenMerge(lake: Lake, historyTable: TableName) {
  const { lakehouse, config } = lake;
  const history = qualified(historyTable);
  const [table, cursor] = ["by_hand", "by_hand_cursor"].map((name) => qualified({ ...config.outputSchema, name }));
  await lakehouse.query(
    sql`CREATE TABLE ${table} AS SELECT /*+ REPARTITION_BY_RANGE(32, time) */ * FROM (${rankedQuery(history)})`,
  );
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
  return {
    table,
    async timedMerge() {
      await settle(lake, history, table);
      return seconds(apply);
    },
  };
}
