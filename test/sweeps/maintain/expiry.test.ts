import { expect, onTestFinished, test, vi } from "vitest";
import { doctor, maintain, refresh, reheat, restore, status } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { killedAfter } from "../../support/faults.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW, until } from "../../support/tended.ts";

const FIRST_DAY = { table: "metrics", from: "2024-03-01", to: "2024-03-02" };

test.for([{}, { key: ["time", "device"] }])(
  "a confirmed expiry removes sealed chunks for good (key: $key)",
  async ({ key }) => {
    const world = await openTended({ settings: { key, prune: false, maxRemoved: 1 } });
    await world.deploy();
    const job = await world.job();
    await world.seal();
    await reheat(world.project, { ...FIRST_DAY, to: "2024-03-03" });
    world.configure({ expireAfter: until(2) });
    const [problem] = (await world.tryPass()).problems;
    expect(problem).toMatchObject({ code: "EXPIRY_UNCONFIRMED", message: expect.stringContaining("48 rows") });
    expect(await world.tryPass({ allowRemovals: true, dryRun: true })).toMatchObject({ expired: 1, expiredRows: 48 });
    expect(await world.archived()).toBe(192);

    await world.paste(problem.hint);
    expect([await world.values(), await world.count("metrics")]).toEqual([days(1, 4), 144]);
    // Without `prune`, the shadow keeps the sealed day that has not expired.
    expect(await world.valuesIn(SHADOW)).toEqual(days(1, 4));
    // The history has yet to hear of that.
    await refresh(world.project, { full: true });
    await job();
    await world.alter("ADD site text");
    expect(await world.pass()).toMatchObject({ deployment: "migrated", audited: 1 });
    expect([await world.values(), await world.viewed()]).toEqual([days(1, 4), days(1, 4)]);

    const { chunks, problem: wrong } = await world.verify({ strict: true, to: "2024-03-03" });
    expect([wrong, chunks.map(({ state, outcome }) => `${state} ${outcome}`)]).toEqual([
      undefined,
      ["expired ok", "dropped ok"],
    ]);
    expect((await reheat(world.project, FIRST_DAY)).chunks).toMatchObject([{ action: "skip", reason: "expired" }]);
    expect(await restore(world.project, FIRST_DAY)).toMatchObject({
      rows: 0,
      warnings: [expect.stringContaining("has expired")],
    });
    expect((await world.coldtier("status")).output).toMatch(
      /archive begins 2024-03-02, expires after \d+d\n +next to expire: 2024-03-02 to 2024-03-03, 48 rows, on \d{4}-/,
    );
    expect((await status(world.project)).tables[0].timeline[0].tier).toBe("expired");

    world.configure({ prune: true });
    expect((await world.pass()).pruned).toBe(48);
  },
);

test("a shorter setting asks again, even after a longer one, and the flag passes no guard", async () => {
  const world = await openTended({ settings: { expireAfter: until(1), maxRemoved: 1 } });
  await world.makeDue(3);
  await world.seal();
  const codes = async (asked = {}) => (await world.tryPass(asked)).problems.map(({ code }) => code);
  await world.pass({ allowRemovals: true });
  world.configure({ expireAfter: until(2) });
  expect(await codes()).toEqual(["EXPIRY_UNCONFIRMED"]);
  expect((await world.pass({ allowRemovals: true })).expired).toBe(1);

  world.configure({ expireAfter: "100y" });
  await world.pass();
  world.configure({ expireAfter: until(2) });
  expect((await status(world.project)).tables[0].expiry?.confirmed).toBe(false);
  await world.tryPass({ allowRemovals: true });

  await world.run("DELETE FROM metrics WHERE value > 95");
  await world.feed.flush();
  expect(await codes({ allowRemovals: true })).toEqual(["REMOVALS"]);
  expect(await world.values()).toEqual(days(1, 4));
});

test("a late row in an expired range is archived and sealed, and expires in its turn", async () => {
  const world = await openTended({ settings: { expireAfter: until(2) } });
  await world.makeDue(3);
  await world.pass({ allowRemovals: true });
  await world.seal();
  async function dropLate(value: number) {
    await world.late(`('2024-03-01 00:30Z', 'd1', ${value})`);
    expect((await world.pass()).returned).toBe(1);
    expect(await world.values()).toEqual([value, ...days(1, 4)]);
    expect(await world.retain(3)).toBe(1);
    return world.pass();
  }
  // The pass that seals it is the first that can count it.
  expect(await dropLate(-1)).toMatchObject({ sealed: 1, expired: 1, expiredRows: 1 });
  expect(await world.values()).toEqual(days(1, 4));

  world.configure({ expireAfter: undefined });
  expect(await dropLate(-2)).toMatchObject({ sealed: 1, pruned: 1, expired: 0, audited: 2 });
  await world.feed.flush();
  await refresh(world.project, { full: true });
  expect([await world.values(), (await world.verify({ strict: true })).problem]).toEqual([
    [-2, ...days(1, 4)],
    undefined,
  ]);
});

test("doctor lets retention drop a late row of an expired range only once the archive has it", async () => {
  const world = await openTended({ settings: { gate: false, prune: false, expireAfter: until(2) } });
  await world.makeDue(3);
  await world.pass({ allowRemovals: true });
  await world.dropChunks("2024-03-02Z");
  expect((await world.pass()).expired).toBe(1);
  await world.late("('2024-03-01 00:30Z', 'd1', -1)");
  await world.makeDue(2);
  await world.feed.flush();
  const advice = async () =>
    (await doctor(world.project, { wait: "0s" })).findings.find(({ code }) => code === "NEVER_DROPPED").fix;

  expect(await advice()).toMatch(/^# The archive does not hold all these rows yet/);
  await refresh(world.project);
  await world.run(await advice());
  expect([await world.valuesIn("metrics"), await world.values()]).toEqual([days(1, 4), [-1, ...days(1, 4)]]);
});

test("an expiry outlives the ledger", async () => {
  const world = await openTended({ settings: { prune: false, expireAfter: until(2) } });
  await world.makeDue(3);
  await world.pass({ allowRemovals: true });
  await world.seal();
  await world.inLake(sql`DROP TABLE ${world.ledger}`);
  await world.deploy();
  await refresh(world.project, { full: true });
  expect(await world.values()).toEqual(days(1, 4));
});

test.for([2, 4, 5])("a kill after %i writes is finished by the next pass", async (allowed) => {
  const world = await openTended({ settings: { prune: false } });
  await world.seal();
  const job = await world.job();
  world.configure({ expireAfter: until(2) });
  const dying = killedAfter(world.lake, allowed);
  await maintain({ ...world.project, lakehouse: async () => dying.lakehouse }, { allowRemovals: true });
  expect(dying.died()).toBe(true);
  await job();
  await world.pass();
  expect([await world.values(), (await world.verify({ strict: true })).problem]).toEqual([days(1, 4), undefined]);
});

test("a dry run counts the chunks that the run will seal and expire, and the run takes no more", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.run("INSERT INTO metrics VALUES ('2024-03-02Z', 'new', 100)");
  await world.feed.flush();
  await world.retain(4, true);
  world.configure({ expireAfter: until(3) });
  const confirming = (dryRun: boolean) => world.tryPass({ allowRemovals: true, dryRun });
  expect(await confirming(true)).toMatchObject({ expired: 2, expiredRows: 96 });
  // The second chunk has gained a row that the dry run could not count.
  expect(await confirming(false)).toMatchObject({ sealed: 3, expired: 1, expiredRows: 48 });
  expect(await confirming(true)).toMatchObject({ expired: 1, expiredRows: 49 });
  expect(await confirming(false)).toMatchObject({ expired: 1, expiredRows: 49 });
  expect(await world.values()).toEqual(days(2, 4));
});

test("this machine's clock decides nothing", async () => {
  const world = await openTended({ lake: ENGINES, settings: { expireAfter: until(1) } });
  await world.makeDue(3);
  await world.pass({ allowRemovals: true });
  await world.seal();
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 400 * 86_400_000, shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  expect([(await world.tryPass()).expired, await world.values()]).toEqual([0, days(0, 4)]);
});

test("a setting under LakeTS' policy is refused, as is a default beside a misspelt table, and `never` keeps all", async () => {
  const world = await openTended();
  await world.seal();
  const refused = async () => expect(await world.objections({ allowRemovals: true })).toEqual(["EXPIRY_REFUSED"]);
  world.configure({ expireAfter: "18mo" });
  await refused();

  world.project.config.defaults = { expireAfter: until(2) };
  world.project.config.tables = new Map([["metrcs", { expireAfter: "100y" }]]);
  await refused();
  world.configure({ expireAfter: "never" });
  await world.pass({ allowRemovals: true });
  expect([await world.values(), (await status(world.project)).tables[0].expiry]).toEqual([days(0, 4), null]);
});

test("under a default partition, the chunks in which it has no row are sealed, pruned and expired", async () => {
  const world = await openTended();
  await world.run("CREATE TABLE metrics_rest PARTITION OF metrics DEFAULT");
  await world.pass();
  await world.retain(4);
  await world.run("INSERT INTO metrics VALUES ('2024-03-02Z', 'late', 100)");
  world.configure({ expireAfter: until(3) });
  expect(await world.pass({ allowRemovals: true })).toMatchObject({ sealed: 2, pruned: 96, expired: 1 });
  await world.run(
    "UPDATE metrics SET value = 101 WHERE value = 100; INSERT INTO metrics VALUES ('2024-03-03Z', 'late', 102)",
  );
  await world.pass();
  expect([await world.values(), (await world.verify()).problem]).toEqual([[...days(1, 4), 101, 102], undefined]);
  expect((await status(world.project)).tables[0].expiry?.next).toMatchObject({
    from: expect.stringMatching(/^2024-03-03/),
  });
});
