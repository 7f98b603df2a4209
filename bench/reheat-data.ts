import assert from "node:assert/strict";
import { deployViews } from "../src/index.ts";
import { literal, perEngine, qualified, type Sql, sql } from "../src/sql/fragment.ts";
import { createWorld } from "../test/support/world.ts";

/** Four chunks of LakeTS' default interval, which starts on Saturdays. */
const DAYS = 28;
const START = Date.UTC(2024, 0, 6) / 1000;
export const RANGE = { table: "metrics", from: "2024-01-06", to: "2024-02-03" };

const SIMPLE = {
  columns: "time timestamptz NOT NULL, device text, cpu float8, memory int",
  values: sql`CAST(id * 104729 % 65536 AS INT) AS memory`,
};

/** For DuckDB. Its JSON has no spaces between tokens, as the feed's has none. */
const RICH = {
  columns: `time timestamptz NOT NULL, device text, cpu float8, counter bigint, price numeric(38,18), doc jsonb, ref uuid,
    tags text[], payload bytea`,
  values: sql`
    id * 2654435761 AS counter,
    CAST((id % 99991) || '.' || (id * 2654435761) AS DECIMAL(38,18)) AS price,
    '{"fw":"1.' || id % 40 || '","seq":' || id || ',"note":"door open, fan: ' || id % 7 || '","volts":[' || id % 240 || ',3.3]}' AS doc,
    unhex(md5(CAST(id AS STRING))) AS ref,
    '{site-' || id % 50 || ',"rack ' || id % 12 || '"}' AS tags,
    unhex(md5(CAST(-id AS STRING))) AS payload
  `,
};

export const SHAPES = { simple: SIMPLE, rich: RICH };

export type ColdReadings = Awaited<ReturnType<typeof createColdReadings>>;

/** An archive of readings from 1,000 devices, and their ChronoTable with two indexes and every chunk dropped. */
export async function createColdReadings(lake: "embedded" | "real", rows: number, { columns, values } = SIMPLE) {
  const world = await createWorld({ lake, postgres: "real" });
  await world.createTable({ columns, interval: "7 days", from: RANGE.from, to: RANGE.to });
  await world.run("CREATE INDEX ON metrics (device, time DESC)");
  await world.dropChunks(RANGE.to);

  const { historySchema, outputSchema } = world.lake.config;
  const step = literal(Math.floor((DAYS * 86_400e6) / rows));
  const micros = sql`${literal(START * 1e6)} + id * ${step}`;
  const time: Sql = perEngine({
    databricks: sql`timestamp_micros(${micros})`,
    duckdb: sql`make_timestamptz(${micros})`,
  });
  const ids = perEngine({
    databricks: sql`range(0, ${literal(rows)}, 1, ${literal(DAYS)})`,
    duckdb: sql`range(${literal(rows)}) AS ids (id)`,
  });
  await world.lakehouse.query(sql`
    CREATE TABLE ${qualified({ ...historySchema, name: "lb__shadow_metrics_history" })} AS
    SELECT
      'insert' AS _pg_change_type, id AS _pg_lsn, 1 AS _pg_xid, TIMESTAMP '2024-02-03' AS _timestamp, id AS _sort_by,
      ${time} AS time,
      concat('device-', id % 1000) AS device,
      CAST(id * 7919 % 10007 AS DOUBLE) / 4 AS cpu,
      ${values}
    FROM ${ids}
  `);
  assert.equal((await deployViews(world.project)).tables[0].problem, undefined);

  return {
    ...world,
    amount: rows,
    columns,
    archive: qualified({ ...outputSchema, name: "metrics_archive" }),

    /** Checks a table's rows against totals that are worked out here, outside SQL. */
    async check(table: string, expected = rows) {
      let quarters = 0;
      for (let row = 0; row < expected; row++) quarters += (row * 7919) % 10007;
      const [found] = await world.query(`SELECT count(*)::float8 AS rows, sum(cpu) * 4 AS quarters FROM ${table}`);
      assert.deepEqual(found, { rows: expected, quarters });
    },
  };
}
