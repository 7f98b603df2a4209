import assert from "node:assert/strict";
import { literal, qualified, type Sql, sql } from "../src/sql/fragment.ts";
import { filesOpened } from "../test/support/files-opened.ts";
import type { Lake } from "../test/support/lake.ts";
import { alternate, type Benchmark, once, ratio, seconds, size } from "./harness.ts";
import { type Archived, largeTables } from "./large.ts";
import { rankedQuery } from "./readings.ts";

const [BY_DAY, BY_DEVICE] = [sql`device, date_trunc('DAY', time)`, sql`device`];

export const benchmark: Benchmark = async (scale) => {
  const { lake, blocksADay, ...tables } = await largeTables(scale);
  const { days } = tables.big;
  const big = await withADayWaiting(lake, tables.big, blocksADay);
  const small = await withADayWaiting(lake, tables.small, blocksADay);
  const [all, archive] = [big.all, qualified(big.archive)];

  // The least that any view over both tiers could cost: one more day, with nothing worked out.
  const glued = sql`(
      SELECT time, device, cpu FROM ${archive}
      UNION ALL
      SELECT time, device, cpu FROM ${qualified(big.history)} WHERE time >= ${big.startOf(days)} AND _pg_change_type = 'none'
    )`;
  const times = await alternate(
    scale,
    {
      daily: () => big.aggregate(all, BY_DAY),
      dailyBare: () => big.aggregate(archive, BY_DAY, big.archived),
      devices: () => big.aggregate(all, BY_DEVICE),
      devicesBare: () => big.aggregate(archive, BY_DEVICE, big.archived),
      devicesGlued: () => big.aggregate(glued, BY_DEVICE, big.archived),
      oldDay: () => big.oneDay(all, days / 2),
      oldDayBare: () => big.oneDay(archive, days / 2),
      newest: () => big.oneDay(all, days),
      newestSmall: () => small.oneDay(small.all, days / 10),
    },
    { warmUps: 1 },
  );
  const ranked = (groups: Sql) => () => big.aggregate(sql`(${rankedQuery(qualified(big.history))})`, groups);
  const byRank = await once(scale, { daily: ranked(BY_DAY), devices: ranked(BY_DEVICE) });

  const both = [big.archive, big.history];
  const [bare] = await filesOpened(lake, both, () => big.oneDay(archive, days / 2));
  const [ofArchive, ofHistory] = await filesOpened(lake, both, () => big.oneDay(all, days / 2));
  assert.ok(bare.opened > 0, "This file system does not record when a file was read.");
  const [, ofWhole] = await filesOpened(lake, both, () => big.aggregate(all, BY_DEVICE));

  await big.correctOldReading();
  const { corrected } = await once(scale, { corrected: () => big.aggregate(all, BY_DAY) });

  const waiting = `${size(big.archived.rows)} rows archived and ${size(blocksADay * 102)} events waiting`;
  const bareArchive = "the same on `_archive`";
  const files = (ours: number, theirs: number) => ({ ours, theirs, unit: "files" });
  return [
    ratio(
      { work: `totals by device and day over \`_all\`, ${waiting}`, against: bareArchive },
      { ours: times.daily, theirs: times.dailyBare },
      { atMost: 2 },
    ),
    ratio(
      { work: "the same", against: "ROW_NUMBER on (time, device)" },
      { ours: times.daily, theirs: byRank.daily },
      { atMost: 0.3 },
    ),
    ratio(
      { work: "the same, with a year-old correction waiting too", against: "without it" },
      { ours: corrected, theirs: times.daily },
    ),
    ratio(
      { work: "totals by device over `_all`", against: bareArchive },
      { ours: times.devices, theirs: times.devicesBare },
      { atMost: 2.3 },
    ),
    ratio(
      { work: "the same", against: "ROW_NUMBER on (time, device)" },
      { ours: times.devices, theirs: byRank.devices },
      { atMost: 0.3 },
    ),
    ratio(
      { work: "the same over a bare UNION ALL of `_archive` and no row", against: bareArchive },
      { ours: times.devicesGlued, theirs: times.devicesBare },
    ),
    ratio(
      { work: "one old day of `_all`", against: bareArchive },
      { ours: times.oldDay, theirs: times.oldDayBare },
      { atMost: 10 },
    ),
    ratio(
      { work: "one old day of `_all`: the archive's files", against: bareArchive },
      files(ofArchive.opened, bare.opened),
      { atMost: 1 },
    ),
    ratio({ work: "the same: the history's files", against: "all of them" }, files(ofHistory.opened, ofHistory.of), {
      atMost: 0.05,
    }),
    ratio(
      { work: "every day of `_all`: the history's files", against: "all of them" },
      files(ofWhole.opened, ofWhole.of),
      { atMost: 0.05 },
    ),
    ratio(
      { work: "the waiting day of `_all`", against: "on a tenth of the history" },
      { ours: times.newest, theirs: times.newestSmall },
      { atMost: 1.5 },
    ),
  ];
};

async function withADayWaiting(lake: Lake, readings: Archived, blocksADay: number) {
  const archived = readings.totals();
  await readings.addDays(1);

  const startOf = (day: number) => sql`timestamp_seconds(${literal(readings.dayOf(day))})`;
  return {
    ...readings,
    archived,
    startOf,
    aggregate: (relation: Sql, groups: Sql, expected = readings.totals()) =>
      seconds(async () => {
        const [found] = await lake.lakehouse.query(sql`
          SELECT CAST(sum(n) AS STRING) AS readings, CAST(CAST(sum(cpu) * 4 AS BIGINT) AS STRING) AS quarters
          FROM (SELECT count(*) AS n, sum(cpu) AS cpu FROM ${relation} GROUP BY ${groups})
        `);
        assert.deepEqual(found, { readings: String(expected.rows), quarters: String(expected.cpu * 4) });
      }),
    oneDay: (relation: Sql, day: number) =>
      seconds(async () => {
        const [found] = await lake.lakehouse.query(
          sql`SELECT count(cpu) AS n FROM ${relation} WHERE time >= ${startOf(day)} AND time < ${startOf(day + 1)}`,
        );
        assert.equal(Number(found.n), blocksADay * 100);
      }),
  };
}
