import { expect, test } from "vitest";
import { qualified, type Sql, sql } from "../../../src/sql/fragment.ts";
import { openWorld, READINGS, refreshRollup, type World } from "../../support/world.ts";

const history = (world: World, name = "lb__shadow_metrics_history") => ({ ...world.lake.config.historySchema, name });

async function select(world: World, columns: Sql, name?: string) {
  const rows = await world.lakehouse.query(
    sql`SELECT ${columns} FROM ${qualified(history(world, name))} ORDER BY _sort_by`,
  );
  return rows.map((row) => Object.values(row).join(" "));
}

test("the feed snapshots, streams, overwrites on a new column, and starts a new table for a new shadow", async () => {
  const world = await openWorld();
  await world.createTable();
  expect(await world.feed.flush()).toBe(0);
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'a', 1), ('2024-03-02Z', 'b', NULL)");
  await world.feed.flush();
  await world.run("UPDATE metrics SET device = 'c' WHERE device = 'b'; TRUNCATE metrics_20240301_000000");
  await world.run("UPDATE lakets_cdf._shadow_metrics SET device = 'z' WHERE device = 'a'");
  await world.feed.flush();
  const events = sql`_sort_by, _pg_change_type, _pg_xid = 0 AS snapshot, device`;
  expect(await select(world, events)).toEqual([
    "0 insert true a",
    "1 insert true b",
    "2 delete false b",
    "3 insert false c",
    "4 update_preimage false a",
    "5 update_postimage false z",
  ]);

  await world.run("ALTER TABLE metrics ADD site text");
  await expect(world.run("INSERT INTO metrics VALUES ('2024-03-02Z', 'd')")).rejects.toThrow(/more expressions/);
  await world.run("ALTER TABLE lakets_cdf._shadow_metrics ADD site text");
  await world.feed.flush();
  expect(await select(world, sql`_sort_by, _pg_change_type, site`)).toEqual(["6 insert ", "7 insert "]);

  await world.run("SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics')");
  await world.run("INSERT INTO metrics VALUES ('2024-03-02Z', 'e')");
  await world.feed.flush();
  expect(await select(world, events, "lb__shadow_metrics_history_1")).toEqual(["0 insert true e"]);
});

test("the feed maps types as Lakebase does, in a snapshot and in a change alike", async () => {
  const world = await openWorld();
  await world.createTable({
    columns: `time timestamptz, "a b" text, n numeric, j jsonb, u uuid, y bytea, l text[], f real, b bool, z timestamp`,
    sync: false,
  });
  await world.run("ALTER TABLE metrics ADD d numeric(10,2); SELECT lakets.enable_sync('metrics')");
  for (const _ of ["snapshot", "change"]) {
    await world.run(String.raw`
      INSERT INTO metrics VALUES ('2024-03-01Z', E'it''s "x", \\ (y)\n', 1.50, '{"a b": [1, 2]}',
        '00000000-0000-0000-0000-0000000000ff', '\x00ab', '{a,"b c"}', 'NaN', true, '2024-03-01 00:00:00.000001', 'NaN')`);
    await world.feed.flush();
  }
  expect((await world.lakehouse.columns(history(world))).map((column) => column.type).join(" ")).toBe(
    "STRING BIGINT INT TIMESTAMP_NTZ BIGINT " +
      "TIMESTAMP STRING STRING STRING BINARY BINARY STRING FLOAT BOOLEAN TIMESTAMP_NTZ DECIMAL(10,2)",
  );
  const expected = `1.50 {"a b":[1,2]} 000000000000000000000000000000FF 00AB {a,"b c"} true true 2024-03-01 00:00:00.000001 `;
  const values = sql`n, j, hex(u) AS u, hex(y) AS y, l, isnan(f) AS f, b, CAST(z AS STRING) AS z, d`;
  expect(await select(world, values)).toEqual([expected, expected]);
  const texts = await world.lakehouse.query(sql`SELECT * FROM ${qualified(history(world))}`);
  expect(texts.map((row) => row["a b"])).toEqual(Array(2).fill(`it's "x", \\ (y)\n`));
});

test("the stand-in gates retention on the feed, keeps a cache and a RollUp, and leaves the shadow whole", async () => {
  const world = await openWorld({ lake: "embedded" });
  await world.createTable();
  await world.run(`
    SELECT lakets.enable_lvc('metrics', '{device}', '{value}');
    SELECT lakets.add_tiered_retention_policy('metrics', '7 days', '30 days');
    SELECT lakets.create_rollup('daily', 'SELECT date_trunc(''day'', time) AS bucket, count(*) FROM metrics GROUP BY 1', '1 day', 'metrics');
    ${READINGS};
    ${refreshRollup("daily")}`);
  expect(await world.query("SELECT DISTINCT count FROM _rollup_daily")).toEqual([{ count: "48" }]);
  expect(await world.query("SELECT value FROM _lvc_metrics ORDER BY 1")).toEqual([{ value: 95.1 }, { value: 95.2 }]);

  const retention = "SELECT lakets.execute_retention('metrics') AS dropped";
  expect(await world.query(retention)).toEqual([{ dropped: 0 }]);
  await world.feed.flush();
  expect(await world.query(retention)).toEqual([{ dropped: 4 }]);
  expect([await world.count("metrics"), await world.count("lakets_cdf._shadow_metrics")]).toEqual([0, 192]);
});
