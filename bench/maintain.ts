import assert from "node:assert/strict";
import { readState } from "../src/archive/state.ts";
import { listSources } from "../src/lakets/catalog.ts";
import type { Mirrored } from "../src/lakets/mirror.ts";
import { deleteMatched } from "../src/lifecycle/prune.ts";
import { maintain } from "../src/maintain/maintain.ts";
import { literal, qualified, sql } from "../src/sql/fragment.ts";
import { matchShadow } from "../src/verify/held.ts";
import { createWorld, type World } from "../test/support/world.ts";
import { alternate, type Benchmark, isTiny, median, once, ratio, type Scale, seconds, size } from "./harness.ts";

const SHADOW = "lakets_cdf._shadow_metrics";
const START = Date.parse("2015-01-01T00:00Z") / 1000;

export const benchmark: Benchmark = async (scale) => [
  ...(isTiny(scale) ? [] : [await idlePass(scale, "real")]),
  await idlePass(scale, "embedded"),
  ...(await pruning(scale)),
  await gate(scale),
];

async function pass({ project }: World) {
  const [result] = (await maintain(project)).tables;
  assert.deepEqual(result.problems, []);
  return result;
}

/** A synced table with a few hot rows, and so many dropped chunks whose rows are in the shadow. */
async function withDropped(lake: "real" | "embedded", chunks: number, rowsEach: number) {
  const world = await createWorld({
    lake,
    postgres: "real",
    tables: { metrics: { gate: true, retentionSeconds: 86_400 } },
  });
  await world.createTable();
  await world.run(`
    INSERT INTO lakets._chunk_metadata (chronotable_id, chunk_name, range_start, range_end, status)
    SELECT 1, 'public.metrics_' || n, to_timestamp(${START} + n * 86400), to_timestamp(${START} + (n + 1) * 86400), 'dropped'
    FROM generate_series(0, ${chunks - 1}) AS n;
    INSERT INTO metrics SELECT now(), 'device-' || n, n FROM generate_series(1, 1000) AS n`);
  const fill = () =>
    world.run(`
      INSERT INTO ${SHADOW}
      SELECT to_timestamp(${START} + n / ${rowsEach} * 86400 + n % 86400), 'device-' || n % 1000, (n * 7919 % 100003)::float8 / 1000
      FROM generate_series(0, ${chunks * rowsEach - 1}::int8) AS n`);
  return { ...world, fill };
}

async function idlePass(scale: Scale, lake: "real" | "embedded") {
  const [few, many] = [25, isTiny(scale) ? 250 : 2500];
  const worlds: World[] = [];
  try {
    for (const chunks of [few, many]) {
      const world = await withDropped(lake, chunks, 40);
      worlds.push(world);
      await world.fill();
      await world.feed.flush();
      world.project.config.defaults = { prune: true };
      const { sealed, pruned } = await pass(world);
      assert.deepEqual([sealed, pruned], [chunks, chunks * 40]);
      await world.feed.flush();
      await pass(world);
      await world.run("VACUUM ANALYZE");
    }
    const idle = (world: World) => () => seconds(async () => assert.equal((await pass(world)).audited, 10));
    const times = await alternate(scale, { many: idle(worlds[1]), few: idle(worlds[0]) });
    return ratio(
      {
        work: `an idle pass of \`maintain\`, ${many.toLocaleString("en-US")} sealed chunks${lake === "real" ? "" : " (DuckDB)"}`,
        against: `${few} sealed chunks`,
      },
      { ours: times.many, theirs: times.few },
      { atMost: 1.5 },
    );
  } finally {
    for (const world of worlds) await world.close();
  }
}

/** The history is made by the lakehouse, and the feed is not flushed again, so only Postgres and the check are timed. */
async function pruning(scale: Scale) {
  const [chunks, rowsEach] = [4, Math.round(1_000_000 * scale.factor)];
  const rows = chunks * rowsEach;
  const world = await withDropped("embedded", chunks, rowsEach);
  try {
    await world.feed.flush();
    await world.fill();
    const history = qualified({ ...world.lake.config.historySchema, name: "lb__shadow_metrics_history" });
    await world.lakehouse.query(sql`
      INSERT INTO ${history} BY NAME
      SELECT 'insert' AS _pg_change_type, 1 AS _pg_lsn, 0 AS _pg_xid, now() AS _timestamp, 1000 + n AS _sort_by,
        to_timestamp(${literal(START)} + n // ${literal(rowsEach)} * 86400 + n % 86400) AS time, 'device-' || n % 1000 AS device,
        CAST(n * 7919 % 100003 AS DOUBLE) / 1000 AS value
      FROM range(${literal(rows)}) AS numbers (n)
    `);
    assert.equal((await pass(world)).sealed, chunks);
    const [source] = (await world.lakebase.withConnection(listSources)) as Mirrored[];
    const state = await readState(world.project, "metrics");

    async function rate(work: () => Promise<number>) {
      await world.run(`TRUNCATE ${SHADOW}`);
      await world.fill();
      await world.run(`VACUUM ANALYZE ${SHADOW}`);
      await world.admin.withConnection((connection) => connection.script("CHECKPOINT"));
      const taken = await work();
      assert.equal(await world.count(SHADOW), 0);
      return rows / taken;
    }
    const check = () => matchShadow(world.project, source, state, state.sealing?.ranges ?? [], { sealedOnly: true });
    const remove = (matched: Awaited<ReturnType<typeof check>>) =>
      world.lakebase.withConnection((connection) => deleteMatched(world.project, connection, source, matched));
    const rates = await once(scale, {
      batches: () => rate(() => check().then((matched) => seconds(() => remove(matched)))),
      checked: () => rate(() => seconds(() => check().then(remove))),
      bare: () => rate(() => seconds(() => world.run(`DELETE FROM ${SHADOW} WHERE time < '2020-01-01Z'`))),
    });
    const against = (work: string, ours: number) =>
      ratio({ work, against: "one bare DELETE" }, { ours, theirs: rates.bare, unit: "rows/s" }, { atLeast: 0.5 });
    return [
      against(`pruning ${size(rows)} rows, in batches`, rates.batches),
      against("the same, with the check against the archive (DuckDB)", rates.checked),
    ];
  } finally {
    await world.close();
  }
}

/** The gate's cost is by the statement, so single rows are the worst case. Two sessions take short turns, to cancel drift. */
async function gate(scale: Scale) {
  const worlds: World[] = [];
  const statements = Math.max(100, Math.round(500 * scale.factor));
  try {
    for (const isGated of [true, false]) {
      const world = await createWorld({ lake: "embedded", postgres: "real", tables: { metrics: { gate: isGated } } });
      worlds.push(world);
      await world.createTable();
      await world.run(
        "SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '7 days'); INSERT INTO metrics VALUES (now(), 'a', 0)",
      );
      await world.feed.flush();
      assert.equal((await pass(world)).gate, isGated ? "installed" : "none");
    }
    const [gated, open] = worlds.map(({ lakebase }) => lakebase);
    const samples: [number[], number[]] = [[], []];
    await gated.withConnection((first) =>
      open.withConnection(async (second) => {
        for (const session of [first, second]) await session.script("SET synchronous_commit = off");
        for (let turn = 0; turn < (isTiny(scale) ? 4 : 200); turn++) {
          for (const side of turn % 2 ? [0, 1] : [1, 0]) {
            const session = [first, second][side];
            samples[side].push(
              await seconds(async () => {
                for (let n = 0; n < statements; n++)
                  await session.query("INSERT INTO metrics VALUES (now(), $1, $2)", ["a", n]);
              }),
            );
          }
        }
      }),
    );
    const [ours, theirs] = samples.map((each) => (median(each) / statements) * 1e6);
    return ratio(
      { work: "a one-row INSERT into the current chunk, under the gate", against: "without it" },
      { ours, theirs, unit: "µs" },
      { atMost: 1.03 },
    );
  } finally {
    for (const world of worlds) await world.close();
  }
}
