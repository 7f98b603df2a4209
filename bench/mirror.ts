import assert from "node:assert/strict";
import { enableSync } from "../src/index.ts";
import type { Connection } from "../src/lakebase/lakebase.ts";
import { createWorld } from "../test/support/world.ts";
import { alternate, type Benchmark, median, once, ratio, type Scale, seconds, size } from "./harness.ts";

const SHADOW = "lakets_cdf._shadow_metrics";
const DEVICES = 10;
const BATCH = 1000;
const DELETED = 10_000;

type Mirror = "coldtier" | "lakets" | "none";

/** Rows `from` up to `to` of a series in which each device reports every second. A day has 864,000. */
const readings = (from: number, to: number) => `
  SELECT timestamptz '2024-03-01Z' + n / ${DEVICES} * interval '1 second', 'device-' || n % ${DEVICES}, (n * 7919 % 100003)::float8 / 1000
  FROM generate_series(${from}::int8, ${to - 1}) AS n`;
const timeOf = (row: number) => `timestamptz '2024-03-01Z' + interval '${Math.floor(row / DEVICES)} seconds'`;

/** A gated table under tiered retention, with so many rows in it and in its shadow. */
async function withTable<T>(mirror: Mirror, rows: number, work: (session: Connection<string>) => Promise<T>) {
  const world = await createWorld({
    lake: "embedded",
    postgres: "real",
    tables: { metrics: { gate: true, mirror: mirror === "coldtier" } },
  });
  try {
    await world.createTable({ to: "2024-03-14", sync: false });
    await world.run(
      `SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '7 days'); INSERT INTO metrics ${readings(0, rows)}`,
    );
    if (mirror !== "none") {
      await world.run(`SELECT lakets.enable_sync('metrics'); INSERT INTO ${SHADOW} TABLE metrics`);
      await enableSync(world.project, { table: "metrics" });
    }
    await world.admin.withConnection(async (connection) => {
      for (const step of ["VACUUM ANALYZE", "CHECKPOINT"]) await connection.script(step);
    });
    const result = await world.lakebase.withConnection(async (session) => {
      await session.script("SET synchronous_commit = off; SET ROLE application");
      return work(session);
    });
    const totals = (relation: string) => world.query(`SELECT count(*), sum(value::numeric) FROM ${relation}`);
    if (mirror !== "none") assert.deepEqual(await totals(SHADOW), await totals("metrics"));
    return result;
  } finally {
    await world.close();
  }
}

/** In µs a row. The rows go to a chunk that has not ended, as an application's do. */
const inserts = (mirror: Mirror, batches: number) =>
  withTable(mirror, 0, async (session) => {
    const batch = (index: number) =>
      `INSERT INTO metrics SELECT now(), device, value FROM (${readings(index * BATCH, (index + 1) * BATCH)}) AS batch (time, device, value)`;
    const samples = [];
    for (let index = 0; index < batches; index++) samples.push(await seconds(() => session.script(batch(index))));
    return (median(samples) / BATCH) * 1e6;
  });

/** In ms. The rows are spread over the table. */
async function updates(session: Connection<string>, rows: number, times: number) {
  const samples = [];
  for (let index = 0; index < times; index++) {
    const time = timeOf(Math.floor(rows * ((0.5 + index * 0.618) % 1)));
    const statement = `UPDATE metrics SET value = value + 1 WHERE time = ${time} AND device = 'device-3' RETURNING 1`;
    samples.push(await seconds(async () => assert.equal((await session.query(statement)).length, 1)));
  }
  return median(samples) * 1000;
}

/** In ms. */
async function deletes(session: Connection<string>, rows: number) {
  const samples = [];
  for (let from = rows / 2; from < rows / 2 + 5 * DELETED && from < rows; from += DELETED)
    samples.push(
      await seconds(() =>
        session.script(`DELETE FROM metrics WHERE time >= ${timeOf(from)} AND time < ${timeOf(from + DELETED)}`),
      ),
    );
  return median(samples) * 1000;
}

export const benchmark: Benchmark = async (scale: Scale) => {
  const [few, many] = [100_000, 10_000_000].map((rows) => Math.max(DELETED * 2, rows * scale.factor));
  const batches = Math.max(10, 300 * scale.factor);
  const inserted = await alternate(scale, {
    ours: () => inserts("coldtier", batches),
    theirs: () => inserts("lakets", batches),
  });
  let deleted = 0;
  const taken = await once(scale, {
    few: () => withTable("coldtier", few, (session) => updates(session, few, 500)),
    many: () =>
      withTable("coldtier", many, async (session) => {
        const update = await updates(session, many, 500);
        deleted = await deletes(session, many);
        return update;
      }),
    theirs: () => withTable("lakets", many, (session) => updates(session, many, 5)),
    bare: () => withTable("none", many, (session) => deletes(session, many)),
  });
  const update = `one UPDATE under the mirror, ${size(many)} rows in the shadow`;
  const LAKETS = "the stand-in's LakeTS trigger";
  return [
    ratio(
      { work: `inserts in batches of ${size(BATCH)}, under the mirror and the gate`, against: LAKETS },
      { ...inserted, unit: "µs a row" },
      { atMost: 0.5 },
    ),
    ratio(
      { work: update, against: `${size(few)} rows` },
      { ours: taken.many, theirs: taken.few, unit: "ms" },
      { atMost: 1.5 },
    ),
    ratio(
      { work: "the same", against: LAKETS },
      { ours: taken.many, theirs: taken.theirs, unit: "ms" },
      { atMost: 0.01 },
    ),
    ratio(
      { work: `a DELETE of ${size(DELETED)} of those rows`, against: "no mirror" },
      { ours: deleted, theirs: taken.bare, unit: "ms" },
      { atMost: 10 },
    ),
  ];
};
