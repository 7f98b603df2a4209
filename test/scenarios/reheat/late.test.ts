import { expect, test } from "vitest";
import { evict, install } from "../../../src/index.ts";
import { listSources } from "../../../src/lakets/catalog.ts";
import { listChunks } from "../../../src/lakets/chunks.ts";
import { LATE_MARK } from "../../../src/lakets/partitions.ts";
import { commandsIn, paste, takeAdvice } from "../../support/advice.ts";
import { actions, openCold, statementIn } from "../../support/cold.ts";
import { openWorld } from "../../support/world.ts";

const part = (from: string, to: string) =>
  `CREATE TABLE theirs PARTITION OF metrics FOR VALUES FROM (${from}) TO (${to})`;
const RECREATE = "SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-02', '2024-03-02')";
const late = (time: string) =>
  ["metrics", "original"].map((table) => `INSERT INTO ${table} VALUES ('${time}', 'late', 1)`).join(";");

test("a chunk that LakeTS made again for a late row is reported, and replaced only once that row is archived", async () => {
  const cold = await openCold();
  await cold.run(`${RECREATE}; ${late("2024-03-02 23:30Z")}`);
  const { code, output } = await paste(
    cold.targeted,
    "coldtier reheat metrics --from 2024-03-01 --to 2024-03-02T12:00",
  );
  expect([code, output]).toEqual([3, expect.stringContaining("the archive has 24, and Postgres 0")]);
  await cold.expectRows(49, "time < '2024-03-02Z' OR device = 'late'");

  const early = await paste(cold.targeted, String(commandsIn(output)[0]));
  expect(early).toEqual({ code: 3, output: expect.stringContaining("lacks 1 of the rows of the late partition") });
  await cold.expectRows(49, "time < '2024-03-02Z' OR device = 'late'");

  await cold.feed.flush();
  await cold.reheat({ from: "2024-03-02", dryRun: true, replaceLate: true });
  await paste(cold.project, "coldtier refresh metrics");
  await takeAdvice(cold.targeted, output, "metrics");
  await cold.expectRows(97, "time < '2024-03-03Z'");
  expect([await cold.count("lakets_cdf._shadow_metrics"), await cold.strays()]).toEqual([193, 0]);
  expect((await evict(cold.project, { all: true })).tables.flatMap(actions)).toEqual(["evict 48", "evict 49"]);
});

test.each([
  ["with an open start", part("MINVALUE", "'2024-03-03'"), "2024-02-11Z", false],
  ["that reaches into later times", part("'2024-03-03 12:00'", "'2024-03-09'"), "2024-03-08Z", true],
])("the advice for a partition %s returns every row once", async (_, partition, other, splits) => {
  const cold = await openCold();
  await cold.run(`${partition}; ${late(other)}; ${late(splits ? "2024-03-04 00:30Z" : "2024-03-02 00:30Z")}`);
  await cold.feed.flush();
  await paste(cold.project, "coldtier refresh metrics");
  const problems = (await cold.reheat({}, cold.targeted)).chunks.flatMap((chunk) => chunk.problem ?? []);
  expect(problems).toMatchObject([{ code: "LATE_PARTITION", kind: "check" }]);

  if (splits) await cold.run(statementIn(problems[0]?.hint));
  await takeAdvice(cold.targeted, problems[0]?.hint, "metrics");
  await cold.expectRows(194);
  expect(await cold.rows("lakets_cdf._shadow_metrics")).toEqual(await cold.rows("original"));
  await cold.run("INSERT INTO metrics VALUES (now(), 'live', 1)");
  if (splits) await cold.run("UPDATE metrics SET value = 2 WHERE time = '2024-03-08Z'");
});

test("a late partition that has just the archive's rows is no problem, and one with as many other rows is", async () => {
  const cold = await openCold();
  await cold.run(`
    CREATE TABLE theirs AS SELECT * FROM original WHERE time::date = '2024-03-02';
    ALTER TABLE theirs ALTER time SET NOT NULL;
    ALTER TABLE metrics ATTACH PARTITION theirs FOR VALUES FROM ('2024-03-02') TO ('2024-03-03')`);
  const day = { from: "2024-03-02", to: "2024-03-03" };
  expect(actions(await cold.reheat(day))).toEqual(["skip 0"]);
  await cold.run("UPDATE metrics SET value = 0 WHERE value = 30.1");
  expect(actions(await cold.reheat(day))).toEqual(["LATE_PARTITION"]);
});

/** The table has chunks for 1 to 4 March, of which the first two are dropped. */
const SHAPES = [
  RECREATE,
  `${RECREATE}; COMMENT ON TABLE day_2 IS '${LATE_MARK}';
   UPDATE lakets._chunk_metadata SET status = 'active' WHERE range_start = '2024-03-02'`,
  part("'2024-03-01'", "'2024-03-02'"),
  part("'2024-02-27'", "'2024-03-02 12:00'"),
  part("MINVALUE", "'2024-03-02'"),
  part("'-infinity'", "'2024-03-03'"),
  `DROP TABLE day_3, day_4; ${part("'2024-03-03'", "'2024-03-06'")}`,
  `DROP TABLE day_4; ${part("'2024-03-04'", "MAXVALUE")}`,
  "ALTER TABLE day_3 RENAME TO theirs",
  `${part("'2024-03-02'", "'2024-03-03'")} PARTITION BY LIST (device)`,
  "DROP TABLE day_3",
];

test("the plan and status agree on what is hot, late and dropped, whatever the partitions' shape", async () => {
  const world = await openWorld({ lake: "embedded" });
  await install(world.project);
  const lateShapes = new Set<string>();
  const columns = [
    ["timestamp with time zone", "UTC", "00"],
    ["timestamp without time zone", "America/New_York", "05"],
    ["date", "America/Los_Angeles", "08"],
  ];
  await world.lakebase.withConnection(async (connection) => {
    for (const [type, zone, hour, shape] of columns.flatMap((column) => SHAPES.map((each) => [...column, each]))) {
      await connection.script(`
        DISCARD PLANS; BEGIN; SET LOCAL TimeZone = '${zone}';
        CREATE TABLE metrics (time ${type}, device text) PARTITION BY RANGE (time);
        INSERT INTO lakets._chronotable_registry (id, schema_name, table_name, time_column, chunk_interval)
        VALUES (1, 'public', 'metrics', 'time', '1 day');
        SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-01', '2024-03-04');
        SELECT lakets.drop_chunks('metrics', now() - '2024-03-03 12:00');
        ${shape.replace(/day_(\d)/g, `metrics_2024030$1_${hour}0000`)};
        SET LOCAL TimeZone = 'UTC'`);
      const [source] = await listSources(connection);
      const chunks = await listChunks(connection, source);
      const planned = await connection.query<{ at: string; kind: string | null }>(
        `SELECT to_char(moment, 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') AS at, replace(kind, 'cold', 'dropped') AS kind
         FROM generate_series(timestamptz '2024-02-26Z', '2024-03-07Z', '1 hour') AS moment
         LEFT JOIN coldtier.cut(
           coldtier.find_chronotable('{"table": "metrics", "kind": "chronotable"}') || $1::text::jsonb,
           '[2024-01-01Z, 2025-01-01Z)', 'empty', false) ON bounds @> moment AND kind <> 'future'
         ORDER BY 1`,
        [JSON.stringify({ time: { base: type } })],
      );
      const stateAt = (at: string) => chunks.find(({ from, to }) => (from ?? "") <= at && at < (to ?? "~"))?.state;
      expect(planned, `${type}: ${shape}`).toEqual(planned.map(({ at }) => ({ at, kind: stateAt(at) ?? null })));
      if (planned.some(({ kind }) => kind === "late")) lateShapes.add(shape);
      await connection.script("ROLLBACK");
    }
  });
  expect(lateShapes.size).toBe(SHAPES.length - 2);
});
