// What lies beside a table's own tiers: other tables, RollUps, detached partitions, and other spellings of a value.
import { expect, test } from "vitest";
import { enableSync, erase } from "../../../src/index.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { openTended, SHADOW } from "../../support/tended.ts";

const D2 = { match: { device: ["d2"] } };

const rollup = (name: string, query: string, interval = "1 day") =>
  `SELECT lakets.create_rollup('${name}', $$${query}$$, '${interval}', 'metrics');`;
const DAY = "date_bin('1 day', time, '2000-01-01Z') AS bucket";
/** No bucket is among the last two, which every refresh recomputes. */
const LONG_AGO = "UPDATE lakets._rollup_registry SET watermark = now();";

test("a detached partition is named, with the step that empties it", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.run("ALTER TABLE metrics DETACH PARTITION metrics_20240301_000000");

  const [own] = (await erase(world.project, D2)).tables;
  const copy = own.remaining.find(({ place }) => place === "copy");
  expect([own.problem?.code, copy?.name, copy?.rows]).toEqual(["COPIES_REMAIN", "public.metrics_20240301_000000", 24]);
  await world.query(String(copy?.command));
  expect(await world.query("SELECT DISTINCT device FROM metrics_20240301_000000")).toEqual([{ device: "d1" }]);
});

test("a RollUp that has the column under another name is erased from, and so is one that builds on that", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.run(`
    ${rollup("daily", `SELECT ${DAY}, device AS "sensor id", 'd2' AS label, count(*) AS n FROM metrics GROUP BY 1, 2`)}
    ${rollup("again", `SELECT bucket, "sensor id" AS who, sum(n) AS n FROM _rollup_daily GROUP BY 1, 2`)}
    UPDATE lakets._rollup_registry SET source_chronotable_id = NULL, depends_on = '{1}' WHERE name = 'again';
    ${LONG_AGO}`);
  await enableSync(world.project, { table: "rollup_daily" });
  await world.deploy();
  await world.dropChunks("2024-03-03");

  const { tables } = await erase(world.project, D2);
  expect(tables.map(({ table, rows }) => [table, rows.table, rows.archive])).toEqual([
    ["metrics", 48, 96],
    ["rollup_again", 4, 0],
    ["rollup_daily", 4, 4],
  ]);
  const archive = qualified({ ...world.lake.config.outputSchema, name: "rollup_daily_archive" });
  expect([
    await world.query(`SELECT "sensor id" AS who, count(*)::int FROM _rollup_daily GROUP BY 1`),
    await world.query("SELECT who, count(*)::int FROM _rollup_again GROUP BY 1"),
    await world.inLake(sql`SELECT 1 FROM ${archive}`),
  ]).toEqual([[{ who: "d1", count: 4 }], [{ who: "d1", count: 4 }], expect.objectContaining({ length: 4 })]);
});

test("a RollUp without invalidation stops counting the rows, in the buckets that are whole", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.run(`${rollup("total", `SELECT ${DAY}, count(*) AS n FROM metrics GROUP BY 1`)} ${LONG_AGO}`);
  await world.deploy();
  await world.dropChunks("2024-03-02");

  await erase(world.project, D2);
  const totals = await world.query("SELECT n::int FROM _rollup_total ORDER BY bucket");
  expect(totals.map(({ n }) => n)).toEqual([48, 24, 24, 24]);
});

test("a RollUp is not refreshed while that would empty a cold bucket", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.run(`${rollup("total", `SELECT ${DAY}, count(*) AS n FROM metrics GROUP BY 1`)} ${LONG_AGO}
    SELECT lakets.invalidate_rollup_range('total', '2024-03-01Z', '2024-03-01Z')`);
  await world.deploy();
  await world.dropChunks("2024-03-02");

  await erase(world.project, D2);
  expect(await world.count("_rollup_total WHERE n = 48")).toBe(4);
  expect(world.project.warnings()).toContainEqual(expect.stringContaining("total counts the rows until LakeTS"));
});

test("what foreign keys delete or change is counted before anything goes", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.run(`
    ALTER TABLE metrics ADD PRIMARY KEY (time, device);
    CREATE TABLE notes (id serial PRIMARY KEY, at timestamptz, of text, answers int REFERENCES notes ON DELETE CASCADE,
      FOREIGN KEY (at, of) REFERENCES metrics ON DELETE CASCADE);
    CREATE TABLE links (note int REFERENCES notes ON DELETE SET NULL)`);
  await world.query("INSERT INTO notes (at, of) SELECT time, device FROM metrics WHERE value < 3 ORDER BY value");
  await world.query("INSERT INTO notes (answers) VALUES (1), (2), (8)");
  await world.query("INSERT INTO links VALUES (1), (4), (9)");
  await world.deploy();

  const { output } = await world.coldtier("erase --match device=d2 --dry-run");
  expect(output).toContain("With metrics: 5 rows of public.notes, deleted by a foreign key");
  const [own] = (await erase(world.project, D2)).tables;
  expect(own.cascades).toEqual([
    { table: "public.notes", action: "delete", rows: 5 },
    { table: "public.links", action: "update", rows: 2 },
  ]);
  expect([await world.count("notes"), await world.count("links WHERE note IS NULL")]).toEqual([4, 2]);
});

test("a table that has only some of the columns is named", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.createTable({ name: "events", columns: "time timestamptz NOT NULL, device text" });
  await world.deploy();

  const { code, output } = await world.coldtier("erase --match device=d9 --match value=1 --yes");
  expect([code, output]).toEqual([0, expect.stringContaining("Not looked at:\n  events: it has no value")]);
  expect(output).not.toContain("No copy is left");
});

test("a value matches every spelling that Postgres takes for equal", async () => {
  const world = await openTended({
    table: { columns: "time timestamptz NOT NULL, device interval, value float8" },
    fill: `INSERT INTO metrics VALUES
      ('2024-03-01Z', '24 hours', 1), ('2024-03-01Z', '25 hours', 2), ('2024-03-04Z', '2 days -24 hours', 3), ('2024-03-04Z', NULL, 4)`,
  });
  await world.seal();
  await world.pass();

  await erase(world.project, { match: { device: ["1 day"] } });
  expect([await world.values(), await world.valuesIn("metrics"), await world.valuesIn(SHADOW)]).toEqual([
    [2, 4],
    [4],
    [4],
  ]);
});

test("a RollUp whose query no longer shows where its columns come from is a copy that may remain", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.run(rollup("daily", `SELECT ${DAY}, device AS sensor, count(*) AS n FROM metrics GROUP BY 1, 2`));
  await world.alter("RENAME device TO unit");
  await world.deploy();
  const [{ problem }] = (await erase(world.project, { match: { unit: ["d2"] } })).tables;
  expect(problem?.hint).toMatch(/_rollup_daily.*query fails/);
  expect(await world.count("_rollup_daily WHERE sensor = 'd2'")).toBe(4);
});
