import { expect, test } from "vitest";
import { maintain } from "../../../src/maintain/maintain.ts";
import { reheat } from "../../../src/reheat/reheat.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { intercepted, writes } from "../../support/faults.ts";
import { ENGINES } from "../../support/lake.ts";
import { unmirrored } from "../../support/synced.ts";
import { days, openTended, SHADOW } from "../../support/tended.ts";

test("a chunk is held, cleared, dropped, sealed, pruned and leased, and the archive keeps its rows", async () => {
  const world = await openTended({ lake: ENGINES });
  expect(await world.pass()).toMatchObject({
    outcome: "ok",
    deployment: "created",
    gate: "installed",
    eventsRead: 192,
    cleared: 4,
    sealed: 0,
  });
  expect(await world.retain(3)).toBe(2);
  expect(await world.pass()).toMatchObject({
    gate: "kept",
    cleared: 0,
    sealed: 2,
    pruned: 96,
    audited: 2,
  });
  await world.expectMirrored(96);

  expect(await world.pass()).toMatchObject({ outcome: "ok", eventsRead: 96, sealed: 0, pruned: 0 });
  expect(await world.values()).toEqual(days(0, 4));
  expect(await world.count("coldtier.clearance")).toBe(2);

  const verified = await world.verify({ strict: true, to: "2024-03-05" });
  expect(verified.problem).toBeUndefined();
  expect(verified.chunks.map(({ seal, outcome, archiveRows }) => [seal, outcome, archiveRows])).toEqual([
    ["whole", "ok", 48],
    ["whole", "ok", 48],
    [undefined, "ok", 48],
    [undefined, "ok", 48],
  ]);

  // A sealed chunk is re-heated whole, and a pass evicts the lease that has ended.
  await reheat(world.project, { table: "metrics", from: "2024-03-01", to: "2024-03-03" });
  await world.run("UPDATE coldtier.lease SET expires_at = now() WHERE lower(bounds) = '2024-03-01Z'");
  expect(await world.pass()).toMatchObject({ outcome: "ok", evicted: 1, backfilled: 0 });
  expect([await world.count("metrics"), await world.count(SHADOW)]).toEqual([144, 96]);
});

test("a dry run says what a pass would do, and writes nothing", async () => {
  const world = await openTended();
  const written: string[] = [];
  const { lakehouse } = intercepted(world.lake, ({ text, run }) =>
    writes(text) && written.push(text) ? run() : run(),
  );
  const dry = async () =>
    (await maintain({ ...world.project, lakehouse: async () => lakehouse }, { dryRun: true })).tables[0];

  expect(await dry()).toMatchObject({ deployment: "created", gate: "installed", problems: [] });
  expect(await world.count("pg_namespace WHERE nspname = 'coldtier'")).toBe(0);
  await world.deploy();
  expect(await dry()).toMatchObject({ cleared: 4, problems: [] });
  await world.pass();
  await world.retain(3);
  expect(await dry()).toMatchObject({ sealed: 2, problems: [] });
  world.configure({ prune: false });
  await world.pass();
  world.configure({ prune: true });
  expect(await dry()).toMatchObject({ sealed: 0, pruned: 96, audited: 2, problems: [] });
  expect([written, await world.count(SHADOW)]).toEqual([[], 192]);
});

test.for([
  ["an added column", `ALTER TABLE metrics ADD site text DEFAULT 'a'; ALTER TABLE ${SHADOW} ADD site text DEFAULT 'a'`],
  ["a rename", `ALTER TABLE metrics RENAME device TO unit; ALTER TABLE ${SHADOW} RENAME device TO unit`],
  ["a restarted sync", "SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics')"],
])("it follows %s without a person, whether or not the feed has caught up", async ([, change]) => {
  const world = await openTended();
  await world.seal();
  await world.run(change);
  expect((await world.tryPass()).problems).toEqual([]);
  expect(await world.pass()).toMatchObject({ deployment: "migrated" });
  expect(await world.retain(4)).toBe(1);
  expect(await world.pass()).toMatchObject({ outcome: "ok", sealed: 1, pruned: 48, audited: 3 });
  await world.pass();
  expect(await world.values()).toEqual(days(0, 4));
});

test("with sync off it asks for a person, and the gate holds what is not cleared", async () => {
  const world = await openTended();
  await world.seal();
  await world.run("SELECT lakets.disable_sync('metrics'); INSERT INTO metrics VALUES ('2024-03-03Z', 'new', 100)");
  const { problems, audited } = await world.tryPass();
  expect([problems.map(({ code }) => code), audited, await world.retain(4)]).toEqual([["SYNC_OFF"], 2, 0]);
  await world.take(problems[0].hint);
  await world.pass();
  expect([await world.retain(4), await world.values()]).toEqual([1, [...days(0, 4), 100]]);
});

test("it backfills a shadow that lacks rows, and leaves a shadow with outdated ones to a repair", async () => {
  const world = await openTended();
  await world.pass();
  await world.run(unmirrored("INSERT INTO metrics VALUES ('2024-03-04 23:30Z', 'd1', 100)"));
  expect(await world.pass()).toMatchObject({ backfilled: 1, outcome: "waiting" });
  await world.run(unmirrored("UPDATE metrics SET value = 101 WHERE value = 100"));
  await world.feed.flush();
  const { problems } = await world.tryPass();
  expect(problems.map(({ code }) => code)).toEqual(["WOULD_DOUBLE"]);
  await world.take(problems[0].hint);
  expect(await world.pass()).toMatchObject({ outcome: "ok" });
  expect(await world.values()).toEqual([...days(0, 4), 101]);
});

test("it never passes the guard, and one table's trouble holds up no other", async () => {
  const world = await openTended({ settings: { maxRemoved: 10 } });
  await world.createTable({ name: "other", to: "2024-03-01" });
  await world.pass();
  await world.run("DELETE FROM metrics WHERE time < '2024-03-02Z'; INSERT INTO other VALUES ('2024-03-01Z', 'a', 1)");
  await world.feed.flush();
  const { code, output } = await world.coldtier("maintain");
  expect(code).toBe(3);
  expect(output).toMatch(/^metrics: nothing done; needs a person \(REMOVALS\)\nother: deployed, read 1 event, /);
  expect([await world.values(), await world.retain(2, true)]).toEqual([days(0, 4), 0]);
  await world.paste(output, "--allow-removals");
  expect(await world.pass()).toMatchObject({ cleared: 1 });
  expect(await world.values()).toEqual(days(1, 4));
});

test("a live chunk that lacks archived rows is a warning until it is due", async () => {
  const world = await openTended();
  await world.pass();
  await world.run("TRUNCATE metrics_20240301_000000");
  expect((await world.pass()).warnings.map(({ code }) => code)).toContain("GATE_SHUT");
  expect(await world.retain(2)).toBe(0);
  const { problems } = await world.tryPass();
  expect(problems).toMatchObject([
    { code: "GATE_SHUT", message: expect.stringContaining("48 rows in the shadow, and not in the table") },
  ]);

  await world.paste(problems[0].hint?.replace(/^# If .*: /m, ""), "--accept");
  expect(await world.retain(2)).toBe(1);
  expect(await world.pass()).toMatchObject({ sealed: 1, pruned: 48 });
  await world.pass();
  expect(await world.values()).toEqual(days(0, 4));
});

test("what should pass by itself asks for a person once it has lasted", async () => {
  const world = await openTended();
  await world.pass();
  await world.run("SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics')");
  expect(await world.tryPass()).toMatchObject({ outcome: "waiting" });
  expect(await world.tryPass()).toMatchObject({ outcome: "waiting" });
  await world.inLake(
    sql`UPDATE ${world.log} SET detail = regexp_replace(detail, '"20[0-9][0-9]-', '"2020-', 'g') WHERE outcome = 'maintained'`,
  );
  expect((await world.tryPass()).problems.map(({ code }) => code)).toContain("FEED_NOT_STARTED");
});

test("with --wait it goes on once the feed has delivered", async () => {
  const world = await openTended();
  await world.pass();
  await world.run("UPDATE metrics SET value = 0 WHERE value = 0.1");
  const { lakehouse } = intercepted(world.lake, async ({ text, run }) => {
    if (text.startsWith("INSERT") && text.includes("'maintained'")) await world.feed.flush();
    return run();
  });
  const { tables } = await maintain({ ...world.project, lakehouse: async () => lakehouse }, { wait: "1m" });
  expect(tables).toMatchObject([{ outcome: "ok", eventsRead: 2, cleared: 1 }]);
});

test("nothing is migrated, cleared, sealed or pruned on another database's word", async () => {
  const world = await openTended();
  await world.pass();
  await world.retain(3);
  await world.run("UPDATE metrics SET value = value WHERE value = 95.2");
  world.project.config.lakebase = { url: "postgres://a-branch/db" };
  await world.feed.flush();
  expect(await world.tryPass()).toMatchObject({
    cleared: 0,
    sealed: 0,
    pruned: 0,
    eventsRead: 2,
    problems: [{ code: "OTHER_FEEDER" }],
  });

  await world.run(
    `SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics'); INSERT INTO ${SHADOW} TABLE metrics`,
  );
  await world.feed.flush();
  const moved = await world.tryPass();
  expect([moved.deployment, moved.outcome]).toEqual([null, "stopped"]);
  expect(await world.inLake(sql`SELECT max(generation) AS generation FROM ${world.log}`)).toEqual([
    { generation: "1" },
  ]);
});

test("without Postgres it follows and audits, and verify checks the seals", async () => {
  const world = await openTended();
  await world.seal();
  await world.feed.flush();
  world.project.config.lakebase = undefined;
  world.project.lakebase = () =>
    import("../../../src/open.ts").then(({ withProject }) =>
      withProject({ config: world.project.config }, (it) => it.lakebase()),
    );
  expect(await world.tryPass()).toMatchObject({ outcome: "ok", eventsRead: 96, audited: 2 });
  expect(await world.verify()).toMatchObject({
    outcome: "ok",
    problem: undefined,
    chunks: [{ seal: "whole" }, { seal: "whole" }],
  });
  await world.inLake(sql`UPDATE ${world.archive} SET value = -1 WHERE value = 30.1`);
  const { problem, chunks } = await world.verify();
  expect(chunks.map(({ seal }) => seal)).toEqual(["whole", "broken"]);
  expect(problem).toMatchObject({
    code: "SEAL_BROKEN",
    message: expect.stringContaining("2024-03-02 to 2024-03-03 has other values in its 48 rows"),
  });
});
