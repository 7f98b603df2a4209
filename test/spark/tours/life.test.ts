import { expect, test } from "vitest";
import { backfill, erase, evict, type Project, reheat, reheatInto, restore, status } from "../../../src/index.ts";
import type { Lakebase } from "../../../src/lakebase/lakebase.ts";
import { SLICE_BYTES } from "../../../src/reheat/slices.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { commentsOn } from "../../support/comments.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW, until } from "../../support/tended.ts";
import { READINGS } from "../../support/world.ts";

/** The same project, in which a re-heat takes each chunk for one that is too large to fetch at once. */
function withLargeChunks(project: Project, lakebase: Lakebase): Project {
  const withConnection: Lakebase["withConnection"] = (work) =>
    lakebase.withConnection((connection) =>
      work({
        ...connection,
        async query(statement, values) {
          const rows = await connection.query(statement, values);
          if (statement.includes('"plan"'))
            for (const chunk of rows[0].result.chunks) chunk.textBytes = 1.5 * SLICE_BYTES;
          return rows;
        },
      }),
    );
  return { ...project, lakebase: async () => ({ ...lakebase, withConnection }) };
}

test("chunks without a key are recovered, sealed, pruned, expired, re-heated, restored, erased from, and read as of a time", async () => {
  const world = await openTended({
    lake: ENGINES,
    table: { columns: "time timestamptz NOT NULL, device text, value float8, customer text, id int" },
    fill: `${READINGS}; UPDATE metrics SET customer = 'acme' WHERE device = 'd2'; UPDATE metrics SET id = value`,
    settings: { latestBy: ["device"] },
  });
  const { project } = world;
  await world.run("SELECT lakets.enable_lvc('metrics', '{device}', '{value}')");
  expect(await world.pass()).toMatchObject({ cleared: 4 });

  // A stranger prunes the second day, a refresh follows that, and someone imports a row.
  await world.retain(4);
  await world.run(`DELETE FROM ${SHADOW} WHERE value BETWEEN 24 AND 48`);
  await world.refresh();
  await world.inLake(sql`INSERT INTO ${world.archive} (time, device, value) VALUES ('2020-01-01 00:00:00Z', 'd1', -1)`);
  world.configure({ expireAfter: until(2) });
  await world.makeDue(3);
  expect(await world.pass({ allowRemovals: true })).toMatchObject({
    recovered: 48,
    sealed: 4,
    pruned: 96,
    expiredRows: 49,
  });
  await world.run("DELETE FROM metrics WHERE value = 95.2");
  const left = days(1, 4).slice(0, -1);
  expect([await world.viewed(), await world.viewed("latest")]).toEqual([left, [94.2, 95.1]]);
  expect((await status(project)).tables[0].timeline.map(({ tier }) => tier)).toEqual(
    expect.arrayContaining(["expired", "cold", "hot"]),
  );

  await reheat(withLargeChunks(project, world.lakebase), { table: "metrics", from: "2024-03-03", to: "2024-03-04" });
  expect(await world.valuesIn("metrics")).toEqual(days(2, 4).slice(0, -1));
  await evict(project, { all: true });

  await world.run("CREATE SEQUENCE ids; ALTER TABLE metrics ALTER id SET DEFAULT nextval('ids')");
  expect((await restore(project, { table: "metrics", from: "2024-03-02", to: "2024-03-03" })).rows).toBe(48);
  expect(await world.query("SELECT nextval('ids')::int AS id")).toEqual([{ id: 96 }]);

  // Once the column is gone, this row and another customer's are equal.
  await world.run("INSERT INTO metrics VALUES ('2024-03-04 23:00Z', 'd1', 95.1, 'acme', 95)");
  await world.feed.flush();
  await world.run("COMMENT ON TABLE metrics IS 'Readings.'; COMMENT ON COLUMN metrics.value IS 'Load.'");
  await world.alter("DROP customer, ADD period interval DEFAULT '24 hours'");
  world.configure({ latestBy: undefined });
  await world.deploy();
  expect(await commentsOn(world.lake, "archive")).toMatchObject({
    "": expect.stringMatching(/^Readings/),
    value: "Load.",
  });

  const asOf = new Date().toISOString();
  await world.run("SELECT pg_sleep(0.01); DELETE FROM metrics WHERE value = 94.1");
  await world.refresh();
  await reheatInto(project, { table: "metrics", into: "earlier", asOf });
  expect(await world.valuesIn("earlier")).toEqual([...left, 95.1]);
  expect(await world.count("earlier WHERE period IS NULL")).toBe(0);
  // Only the archive still has the first column, and it spells the second otherwise.
  await erase(project, { match: { customer: ["acme"], period: ["1 day"] } });
  await world.refresh();
  const others = left.filter((value) => String(value).endsWith(".1") && value !== 94.1);
  expect(await world.values()).toEqual(others);
  expect(await world.valuesIn("metrics")).toEqual(others.filter((value) => value < 48 || value > 72));

  await world.inLake(sql`DELETE FROM ${world.archive} WHERE value = 48.1`);
  await world.take((await world.verify({ from: "2024-03-03", to: "2024-03-04" })).problem?.hint);
  expect(await world.values()).toEqual(others);

  await world.run(`TRUNCATE ${SHADOW}`);
  await expect(backfill(project, { table: "metrics" })).rejects.toMatchObject({ code: "SHADOW_PRUNED" });
});
