import assert from "node:assert/strict";
import events from "node:events";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { deployViews, verify } from "../src/index.ts";
import { literal, qualified, sql } from "../src/sql/fragment.ts";
import { createWorld, type World } from "../test/support/world.ts";
import { type Benchmark, once, ratio, seconds, size } from "./harness.ts";

const DEVICES = 1000;
const DAYS = 10;
const START = Date.parse("2024-03-01T00:00Z") / 1000;

export const benchmark: Benchmark = async (scale) => {
  const world = await createWorld({ lake: "real", postgres: "real" });
  try {
    const stepsADay = Math.max(1, Math.round(1000 * scale.factor));
    const rows = DAYS * stepsADay * DEVICES;
    await fill(world, rows, Math.floor(86_400 / stepsADay), stepsADay);

    const times = await once(scale, {
      verify: () =>
        seconds(async () => {
          const [{ outcome, chunks }] = (await verify(world.project)).tables;
          assert.deepEqual([outcome, chunks.reduce((sum, chunk) => sum + chunk.archiveRows, 0)], ["ok", rows]);
        }),
      fetch: () =>
        seconds(async () => assert.deepEqual(await fetchAndCompare(world), { compared: rows, differing: 0 })),
    });
    return [
      ratio(
        {
          work: `\`verify\` of ${size(rows)} rows (table, shadow and archive)`,
          against: "fetching the table and the archive, and comparing",
        },
        { ours: times.verify, theirs: times.fetch },
        { atMost: 1 / 3 },
      ),
    ];
  } finally {
    await world.close();
  }
};

/** The same readings in the table, the shadow and the history, each made by its own engine. */
async function fill(world: World, rows: number, stepSeconds: number, stepsADay: number) {
  await world.createTable({ to: `2024-03-${DAYS}`, sync: false });
  await world.run(`
    INSERT INTO metrics
    SELECT to_timestamp(${START} + n / ${DEVICES * stepsADay} * 86400 + n / ${DEVICES} % ${stepsADay} * ${stepSeconds}),
      'device-' || n % ${DEVICES}, (n * 7919 % 100003)::float8 / 1000
    FROM generate_series(0, ${rows - 1}::int8) AS n;
    SELECT lakets.enable_sync('metrics');
    INSERT INTO lakets_cdf._shadow_metrics SELECT * FROM metrics`);
  await world.run("VACUUM ANALYZE");

  const history = qualified({ ...world.lake.config.historySchema, name: "lb__shadow_metrics_history" });
  const [devices, steps] = [literal(DEVICES), literal(stepsADay)];
  await world.lakehouse.query(sql`
    CREATE TABLE ${history} AS
    SELECT
      'insert' AS _pg_change_type, 1L AS _pg_lsn, 0 AS _pg_xid, TIMESTAMP_NTZ '2024-04-01 00:00:00' AS _timestamp, id AS _sort_by,
      timestamp_seconds(${literal(START)} + id DIV (${devices} * ${steps}) * 86400 + id DIV ${devices} % ${steps} * ${literal(stepSeconds)}) AS time,
      'device-' || id % ${devices} AS device, CAST(id * 7919 % 100003 AS DOUBLE) / 1000 AS value
    FROM range(${literal(rows)})
  `);
  assert.equal((await deployViews(world.project)).tables[0].rowsAdded, rows);
}

/** A day at a time, to bound memory. Both sides are fetched at once, each row as one exact text, and counted in a map. */
async function fetchAndCompare({ lake, lakehouse, query }: World) {
  const archive = qualified({ ...lake.config.outputSchema, name: "metrics_archive" });
  const result = { compared: 0, differing: 0 };
  for (let from = START; from < START + DAYS * 86_400; from += 86_400) {
    const balance = new Map<string, number>();
    const add = (line: string, sign: number) => {
      // The engines print a double differently, so it is read and printed again.
      const cut = line.lastIndexOf(",") + 1;
      const key = line.slice(0, cut) + Number(line.slice(cut));
      const copies = (balance.get(key) ?? 0) + sign;
      if (copies === 0) balance.delete(key);
      else balance.set(key, copies);
    };
    const fromPostgres = async () => {
      const rows = await query<{ line: string }>(
        `SELECT concat_ws(',', (extract(epoch FROM time) * 1000000)::int8, device, value) AS line
         FROM metrics WHERE time >= to_timestamp($1) AND time < to_timestamp($2)`,
        [from, from + 86_400],
      );
      for (const { line } of rows) add(line, 1);
      result.compared += rows.length;
    };
    const fromArchive = async () => {
      const day = sql`time >= timestamp_seconds(${literal(from)}) AND time < timestamp_seconds(${literal(from + 86_400)})`;
      const lines = lakehouse.stream(
        sql`SELECT concat_ws(',', unix_micros(time), device, value) FROM ${archive} WHERE ${day}`,
      );
      await events.once(
        createInterface(Readable.from(lines)).on("line", (line) => add(line, -1)),
        "close",
      );
    };
    await Promise.all([fromPostgres(), fromArchive()]);
    result.differing += balance.size;
  }
  return result;
}
