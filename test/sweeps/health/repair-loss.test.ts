import { expect, test } from "vitest";
import { backfill, deployViews, disableSync, enableSync, verify } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { type Advised, openAdvised, VALUES } from "../../support/advised.ts";
import { unmirrored } from "../../support/synced.ts";

const metrics = { table: "metrics" };
const SHADOW = "lakets_cdf._shadow_metrics";

/** New readings of 2024-03-04, a minute apart from noon on, with the values 1001 and up. */
const newRows = (rows: number) =>
  `INSERT INTO metrics SELECT timestamptz '2024-03-04 12:00Z' + (n - 1) * interval '1 min', 'new', 1000 + n FROM generate_series(1, ${rows}) AS n`;
const withNew = (rows: number) => [...VALUES, ...Array.from({ length: rows }, (_, n) => 1001 + n)];

/** Neither verify's advice nor any repair, whatever its range, may remove a row. */
async function expectSpared(world: Advised, values: number[]) {
  const { code, output } = await world.coldtier("verify metrics");
  expect([code, output]).toEqual([3, expect.stringContaining("lost in Postgres")]);
  expect(output).not.toContain("--repair");
  await world.verify({ repair: true, from: "2024-03-04T12:00", to: "2024-03-04T13:01" });
  expect((await world.verify({ repair: true })).problem?.code).toBe("REMOVALS");
  expect(await world.archivedValues()).toEqual(values);
}

test.for([3, 60])("a table that was lost and created again, and has had %i writes, removes nothing", async (rows) => {
  const world = await openAdvised();
  await world.dropChunks("2024-03-03");
  await world.run(`SELECT lakets.drop_chronotable('metrics'); DROP TABLE ${SHADOW}`);
  await world.createTable({ from: "2024-03-03", sync: false });
  await world.run(newRows(rows));
  await enableSync(world.project, metrics);
  await world.deploy();
  await expectSpared(world, withNew(rows));

  // As the advice says, an insert takes over the archived row.
  await world.run(`
    INSERT INTO metrics SELECT timestamptz '2024-03-01Z' + hour * interval '1 hour', 'd' || device, hour + device / 10.0
    FROM generate_series(48, 95) AS hour, generate_series(1, 2) AS device`);
  expect([await world.archivedValues(), (await world.verify()).problem]).toEqual([withNew(rows), undefined]);
});

test("the shadow that drop_chronotable leaves is adopted aloud, and its rows can be put back", async () => {
  const world = await openAdvised();
  await world.run("SELECT lakets.drop_chronotable('metrics')");
  await world.createTable({ sync: false });
  await world.run(newRows(3));
  expect((await enableSync(world.project, { ...metrics, dryRun: true })).rows).toBe(3);
  await enableSync(world.project, metrics);
  expect(world.project.warnings()).toContainEqual(expect.stringMatching(/left from an earlier table.*192 rows/));
  await world.refresh();
  await expectSpared(world, withNew(3));

  await world.follow((await world.verify()).problem?.hint);
  await world.expectMirrored(195);
  expect(await world.archivedValues()).toEqual(withNew(3));
});

test.for([
  ["a TRUNCATE", "TRUNCATE metrics", 0],
  ["a TRUNCATE of one chunk, with more writes since", `TRUNCATE metrics_20240304_000000; ${newRows(60)}`, 60],
  ["25 of a chunk's 48 rows", unmirrored("DELETE FROM metrics WHERE value > 83.15"), 0],
] as const)("%s is a loss, which only --allow-removals follows", async ([, loss, added]) => {
  const world = await openAdvised();
  await world.run(loss);
  await world.refresh();
  await expectSpared(world, withNew(added));
  const { hint } = (await world.verify({ repair: true })).problem ?? {};
  expect((await world.coldtier(String(hint?.split("\ncoldtier ").at(-1)))).output).toContain("would mend");
  expect(await world.count(SHADOW)).toBe(192 + added);

  await world.verify({ repair: true, allowRemovals: true });
  await world.expectMirrored(await world.count("metrics"));
});

test("beside a lost chunk the others are mended, also one that loses half, or all of the range", async () => {
  const world = await openAdvised();
  await world.run(`
    TRUNCATE metrics_20240302_000000;
    ${unmirrored("DELETE FROM metrics WHERE value < 1 OR (value > 72 AND device = 'd1')")}`);
  await world.verify({ repair: true, to: "2024-03-01T01:00" });
  const { chunks, problem } = await world.verify();
  expect(chunks.slice(0, 4).map((chunk) => chunk.lost)).toEqual([0, 48, 0, 0]);
  await world.follow(problem?.hint?.replace(/BEGIN;.*COMMIT;/s, ""));
  expect(await world.archivedValues()).toEqual(VALUES.filter((value, index) => value > 1 && (value < 72 || index % 2)));
});

test("rows that are lost between the plan and the repair stay", async () => {
  const world = await openAdvised();
  await world.run(unmirrored("DELETE FROM metrics WHERE value = 0.1"));
  const { problem } = await world.verify({
    repair: true,
    confirm: () => world.run("TRUNCATE metrics").then(() => true),
  });
  expect([problem?.code, await world.count(SHADOW)]).toEqual(["REMOVALS", 192]);
});

/** Restarts sync around a delete, which leaves the value 48.1 stale in the archive. */
async function openStale() {
  const world = await openAdvised();
  await disableSync(world.project, metrics);
  await world.run("DELETE FROM metrics WHERE value = 48.1");
  await enableSync(world.project, metrics);
  await world.deploy();
  return world;
}

test("nothing is removed on the word of another endpoint, though it shares every OID", async () => {
  const world = await openStale();
  const branch = { ...world.project, config: { ...world.project.config, lakebase: { url: "postgres://branch" } } };
  expect((await verify(branch)).tables[0].problem?.hint).not.toContain("--repair");
  expect((await verify(branch, { repair: true, allowRemovals: true })).tables[0].problem?.code).toBe("OTHER_FEEDER");
  await expect(disableSync(branch, metrics)).rejects.toMatchObject({ code: "OTHER_FEEDER" });
  expect([await world.archivedValues(), await world.count(SHADOW)]).toEqual([VALUES, 191]);
});

test("nor on that of another shadow, until the archive has moved to its history", async () => {
  const world = await openStale();
  await world.run("SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics')");
  const { problem } = await world.verify({ repair: true });
  expect([problem?.code, await world.archived()]).toEqual(["OTHER_FEEDER", 192]);
  await backfill(world.project, metrics);
  await world.follow(problem?.hint);
  await world.follow((await world.verify()).problem?.hint);
  expect(await world.archivedValues()).toEqual(VALUES.filter((value) => value !== 48.1));
});

test("an archive that records no feeder is repaired, with a warning, only where shadow and history agree", async () => {
  const world = await openStale();
  await world.inLake(sql`UPDATE lake.cold.metrics_ledger SET feeder = NULL`);
  await world.run("DELETE FROM metrics WHERE value = 72.1");
  expect([(await world.verify({ repair: true })).problem?.code, await world.archived()]).toEqual(["OTHER_FEEDER", 192]);
  await world.feed.flush();
  await world.verify({ repair: true });
  expect(world.project.warnings().at(-1)).toContain("does not record which database feeds it");
  expect(await world.archivedValues()).toEqual(VALUES.filter((value) => value !== 48.1 && value !== 72.1));
});

test("the last hours, which a database restored from a backup lacks, are a loss too", async () => {
  const world = await openAdvised();
  await world.run("SELECT lakets.disable_sync('metrics'); DELETE FROM metrics WHERE value > 94");
  Object.assign(world.project.config, { lakebase: { url: "postgres://restored" } });
  await enableSync(world.project, metrics);
  await world.feed.flush();
  await deployViews(world.project, { tables: ["metrics"], adopt: true });
  await expectSpared(world, VALUES);
});

test.for(["a repair", "a backfill"])("rows that %s is about to take over keep their dropped column", async (by) => {
  const world = await openAdvised();
  await world.run(`
    SELECT lakets.disable_sync('metrics');
    DELETE FROM metrics WHERE value = 0.1;
    ALTER TABLE metrics DROP device, ADD site int DEFAULT 7;
    SELECT lakets.enable_sync('metrics');
    INSERT INTO metrics VALUES ('2024-03-04 12:30Z', 1001)`);
  await world.deploy();
  if (by === "a backfill") await backfill(world.project, metrics);
  for (let round = 0; round < 2; round++) {
    await world.verify({ repair: true });
    await world.refresh();
  }
  const [archived] = await world.inLake(
    sql`SELECT count(site) AS sites, count(device) AS devices FROM ${world.archive}`,
  );
  expect([archived, (await world.verify()).outcome]).toEqual([{ sites: "192", devices: "191" }, "ok"]);
});
