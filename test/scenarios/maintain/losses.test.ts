import { expect, test } from "vitest";
import { readState } from "../../../src/archive/state.ts";
import { AUDIT_BUDGET } from "../../../src/lifecycle/audit.ts";
import { refresh } from "../../../src/refresh/refresh.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW } from "../../support/tended.ts";

const PRUNE_FIRST_DAY = `DELETE FROM ${SHADOW} WHERE time < '2024-03-02Z'`;

test("a stranger's prune of a cleared chunk reaches neither the guard nor the archive", async () => {
  const world = await openTended({ settings: { maxRemoved: 1 } });
  await world.pass();
  await world.retain(2);
  await world.run(PRUNE_FIRST_DAY);
  expect(await world.pass()).toMatchObject({ outcome: "ok", sealed: 1, recovered: 0 });
  expect(await world.values()).toEqual(days(0, 4));
});

test("once a refresh has applied it, the rows come back from the history", async () => {
  const world = await openTended({ lake: ENGINES });
  await world.run("DELETE FROM metrics WHERE value = 0.2; INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', 0.1)");
  await world.pass();
  await world.retain(2);
  await world.run(PRUNE_FIRST_DAY);
  await world.refresh();
  expect(await world.archived()).toBe(144);
  expect(await world.pass()).toMatchObject({ outcome: "ok", sealed: 1, recovered: 48 });
  expect((await refresh(world.project, { full: true })).tables[0].problem).toBeUndefined();
  expect(await world.values()).toEqual([0.1, 0.1, ...days(0, 4).slice(2)]);
});

test("if the history has lost them too, it exits 3 until the loss is accepted", async () => {
  const world = await openTended();
  await world.pass();
  await world.retain(2);
  await world.run(PRUNE_FIRST_DAY);
  await world.refresh();
  await world.alter("ADD site text");
  await world.feed.flush();
  const { problems, sealed } = await world.tryPass();
  expect([sealed, problems[0].code]).toEqual([0, "CLEARANCE_DIFFERS"]);
  expect(problems[0].message).toContain("had 48 rows there, and now it has 0");
  await world.paste(problems[0].hint, "--accept");
  expect(await world.pass()).toMatchObject({ outcome: "ok", audited: 1 });
});

test("a late partition does not hide that its chunk has lost rows since its clearance", async () => {
  const world = await openTended();
  await world.pass();
  await world.retain(2);
  await world.run(`DELETE FROM ${SHADOW} WHERE value = 0.1`);
  await world.late("('2024-03-01Z', 'late', 100)");
  await world.feed.flush();
  await refresh(world.project, { removals: "allow" });
  const { problems, returned } = await world.tryPass();
  expect([returned, problems.map(({ code }) => code)]).toEqual([0, ["CLEARANCE_DIFFERS"]]);
  await world.take(problems[0].hint);
  expect([await world.retain(2), await world.values()]).toEqual([1, [...days(0, 4), 100]]);
});

test.for([
  ["some rows after the drop", false, `DELETE FROM ${SHADOW} WHERE value < 2`],
  ["every row before it", true, PRUNE_FIRST_DAY],
] as const)("without a clearance, a prune of %s is not sealed in", async ([, isFirst, prune]) => {
  const world = await openTended({ lake: ENGINES, settings: { gate: false } });
  await world.deploy();
  if (isFirst) await world.run(prune);
  await world.retain(2, true);
  if (!isFirst) await world.run(prune);
  await world.feed.flush();
  await refresh(world.project, { removals: "allow" });
  const { problems, sealed } = await world.tryPass();
  expect([sealed, problems.map(({ code }) => code)]).toEqual([0, ["NOT_SEALED"]]);
  await world.take(problems[0].hint);
  expect(await world.pass()).toMatchObject({ outcome: "ok", audited: 1 });
  expect(await world.values()).toEqual(days(0, 4));
});

test("rows that the archive has lost are not pruned, and come back while the history has them", async () => {
  const world = await openTended({ settings: { prune: false } });
  await world.seal();
  await world.inLake(sql`DELETE FROM ${world.archive} WHERE value = 0.1`);
  world.configure({ prune: true });
  const { problems, pruned } = await world.tryPass();
  expect([pruned, await world.count(`${SHADOW} WHERE time < '2024-03-02Z'`)]).toEqual([48, 48]);
  expect(problems).toMatchObject([
    {
      code: "SEAL_BROKEN",
      message: expect.stringContaining("2024-03-01 to 2024-03-02 has 47 rows, and was sealed with 48."),
    },
  ]);
  await world.take(problems[0].hint);
  await world.pass();
  expect([await world.values(), await world.count(SHADOW)]).toEqual([days(0, 4), 96]);
});

test("a broken seal is reported by every pass until it is accepted, and a dropped archive is not filled again from a pruned history", async () => {
  const world = await openTended();
  await world.seal();
  await world.pass();
  await world.inLake(sql`DELETE FROM ${world.archive} WHERE value = 0.1`);
  await world.tryPass();
  const [problem] = (await world.tryPass()).problems;
  expect((await world.coldtier("maintain --accept")).code).toBe(2);
  await world.paste(problem.hint, "--accept");
  expect(await world.pass()).toMatchObject({ outcome: "ok", audited: 2 });

  await world.inLake(sql`DROP TABLE ${world.archive}`);
  expect((await world.tryPass()).problems.map(({ code }) => code)).toEqual(["ARCHIVE_MISSING"]);
});

test("the audit takes the seals that were checked longest ago, and all of them after a change from outside", async () => {
  const world = await openTended({ table: { interval: "4 hours", to: "2024-03-04 20:00Z" } });
  await world.pass();
  await world.retain(5);
  expect(await world.pass()).toMatchObject({ sealed: 24, audited: AUDIT_BUDGET.seals });
  await world.refresh();
  await world.inLake(sql`UPDATE ${world.archive} SET value = -1 WHERE value = 95.2`);
  await world.pass();
  expect((await world.tryPass()).problems).toMatchObject([{ code: "SEAL_BROKEN" }]);

  await world.inLake(sql`UPDATE ${world.archive} SET value = 95.2 WHERE value = -1`);
  await world.inLake(sql`INSERT INTO ${world.archive} (time, value) VALUES (TIMESTAMP '2020-01-01', 1)`);
  expect(await world.pass()).toMatchObject({ audited: 24 });
  expect(await world.pass()).toMatchObject({ audited: AUDIT_BUDGET.seals });
});

test.for([
  [
    "ledger was rolled back",
    ({ ledger }) => sql`DELETE FROM ${ledger} WHERE entry >= (SELECT min(entry) FROM ${ledger} WHERE fact = 'seal')`,
    true,
  ],
  [
    "ledger was rolled back with its log",
    ({ ledger }) => sql`DELETE FROM ${ledger} WHERE entry >= (SELECT min(entry) FROM ${ledger} WHERE fact = 'seal')`,
    false,
  ],
  ["ledger was dropped", ({ ledger }) => sql`DROP TABLE ${ledger}`, false],
  ["log was dropped", ({ log }) => sql`DROP TABLE ${log}`, false],
] as const)(
  "nothing writes to an archive whose %s, and the mended one keeps the pruned rows",
  async ([how, damage, jobSees]) => {
    // Open-source Delta takes no subquery in a DELETE.
    const world = await openTended({ lake: /rolled/.test(how) ? "embedded" : ENGINES });
    await world.deploy();
    const job = await world.job();
    await world.seal();
    if (jobSees) await job();
    await world.feed.flush();
    await world.inLake(damage(world));
    if (/with its log/.test(how))
      await world.inLake(sql`DELETE FROM ${world.log} WHERE ledger_entry > (SELECT max(entry) FROM ${world.ledger})`);

    const { problem } = (await refresh(world.project, { tables: ["metrics"], removals: "allow" })).tables[0];
    expect(problem?.code).toBe("LOG_DAMAGED");
    if (jobSees) await expect(job()).rejects.toThrow("LOG_DAMAGED");
    await world.paste(problem?.hint);
    await world.pass();
    expect((await refresh(world.project, { full: true })).tables[0].problem).toBeUndefined();
    expect(await world.pass()).toMatchObject({ audited: 2 });
    expect([await world.values(), (await readState(world.project, "metrics")).sealing?.hasGaps]).toEqual([
      days(0, 4),
      undefined,
    ]);
  },
);
