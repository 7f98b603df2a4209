import { expect, test } from "vitest";
import { erase, maintain, reheat, status, verify } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { costOf, longestOf } from "../../support/meter.ts";
import { days, openTended, SHADOW } from "../../support/tended.ts";

// What routine work leaves unread, and what it must notice all the same.

const NOW = "INSERT INTO metrics SELECT now(), 'd1', 100 + n FROM generate_series(1, 3) AS n";

/** Four cleared chunks, and an open one with three rows. */
async function openSettled() {
  const world = await openTended();
  await world.run(`SELECT lakets._ensure_partitions(1, 0, 0, now(), now()); ${NOW}`);
  await world.pass();
  await world.pass();
  return world;
}

test("a pass reads no row of a cleared chunk or of the open one, though that has had writes", async () => {
  const world = await openSettled();
  await world.run(`${NOW}; UPDATE metrics SET value = 200 WHERE time > '2025-01-01' AND value = 101`);
  await world.feed.flush();
  const { table, shadow } = await costOf(world, async (project) =>
    expect((await maintain(project)).tables).toMatchObject([{ eventsRead: 7, problems: [] }]),
  );
  expect({ table, shadow }).toEqual({ table: 0, shadow: 0 });
});

test.for([
  ["the open chunk", "now()"],
  ["a cleared chunk", "'2024-03-02Z'"],
])("the next pass finds a write to %s that the mirror has missed", async ([, time]) => {
  const world = await openSettled();
  await world.admin.withConnection((connection) =>
    connection.script(`SET session_replication_role = replica; ALTER TABLE metrics DISABLE TRIGGER trg_lakets_sync;
      INSERT INTO metrics VALUES (${time}, 'unseen', 300); ALTER TABLE metrics ENABLE TRIGGER trg_lakets_sync`),
  );
  expect(await world.tryPass()).toMatchObject({ backfilled: 1 });
  await world.pass();
  expect(await world.values()).toEqual([...days(0, 4), 101, 102, 103, 300]);
});

test("the next pass finds a row that someone has deleted from the shadow, in a cleared chunk", async () => {
  const world = await openSettled();
  await world.run(`DELETE FROM ${SHADOW} WHERE value = 0.1`);
  await world.feed.flush();
  expect(await world.tryPass()).toMatchObject({ backfilled: 1 });
  await world.pass();
  expect(await world.values()).toEqual([...days(0, 4), 101, 102, 103]);
});

test("a cleared chunk is shut once someone has changed a value in its shadow", async () => {
  const world = await openSettled();
  await world.run(`UPDATE ${SHADOW} SET value = -1 WHERE value = 0.1`);
  await world.feed.flush();
  await world.tryPass();
  expect([await world.retain(2), await world.count("metrics WHERE value = 0.1")]).toEqual([0, 1]);
});

test("status, a pass and verify send short statements for 1,200 sealed chunks, and status shows an empty one", async () => {
  const world = await openTended();
  const hours =
    "generate_series(0, 1199) AS n, LATERAL (SELECT timestamptz '2023-01-01Z' + n * interval '1 hour') AS hour (at)";
  await world.run(`
    INSERT INTO lakets._chunk_metadata (chronotable_id, chunk_name, range_start, range_end, status)
    SELECT 1, 'public.metrics_' || n, at, at + interval '1 hour', 'dropped' FROM ${hours};
    INSERT INTO ${SHADOW} SELECT at + interval '1 minute', 'old', n FROM ${hours} WHERE n NOT IN (0, 24)`);
  expect(await world.pass()).toMatchObject({ sealed: 1200 });
  await world.feed.flush();
  const cost = await costOf(world, async (project) => {
    expect((await maintain(project)).tables).toMatchObject([{ problems: [], audited: 10 }]);
    const [{ timeline, archiveBegins }] = (await status(project)).tables;
    expect(archiveBegins).toBe("2023-01-01T01:01:00.000000Z");
    expect(timeline.slice(0, 4).map(({ tier, to }) => `${tier} ${to.slice(0, 13)}`)).toEqual([
      "missing 2023-01-01T01",
      "cold 2023-01-02T00",
      "missing 2023-01-02T01",
      "cold 2023-02-20T00",
    ]);
    const [{ chunks }] = (await verify(project)).tables;
    const sealed = chunks.filter(({ seal }) => seal === "whole");
    expect(sealed.map(({ archiveRows }) => archiveRows)).toEqual([0, ...Array(23).fill(1), 0, ...Array(1175).fill(1)]);
  });
  expect(longestOf(cost)).toBeLessThan(30_000);
});

test("erase finds the table's rows by the column's index", async () => {
  const world = await openTended({
    fill: `CREATE INDEX ON metrics (device); INSERT INTO metrics
      SELECT timestamptz '2024-03-01Z' + n * interval '10 s', 'd' || n % 1000, n FROM generate_series(1, 5000) AS n; ANALYZE metrics`,
  });
  await world.deploy();
  const { table } = await costOf(world, (project) => erase(project, { match: { device: ["d7"] } }));
  expect([await world.count("metrics"), await world.archived()]).toEqual([4995, 4995]);
  expect(table).toBeLessThan(100);
});

test("a re-heat takes a whole chunk's checksum from its seal, unless the rows turn out to differ", async () => {
  const world = await openTended();
  await world.seal();
  const warm = (from: string, to: string) =>
    costOf(world, (project) => reheat(project, { table: "metrics", from, to }));
  expect((await warm("2024-03-01", "2024-03-02")).lakehouse.filter((text) => text.includes("md5("))).toEqual([]);
  await world.inLake(sql`UPDATE ${world.archive} SET value = 24.15 WHERE value = 24.1`);
  await warm("2024-03-02", "2024-03-03");
  expect(await world.valuesIn("metrics")).toEqual(days(0, 4).with(48, 24.15));
});
