// What routine work costs, in figures that do not depend on load: rows read, statements, bytes, sessions and files.
import assert from "node:assert/strict";
import { enableSync, erase, maintain, type Project, restore, status, verify } from "../src/index.ts";
import { filesOpened } from "../test/support/files-opened.ts";
import { type Cost, costOf, longestOf } from "../test/support/meter.ts";
import { createWorld, type World } from "../test/support/world.ts";
import { alternate, type Benchmark, figure, isTiny, type Result, ratio, type Scale, seconds, size } from "./harness.ts";

const CHUNKS = 24;
const START = "timestamptz '2024-03-01Z'";
const PRUNED = { gate: true, prune: true };

export const benchmark: Benchmark = async (scale) => [
  ...(await byRows(scale, 5)),
  ...(await byRows(scale, 200)),
  ...(await byChunks(scale)),
  await sessions(isTiny(scale) ? 5 : 40),
  await historyFiles(),
];

async function pass(project: Project) {
  const { tables } = await maintain(project);
  assert.deepEqual(
    tables.flatMap(({ problems }) => problems),
    [],
  );
  return tables[0];
}

async function inWorld<T>(options: Parameters<typeof createWorld>[0], work: (world: World) => Promise<T>) {
  const world = await createWorld({ lake: "embedded", postgres: "real", ...options });
  return work(world).finally(world.close);
}

/** A day of hourly chunks and the open one, with so many rows each, taken through each kind of work. */
const workOn = (rowsEach: number, columns: number) =>
  inWorld({ tables: { metrics: PRUNED } }, async (world) => {
    const more = Array.from({ length: columns - 2 }, (_, place) => `c${place}`);
    await world.createTable({
      columns: `time timestamptz NOT NULL, device text, ${more.map((name) => `${name} int`)}`,
      interval: "1 hour",
      from: "2024-03-01",
      to: "2024-03-01 23:00",
    });
    const fill = (from: string, hours: number) =>
      world.run(`
        INSERT INTO metrics SELECT ${from} + n * interval '1 hour' / ${rowsEach}, 'device-' || n % 1000, ${more.map(() => "n")}
        FROM generate_series(0, ${hours * rowsEach - 1}) AS n`);
    const retain = (hours: number) =>
      world.run(`
        UPDATE lakets._policy_registry SET config = config || jsonb_build_object('drop_after',
          floor(extract(epoch FROM now() - ${START}) - ${hours * 3600 + 1}) || ' seconds');
        SELECT lakets.execute_retention('metrics', 'public', false)`);
    async function cost(work: (project: Project) => Promise<unknown>) {
      await world.feed.flush();
      await world.admin.withConnection((connection) => connection.script("VACUUM ANALYZE"));
      return costOf(world, work);
    }
    const passWith = (expected: object) =>
      cost(async (project) => {
        const result = await pass(project);
        assert.deepEqual(result, { ...result, ...expected });
      });

    await world.run(
      "SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '36500 days'); CREATE INDEX ON metrics (device)",
    );
    await fill(START, CHUNKS - 1);
    await fill("date_trunc('hour', now())", 1);
    await cost(pass);
    await retain(4);
    await passWith({ sealed: 4 });
    await cost(pass);
    const idle = await passWith({ eventsRead: 0, cleared: 0 });
    await fill(`${START} + interval '23 hours'`, 1);
    await retain(5);
    const cycle = await passWith({ cleared: 1, sealed: 1, pruned: rowsEach });
    await cost(pass);
    await world.run(`
      SELECT lakets._ensure_partitions(1, 0, 0, ${START}, ${START} + interval '2 hours');
      INSERT INTO metrics SELECT ${START} + n * interval '1 hour', 'late' FROM generate_series(0, 2) AS n`);
    const late = await passWith({ returned: 3 });
    const restoring = { table: "metrics", from: "2024-03-01T03:00Z", to: "2024-03-01T05:00Z" };
    const restored = await cost(async (project) =>
      assert.equal((await restore(project, restoring)).rows, 2 * rowsEach),
    );
    await cost(pass);
    const erased = await cost((project) => erase(project, { match: { device: ["device-7"] } }));
    assert.equal(await world.count("metrics WHERE device = 'device-7'"), 0);
    const hot = await world.count("metrics");
    await world.run("SELECT lakets.disable_sync('metrics')");
    const enabled = await cost((project) => enableSync(project, { table: "metrics" }));
    return { rowsEach, hot, idle, cycle, late, restored, erased, enabled };
  });

/** A figure at ten times the size, against the same at one. */
function line(work: string, against: string, [large, small]: number[], unit: string, atMost?: number): Result {
  return {
    work,
    against,
    ours: `${figure(large)} ${unit}`,
    theirs: `${figure(small)} ${unit}`,
    ratio: "",
    target: atMost === undefined ? "" : `at most ${figure(atMost)}`,
    met: atMost === undefined ? undefined : Number(large.toPrecision(2)) <= atMost,
  };
}

async function byRows(scale: Scale, columns: number): Promise<Result[]> {
  const rowsEach = isTiny(scale) ? 100 : 500;
  const sizes = [await workOn(10 * rowsEach, columns), await workOn(rowsEach, columns)];
  const reads = ({ table, shadow }: Cost) => table + shadow;
  const of = (work: string, measure: (each: (typeof sizes)[number]) => number, unit: string, atMost?: number) =>
    line(work, "a tenth of the rows", sizes.map(measure), unit, atMost);
  return [
    of(
      `an idle pass, ${size(sizes[0].hot)} hot rows of ${columns} columns: Postgres reads`,
      ({ idle }) => reads(idle),
      "rows",
    ),
    of("the same: the lakehouse gets", ({ idle }) => idle.lakehouse.length, "statements", 12),
    of("the same: Postgres gets", ({ idle }) => idle.postgres.length, "statements"),
    of("the same: the longest has", ({ idle }) => longestOf(idle) / 1000, "kB", 100),
    of("a pass that clears, seals and prunes a chunk", (each) => reads(each.cycle) / each.rowsEach, "reads a row", 5),
    of("a pass after a late row in each of 3 chunks", ({ late }) => reads(late), "rows"),
    of("`restore` of 2 chunks", (each) => reads(each.restored) / (2 * each.rowsEach), "reads a row"),
    of("`sync enable`", ({ enabled, hot }) => reads(enabled) / hot, "reads a row"),
    of("`erase` of one device in 1,000: the table", ({ erased, hot }) => erased.table / hot, "reads a row"),
    of("the same: the shadow", ({ erased, hot }) => erased.shadow / hot, "reads a row", 1),
  ];
}

/** So many hourly chunks, each sealed with one row. */
async function withSeals(chunks: number) {
  const world = await createWorld({
    lake: "embedded",
    postgres: "real",
    tables: { metrics: { ...PRUNED, retentionSeconds: 86_400 } },
  });
  await world.createTable();
  const hours = `generate_series(0, ${chunks - 1}) AS n, LATERAL (SELECT timestamptz '2015-01-01Z' + n * interval '1 hour') AS hour (at)`;
  await world.run(`
    INSERT INTO lakets._chunk_metadata (chronotable_id, chunk_name, range_start, range_end, status)
    SELECT 1, 'public.metrics_' || n, at, at + interval '1 hour', 'dropped' FROM ${hours};
    INSERT INTO lakets_cdf._shadow_metrics SELECT at, 'device', n FROM ${hours}`);
  for (const sealed of [chunks, 0]) {
    await world.feed.flush();
    assert.equal((await pass(world.project)).sealed, sealed);
  }
  await world.run("VACUUM ANALYZE");
  return world;
}

async function byChunks(scale: Scale): Promise<Result[]> {
  const counts = isTiny(scale) ? [1000, 100, 25] : [61_320, 6132, 250];
  const worlds: World[] = [];
  try {
    for (const chunks of counts) worlds.push(await withSeals(chunks));
    const results: Result[] = [];
    const commands = {
      "an idle pass": async (project: Project) => assert.equal((await pass(project)).audited, 10),
      "`status`": async (project: Project) => assert.equal((await status(project)).tables[0].timeline[0].tier, "cold"),
      "`verify`": async (project: Project) => assert.equal((await verify(project)).tables[0].outcome, "ok"),
    };
    for (const [name, run] of Object.entries(commands)) {
      const [other, atMost] = name === "`verify`" ? [1, 10] : [2, 2];
      const work = `${name}, ${counts[0].toLocaleString("en-US")} sealed chunks (DuckDB)`;
      const against = `${counts[other].toLocaleString("en-US")} of them`;
      const timed = (world: World) => () => seconds(() => run(world.project));
      const { many, few } = await alternate(scale, { many: timed(worlds[0]), few: timed(worlds[other]) });
      const longest = [longestOf(await costOf(worlds[0], run)), longestOf(await costOf(worlds[other], run))];
      results.push(
        ratio({ work, against }, { ours: many, theirs: few }, { atMost }),
        line(
          "the same: the longest statement has",
          against,
          longest.map((bytes) => bytes / 1000),
          "kB",
          100,
        ),
      );
    }
    return results;
  } finally {
    for (const world of worlds) await world.close();
  }
}

const sessions = (tables: number) =>
  inWorld({}, async (world) => {
    world.project.config.defaults = PRUNED;
    for (let table = 0; table < tables; table++) {
      await world.createTable({ name: `metrics${table}` });
      await world.run(`INSERT INTO metrics${table} VALUES (${START}, 'device', 1)`);
    }
    await world.feed.flush();
    await pass(world.project);
    await world.lakebase.close();
    const opened = async () =>
      Number(
        (await world.query("SELECT sessions FROM pg_stat_database WHERE datname = current_database()"))[0].sessions,
      );
    await opened();
    const before = await opened();
    await pass(world.project);
    const taken = (await opened()) - before + 1;
    return { ...line(`an idle pass over ${tables} tables opens`, "", [taken, 0], "sessions", 8), theirs: "" };
  });

const historyFiles = () =>
  inWorld({ lake: "real", tables: { metrics: PRUNED } }, async (world) => {
    await world.createTable();
    for (let hour = 0; hour < 20; hour++) {
      await world.run(`INSERT INTO metrics VALUES (${START} + interval '${hour} hours', 'device', 1)`);
      await world.feed.flush();
    }
    await pass(world.project);
    await pass(world.project);
    const history = { ...world.lake.config.historySchema, name: "lb__shadow_metrics_history" };
    const [{ opened, of }] = await filesOpened(world.lake, [history], () => pass(world.project));
    return line("an idle pass opens, of the history's files", "all of them", [opened, of], "files");
  });
