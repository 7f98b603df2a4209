import assert from "node:assert/strict";
import { literal, qualified, type Sql, sql, type TableName } from "../src/sql/fragment.ts";
import type { Lake } from "../test/support/lake.ts";

/** A block is 100 readings and then the correction of one of them: a delete and an insert, as LakeTS writes it. */
const BLOCK = 102;
const CORRECTED = 7;
const DEVICES = 1000;
/** Each device reports 100 times a day, so a day is 1,000 blocks. */
export const BLOCKS_A_DAY = 1000;
export const EVENTS_A_DAY = BLOCK * BLOCKS_A_DAY;
const START = Date.UTC(2024, 0, 1) / 1000;

const cpuOf = (row: number) => ((row * 7919) % 10007) / 4;

/** A history of readings from 1,000 devices, 1% of them corrected, in one file a day. */
export async function createReadings(lake: Lake, table: string, blocksADay = BLOCKS_A_DAY) {
  const history: TableName = { ...lake.config.historySchema, name: `lb__shadow_${table}_history` };
  const secondsATick = (86_400 * DEVICES) / (blocksADay * 100);
  let [blocks, position, corrections, total] = [0, 0, 0, 0];

  const pruned = { rows: 0, total: 0 };

  const events = (columns: { range: Sql; change: Sql; xid: Sql; row: Sql; raised: Sql }) => sql`
    SELECT
      ${columns.change} AS _pg_change_type,
      (id + ${literal(position)}) * 120 AS _pg_lsn,
      CAST(${columns.xid} AS INT) AS _pg_xid,
      CAST(timestamp_seconds(${literal(START)} + (id + ${literal(position)}) DIV 20) AS TIMESTAMP_NTZ) AS _timestamp,
      id + ${literal(position)} AS _sort_by,
      timestamp_seconds(${literal(START)} + reading DIV ${literal(DEVICES)} * ${literal(secondsATick)}) AS time,
      concat('device-', reading % ${literal(DEVICES)}) AS device,
      reading * 7919 % 10007 / 4 + CASE WHEN ${columns.raised} THEN 1000 ELSE 0 END AS cpu,
      CAST(reading * 104729 % 65536 AS INT) AS memory
    FROM (SELECT id, ${columns.row} AS reading FROM ${columns.range})
  `;

  async function addDays(days: number) {
    const block = sql`(${literal(blocks)} + id DIV ${literal(BLOCK)})`;
    const place = sql`id % ${literal(BLOCK)}`;
    const added = days * blocksADay;
    const select = events({
      range: sql`range(0, ${literal(added * BLOCK)}, 1, ${literal(days)})`,
      change: sql`CASE WHEN ${place} = 100 THEN 'delete' ELSE 'insert' END`,
      xid: sql`${literal(1 + corrections)} + ${block} * 2 + CASE WHEN ${place} < 100 THEN 0 ELSE 1 END`,
      row: sql`${block} * 100 + CASE WHEN ${place} < 100 THEN ${place} ELSE ${literal(CORRECTED)} END`,
      raised: sql`${place} = 101`,
    });
    await lake.lakehouse.query(
      position === 0
        ? sql`CREATE TABLE ${qualified(history)} AS ${select}`
        : sql`INSERT INTO ${qualified(history)} ${select}`,
    );
    for (let row = blocks * 100; row < (blocks + added) * 100; row++) total += cpuOf(row);
    total += added * 1000;
    blocks += added;
    position += added * BLOCK;
  }

  /** Corrects one reading from a year before the newest, or from the first day if there is no year. */
  async function correctOldReading() {
    const row = (Math.max(0, blocks - 365 * blocksADay) + corrections) * 100;
    const select = events({
      range: sql`range(0, 2, 1, 1)`,
      change: sql`CASE WHEN id = 0 THEN 'delete' ELSE 'insert' END`,
      xid: literal(1 + corrections + blocks * 2),
      row: sql`CAST(${literal(row)} AS BIGINT)`,
      raised: sql`id = 1`,
    });
    await lake.lakehouse.query(sql`INSERT INTO ${qualified(history)} ${select}`);
    [position, corrections, total] = [position + 2, corrections + 1, total + 1000];
  }

  /** Deletes what is left of these days' readings, as a prune does, in transactions of 300 blocks. */
  async function prune(fromDay: number, days: number) {
    const [first, rows] = [fromDay * blocksADay * 100, days * blocksADay * 100];
    const select = events({
      range: sql`range(0, ${literal(rows)}, 1, ${literal(days)})`,
      change: sql`'delete'`,
      xid: sql`${literal(1 + corrections + blocks * 2)} + id DIV 30000`,
      row: sql`id + ${literal(first)}`,
      raised: sql`id % 100 = ${literal(CORRECTED)}`,
    });
    await lake.lakehouse.query(sql`INSERT INTO ${qualified(history)} ${select}`);
    [position, corrections] = [position + rows, corrections + Math.ceil(rows / 30_000)];
    for (let row = first; row < first + rows; row++) pruned.total += cpuOf(row) + (row % 100 === CORRECTED ? 1000 : 0);
    pruned.rows += rows;
  }

  /** Runs an aggregate over `relation`, and checks it against the totals that were kept here, outside SQL. */
  async function check(relation: Sql, { lacksPruned = false } = {}) {
    const less = lacksPruned ? pruned : { rows: 0, total: 0 };
    const [row] = await lake.lakehouse.query(sql`
      SELECT CAST(count(*) AS STRING) AS readings, CAST(CAST(sum(cpu) * 4 AS BIGINT) AS STRING) AS quarters FROM ${relation}
    `);
    assert.deepEqual(row, { readings: String(blocks * 100 - less.rows), quarters: String((total - less.total) * 4) });
  }

  return {
    history,
    addDays,
    correctOldReading,
    prune,
    check,
    events: () => position,
    totals: () => ({ rows: blocks * 100, cpu: total }),
    dayOf: (day: number) => START + day * 86_400,
  };
}

/** The query in the vendors' guides, with the best key. `events` has a history's columns. */
export function rankedQuery(events: Sql, { withDeletes = false } = {}): Sql {
  return sql`
    SELECT time, device, cpu, memory${withDeletes ? sql`, _pg_change_type` : sql``}
    FROM (SELECT *, row_number() OVER (PARTITION BY time, device ORDER BY _pg_lsn DESC) AS rn FROM ${events})
    WHERE rn = 1${withDeletes ? sql`` : sql` AND _pg_change_type <> 'delete'`}
  `;
}
