import { expect, test } from "vitest";
import { disableSync, enableSync, type RestoreOptions, refresh, reheat, restore } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { killedAfter } from "../../support/faults.ts";
import { DAILY_ROLLUP } from "../../support/synced.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";
import { refreshRollup } from "../../support/world.ts";

const COLD = { table: "metrics", from: "2024-03-01", to: "2024-03-03" };
const KEYS = [{}, { key: ["time", "device"] }];

async function restored(world: Tended, asked: Partial<RestoreOptions> = {}) {
  const { chunks } = await restore(world.project, { ...COLD, ...asked });
  return chunks.map(({ action, rows, problem }) => problem?.code ?? `${action} ${rows}`);
}

async function expectEverywhere(world: Tended, values: number[]) {
  await world.refresh();
  expect([await world.valuesIn("metrics"), await world.valuesIn(SHADOW), await world.values()]).toEqual([
    values,
    values,
    values,
  ]);
  expect(await world.verify({ strict: true })).toMatchObject({ outcome: "ok", problem: undefined });
}

test.for(KEYS)("pruned rows come back writable, and go through a chunk's life again (key: $key)", async ({ key }) => {
  const world = await openTended({ settings: { key } });
  await world.deploy();
  const job = await world.job();
  await world.seal();
  expect(await restored(world)).toEqual(["RESTORE_PENDING", "RESTORE_PENDING"]);
  await world.refresh();
  expect(await restored(world, { dryRun: true })).toEqual(["restore 48", "restore 48"]);
  expect(await world.count("metrics")).toBe(96);

  expect(await restored(world)).toEqual(["restore 48", "restore 48"]);
  expect(world.project.notices).toContainEqual(expect.objectContaining({ kind: "progress", done: 96, total: 96 }));
  expect(world.project.notices).toContainEqual(
    expect.objectContaining({ message: expect.stringContaining("will drop 2024-03-01 to 2024-03-03 again") }),
  );
  // The history has only their inserts and the prune's deletes so far.
  await refresh(world.project, { full: true });
  expect(await world.values()).toEqual(days(0, 4));
  expect(await restored(world)).toEqual(["complete 0", "complete 0"]);

  await world.run("UPDATE metrics SET value = -1 WHERE value = 0.1; DELETE FROM metrics WHERE value = 24.2");
  const changed = [-1, ...days(0, 4).filter((value) => value !== 0.1 && value !== 24.2)];
  // The job dates from before that policy, so its guard does not take the deleted row for an old one.
  await job();
  expect([await world.values(), await world.viewed()]).toEqual([changed, changed]);
  expect(await restored(world)).toEqual(["complete 0", "complete 0"]);
  await expectEverywhere(world, changed);

  expect(await world.retain(3)).toBe(0);
  expect(await world.pass()).toMatchObject({ cleared: 2, pruned: 0 });
  expect(await world.retain(3)).toBe(2);
  expect(await world.pass()).toMatchObject({ sealed: 2, pruned: 95, audited: 2 });
  await world.pass();
  expect(await world.values()).toEqual(changed);
});

test("after a TRUNCATE, verify's advice puts the rows back beside new ones, with cache and RollUp right", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.run(`SELECT lakets.enable_lvc('metrics', '{device}', '{value}'); ${DAILY_ROLLUP}`);
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', 0.1)");
  await world.deploy();
  await world.run(
    `TRUNCATE metrics; INSERT INTO metrics VALUES ('2024-03-04 23:30Z', 'd1', 100); ${refreshRollup("daily")}`,
  );
  await world.refresh();
  expect(await world.count("_rollup_daily WHERE n = 24")).toBeLessThan(7);

  await world.take((await world.verify()).problem?.hint);
  await expectEverywhere(world, [0.1, ...days(0, 4), 100]);
  expect(await world.valuesIn("_lvc_metrics")).toEqual([100]);
  const counts = await world.query("SELECT n::int FROM _rollup_daily ORDER BY bucket, device");
  expect(counts.map(({ n }) => n)).toEqual([25, 24, 24, 24, 24, 24, 25, 24]);
  await world.run("DELETE FROM metrics WHERE value = 0.1");
  await expectEverywhere(world, [...days(0, 4).slice(1), 100]);
});

test("a table that was lost is restored once the archive follows it, also after maintain has sealed its range", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.run("SELECT lakets.disable_sync('metrics'), lakets.drop_chronotable('metrics')");
  await world.createTable({ from: "2024-03-04" });
  await expect(restored(world)).rejects.toMatchObject({ code: "OTHER_FEEDER" });

  await world.run("INSERT INTO metrics VALUES ('2024-03-04 23:30Z', 'new', 100)");
  await world.feed.flush();
  expect((await world.tryPass()).sealed).toBe(3);
  expect(await restored(world, { to: "2024-03-05" })).toEqual(Array(4).fill("restore 48"));
  await world.run("DELETE FROM metrics WHERE value = 0.1");
  await expectEverywhere(world, [...days(0, 4).slice(1), 100]);
});

test("a chunk is skipped while a delete is on its way, which --wait sits out", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.run("DELETE FROM metrics WHERE value = 0.1; TRUNCATE metrics_20240301_000000");
  const { code, output } = await world.coldtier("restore metrics --from 2024-03-01 --to 2024-03-02");
  expect([code, await world.count("metrics")]).toEqual([3, 144]);

  await world.paste(output, "coldtier restore");
  await expectEverywhere(world, days(0, 4).slice(1));
});

test("kept rows are not doubled, and can be deleted again", async () => {
  const world = await openTended({ settings: { gate: false, prune: false } });
  await world.deploy();
  await world.dropChunks("2024-03-03");
  await world.run(`DELETE FROM ${SHADOW} WHERE time < '2024-03-03Z'`);
  await world.feed.flush();
  await refresh(world.project, { removals: "keep" });

  expect(await restored(world, { to: "2024-03-02" })).toEqual(["restore 48"]);
  await refresh(world.project, { full: true });
  expect(await world.values()).toEqual(days(0, 4));
  await world.run("DELETE FROM metrics WHERE value = 0.1");
  await world.feed.flush();
  await refresh(world.project, { full: true });
  expect(await world.values()).toEqual(days(0, 4).slice(1));
});

test("with a key and no late row, no recomputation falls due, which after a kill would hold up job and view", async () => {
  const world = await openTended({ settings: { key: ["time", "device"] } });
  await world.seal();
  await world.pass();
  expect((await restore(world.project, { table: "metrics", from: "2024-03-01", to: "2024-03-02" })).rows).toBe(48);
  expect(await world.inLake(sql`SELECT entry FROM ${world.ledger} WHERE recomputes`)).toEqual([]);
});

test.for([true, false])("with a key, a late row wins over the sealed one (prune: %s)", async (prune) => {
  const world = await openTended({ settings: { key: ["time", "device"], prune } });
  await world.seal();
  await world.late("('2024-03-01Z', 'd1', -1)");
  await world.refresh();
  expect(await world.values()).toEqual(days(0, 4));

  expect(await restored(world)).toEqual(["restore 47", "restore 48"]);
  await expectEverywhere(world, [-1, ...days(0, 4).slice(1)]);
});

test("a broken seal is not lifted, and part of a chunk stays sealed, under a count of its own, until the rest follows", async () => {
  const world = await openTended();
  await world.run(DAILY_ROLLUP);
  await world.pass();
  await world.run(refreshRollup("daily"));
  await world.seal();
  await world.refresh();
  await world.inLake(sql`UPDATE ${world.archive} SET value = -1 WHERE value = 0.1`);
  await expect(restored(world)).rejects.toMatchObject({ code: "SEAL_BROKEN" });
  expect(await world.count("metrics")).toBe(96);
  await world.inLake(sql`UPDATE ${world.archive} SET value = 0.1 WHERE value = -1`);

  await reheat(world.project, COLD);
  const { rows, warnings } = await restore(world.project, { ...COLD, to: "2024-03-01T06:00" });
  expect([rows, await world.count("metrics WHERE time < '2024-03-02Z'")]).toEqual([12, 12]);
  expect(warnings).toContainEqual(expect.stringContaining("daily keeps its values for 2024-03-01 to 2024-03-02"));
  expect(await world.count("_rollup_daily WHERE n = 24")).toBe(8);

  await world.run("DELETE FROM metrics WHERE value = 0.1");
  await world.feed.flush();
  await refresh(world.project, { removals: "allow" });
  const { chunks } = await world.verify({ to: "2024-03-02" });
  expect(chunks.map(({ archiveRows, seal, outcome }) => [archiveRows, seal, outcome])).toEqual([
    [11, undefined, "ok"],
    [36, "whole", "ok"],
  ]);
  expect(await restored(world)).toEqual(["restore 36", "restore 48"]);
  await expectEverywhere(world, days(0, 4).slice(1));
  expect((await world.verify()).chunks[0].state).toBe("hot");
});

test("inherited rows come back in chunks of their own interval, with a later column filled as it must be", async () => {
  const world = await openTended();
  await world.seal();
  await world.alter("ADD site text NOT NULL DEFAULT 'here'");
  await world.run("SELECT lakets.set_chunk_interval('metrics', '7 days')");
  await world.pass();
  expect(await restored(world)).toEqual(["restore 48", "restore 48"]);
  await expectEverywhere(world, days(0, 4));
  expect(await world.query("SELECT chunk_interval::text FROM lakets._chronotable_registry")).toEqual([
    { chunk_interval: "7 days" },
  ]);

  // The restored rows are the table's like any others.
  await disableSync(world.project, { table: "metrics" });
  await enableSync(world.project, { table: "metrics" });
  await world.deploy();
  await expectEverywhere(world, days(0, 4));
});

// The simulation also kills it between Postgres' statements.
test.for([
  ["after the seals are lifted", "restore", 4],
  ["after the seals are lifted", "maintain", 4],
  ["before that, with the rows held", "maintain", 3],
] as const)("a kill just %s loses nothing, if %s runs next", async ([, next, writes]) => {
  const world = await openTended();
  await world.seal();
  await world.refresh();
  const dying = killedAfter(world.lake, writes);
  await restore({ ...world.project, lakehouse: async () => dying.lakehouse }, COLD).catch(() => {});
  expect(dying.died()).toBe(true);
  await refresh(world.project, { full: true });
  expect(await world.values()).toEqual(days(0, 4));
  if (next === "maintain") expect((await world.pass()).sealed).toBe(writes === 4 ? 2 : 0);
  await restored(world);
  await expectEverywhere(world, days(0, 4));
});

test("an empty partition keeps what is its own, and no trigger of the user's fires", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.run(`
    TRUNCATE metrics;
    CREATE INDEX own ON metrics_20240301_000000 (value);
    CREATE VIEW second AS TABLE metrics_20240302_000000;
    CREATE FUNCTION negate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.value = -NEW.value; RETURN NEW; END';
    CREATE TRIGGER negate BEFORE INSERT ON metrics FOR EACH ROW EXECUTE FUNCTION negate()`);
  expect(await restored(world, { to: "2024-03-05" })).toEqual(Array(4).fill("restore 48"));
  expect([await world.count("pg_class WHERE relname = 'own'"), await world.count("second")]).toEqual([1, 48]);
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'new', 2), ('2024-03-03Z', 'new', 1)");
  await expectEverywhere(world, [-2, -1, ...days(0, 4)]);
  expect(await world.count("pg_constraint WHERE conname LIKE 'coldtier%'")).toBe(0);
});
