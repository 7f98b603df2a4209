import { expect, test } from "vitest";
import { backfill, refresh, restore, verify } from "../../../src/index.ts";
import { listSources } from "../../../src/lakets/catalog.ts";
import type { Mirrored } from "../../../src/lakets/mirror.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { compareTiers } from "../../../src/verify/compare.ts";
import { commandsIn, takeAdvice } from "../../support/advice.ts";
import { openAdvised, VALUES } from "../../support/advised.ts";
import { ENGINES } from "../../support/lake.ts";
import { openArchived, unmirrored } from "../../support/synced.ts";
import { READINGS } from "../../support/world.ts";

const metrics = { table: "metrics" };

test("a late row must be in the shadow and the archive, and its partition removes nothing", async () => {
  const world = await openAdvised();
  await world.dropChunks("2024-03-03");
  await world.run(`
    SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-01', '2024-03-02');
    INSERT INTO metrics VALUES ('2024-03-01Z', 'late', 1001);
    ${unmirrored("INSERT INTO metrics VALUES ('2024-03-01Z', 'late', 1002)")}`);
  const { chunks, problem } = await world.verify();
  expect(chunks[0]).toMatchObject({ state: "dropped", lateRows: 2, pending: 1, faults: { "not-in-shadow": 1 } });
  await world.follow(problem?.hint);

  await world.run(unmirrored("INSERT INTO metrics VALUES ('2024-03-02Z', 'late', 1003)"));
  expect((await backfill(world.project, metrics)).rows).toBe(1);
  await world.verify({ repair: true, allowRemovals: true });
  expect(await world.archivedValues()).toEqual([...VALUES, 1001, 1002, 1003]);
  await world.inLake(sql`DELETE FROM ${world.archive} WHERE value = 1003`);
  expect((await world.verify()).differences).toMatchObject([{ fault: "archive-differs", row: { value: "1003" } }]);
});

test.for([
  [
    "a default partition",
    "CREATE TABLE rest PARTITION OF metrics DEFAULT",
    ["2020-01-01Z", "2024-03-01Z", "2200-01-01Z", null],
  ],
  [
    "open bounds and sub-partitions",
    `CREATE TABLE early PARTITION OF metrics FOR VALUES FROM (MINVALUE) TO ('2024-01-01Z');
     CREATE TABLE far PARTITION OF metrics FOR VALUES FROM ('2200-01-01Z') TO (MAXVALUE) PARTITION BY LIST (device);
     CREATE TABLE far_a PARTITION OF far FOR VALUES IN ('1'); CREATE TABLE far_b PARTITION OF far DEFAULT`,
    ["2020-01-01Z", "2200-01-01Z", "2200-01-01Z", "2300-01-01Z"],
  ],
] as const)("with %s, verify, backfill and repair reach every row", async ([, partitions, times]) => {
  const world = await openAdvised({
    table: { columns: "time timestamptz, device text, value float8" },
  });
  await world.dropChunks("2024-03-02");
  const rows = (base: number) => times.map((time, n) => `(${time && `'${time}'`}, '${n}', ${base + n})`);
  await world.run(`${partitions}; ${unmirrored(`INSERT INTO metrics VALUES ${rows(1000)}`)}`);
  expect((await world.verify()).differences.map(({ row }) => row.value).sort()).toEqual([
    "1000",
    "1001",
    "1002",
    "1003",
  ]);
  expect((await backfill(world.project, metrics)).rows).toBe(4);

  await world.run(
    unmirrored(`INSERT INTO metrics VALUES ${rows(2000)}; UPDATE metrics SET value = 1004 WHERE value = 1003`),
  );
  await world.follow((await world.verify()).problem?.hint);
  expect(await world.archivedValues()).toEqual([...VALUES, 1000, 1001, 1002, 1004, 2000, 2001, 2002, 2003]);
  expect([(await world.verify()).outcome, await world.count("pg_views WHERE viewname ~ '_hold_'")]).toEqual(["ok", 0]);
});

test("a key that is not unique is told from a damaged archive, and each advice mends its own", async () => {
  const settings: { key?: string[] } = { key: ["time", "device"] };
  const world = await openAdvised({
    lake: ENGINES,
    tables: { metrics: settings },
    fill: `${READINGS}; INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', 0.1), ('2024-03-02Z', 'd1', 1000)`,
  });
  const { hint } = (await world.verify()).problem ?? {};
  expect(hint).toMatch(/^The key \(time, device\) is not unique[^\n]*$/);
  await world.inLake(sql`UPDATE ${world.archive} SET value = -1 WHERE value = 72.1`);
  await world.follow((await world.verify({ from: "2024-03-04" })).problem?.hint);
  delete settings.key;
  await world.follow(hint);
  expect(await world.archivedValues()).toEqual([0.1, ...VALUES, 1000]);
});

test("a plain table is held against its archive, and its stale rows are mended unless it has lost them", async () => {
  const world = await openAdvised({ tables: { sites: {} } });
  await world.run(`
    CREATE TABLE public.sites (decoy int);
    CREATE TABLE lakets_cdf."Sites" AS SELECT n::float8 AS value FROM generate_series(1, 5) AS n;
    ALTER TABLE lakets_cdf."Sites" REPLICA IDENTITY FULL`);
  await world.deploy();
  const sites = async (repair = false) => (await verify(world.project, { repair })).tables[1];
  expect(await sites()).toMatchObject({ table: "sites", outcome: "ok", chunks: [{ tableRows: 5, archiveRows: 5 }] });

  // A delete just before a new snapshot never reaches the history.
  await world.run(`DELETE FROM lakets_cdf."Sites" WHERE value = 2; ALTER TABLE lakets_cdf."Sites" ADD a int`);
  await world.deploy();
  await world.follow((await sites()).problem?.hint, "sites");
  expect(await world.archivedValues("sites")).toEqual([1, 3, 4, 5]);

  await world.run(`DELETE FROM lakets_cdf."Sites" WHERE value > 1; ALTER TABLE lakets_cdf."Sites" ADD b int`);
  await world.deploy();
  expect((await sites(true)).problem?.code).toBe("REMOVALS");
  expect(await world.archivedValues("sites")).toEqual([1, 3, 4, 5]);
});

test("a bucket that is too large for one round is compared in shares, and each row counts once", async () => {
  const fill =
    "INSERT INTO metrics SELECT timestamptz '2024-03-01Z' + n / 4 * interval '1h', 'd', 1 FROM generate_series(1, 7) AS n";
  const world = await openAdvised({ lake: ENGINES, fill });
  await world.run(unmirrored("DELETE FROM metrics WHERE time = '2024-03-01Z'"));
  const [source] = await world.lakebase.withConnection(listSources);
  const { segments } = await compareTiers(world.project, source as Mirrored, { rowsPerRound: 1 });
  expect([segments[0].counts, segments[0].unfed, segments[0].lost]).toEqual([{ "not-in-table": 3 }, 0, false]);
});

test("a late row whose update the mirror missed is not blamed on the key alone", async () => {
  const world = await openArchived({ tables: { metrics: { key: ["time", "device"] } } });
  await world.dropChunks("2024-03-02");
  await world.run("SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-01', '2024-03-01')");
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'late', -1)");
  await world.run(unmirrored("UPDATE metrics SET value = -2 WHERE device = 'late'"));
  await backfill(world.project, { table: "metrics" });
  await world.refresh();
  const { problem, differences } = await world.verify();
  expect([problem?.hint, differences[0].row.value]).toEqual([
    expect.stringMatching(/^If a late row .* lakets_cdf._shadow_metrics/),
    "-1",
  ]);

  await world.run("DELETE FROM lakets_cdf._shadow_metrics WHERE value = -1");
  await world.refresh();
  expect((await world.verify()).outcome).toBe("ok");
  expect(
    await world.inLake(sql`SELECT CAST(value AS INT) AS value FROM ${world.archive} WHERE device = 'late'`),
  ).toEqual([{ value: "-2" }]);
});

test("an imported row that a hot chunk lacks is unchecked, outlasts a full refresh and a repair, and can be restored", async () => {
  const world = await openArchived({ lake: ENGINES });
  await world.inLake(
    sql`INSERT INTO ${world.archive} (time, device, value) VALUES ('2024-03-02 00:30:00Z', 'old', -1)`,
  );
  await refresh(world.project, { full: true });
  const { problem, chunks } = await world.verify({ repair: true });
  expect([problem, chunks[1].unchecked, await world.archived()]).toEqual([undefined, 1, 193]);
  await restore(world.project, { table: "metrics", from: "2024-03-02", to: "2024-03-03" });
  await world.refresh();
  expect([await world.count("metrics"), await world.archived(), (await world.verify()).outcome]).toEqual([
    193,
    193,
    "ok",
  ]);
});

test("the advice on a loss begins with doctor's while LakeTS knows the time column by an old name", async () => {
  const world = await openArchived();
  await world.run("ALTER TABLE metrics RENAME time TO ts; ALTER TABLE lakets_cdf._shadow_metrics RENAME time TO ts");
  await world.deploy();
  await world.run("TRUNCATE metrics_20240302_000000");
  expect(commandsIn((await world.verify()).problem?.hint)[0]).toBe("coldtier doctor metrics");
  await world.run(String((await world.findings()).find(({ code }) => code === "TIME_RENAMED")?.fix));
  await takeAdvice(world.project, (await world.verify()).problem?.hint, "metrics", "restore");
  expect(await world.count("metrics")).toBe(192);
});
