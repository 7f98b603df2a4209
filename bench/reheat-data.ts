import assert from "node:assert/strict";
import { deployViews } from "../src/index.ts";
import { literal, perEngine, qualified, type Sql, sql } from "../src/sql/fragment.ts";
import { createWorld } from "../test/support/world.ts";

/** Four chunks of LakeTS' default interval, which starts on Saturdays. */
const DAYS = 28;
const START = Date.UTC(2024, 0, 6) / 1000;
export const RANGE = { table: "metrics", from: "2024-01-06", to: "2024-02-03" };
export const COLUMNS = "time timestamptz NOT NULL, device text, cpu float8, memory int";

export type ColdReadings = Awaited<ReturnType<typeof createColdReadings>>;

/** An archive of readings from 1,000 devices, and their ChronoTable with two indexes and every chunk dropped. */
export async function createColdReadings(lake: "embedded" | "real", rows: number) {
  const world = await createWorld({ lake, postgres: "real" });
  await world.createTable({ columns: COLUMNS, interval: "7 days", from: RANGE.from, to: RANGE.to });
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
      CAST(id * 104729 % 65536 AS INT) AS memory
    FROM ${ids}
  `);
  assert.equal((await deployViews(world.project)).tables[0].problem, undefined);

  return {
    ...world,
    amount: rows,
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
