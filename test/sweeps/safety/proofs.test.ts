import { expect, test } from "vitest";
import { record } from "../../../src/archive/ledger.ts";
import { readState } from "../../../src/archive/state.ts";
import { deployViews, refresh, restore } from "../../../src/index.ts";
import { paste } from "../../support/advice.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";
import { READINGS } from "../../support/world.ts";

const FIRST = "metrics_20240301_000000";
const FIRST_DAY = { table: "metrics", from: "2024-03-01", to: "2024-03-02" };
const KEY = ["time", "device"];
const UPDATE = "UPDATE metrics SET value = value + 1000 WHERE time < '2024-03-02Z'";
const UPDATED = [...days(1, 4), ...days(0, 1).map((value) => value + 1000)];

test.for([{}, { key: KEY }])(
  "a restore waits for updates that leave every count as it was (key: $key)",
  async ({ key }) => {
    const world = await openTended({ lake: key ? ENGINES : "embedded", settings: { key, gate: false } });
    await world.deploy();
    await world.run(UPDATE);
    await world.retain(2, true);
    const [{ problem }] = (await restore(world.project, FIRST_DAY)).chunks;
    expect([problem?.code, await world.count("metrics")]).toEqual(["RESTORE_PENDING", 144]);
    await world.paste(problem?.hint, "restore");
    await world.refresh();
    expect([await world.valuesIn("metrics"), await world.values()]).toEqual([UPDATED, UPDATED]);
  },
);

/** The first day is dropped without a clearance, and a refresh has followed a prune of 4 of its rows. */
async function openPruned(world: Tended) {
  await world.deploy();
  await world.retain(2, true);
  await world.run(`DELETE FROM ${SHADOW} WHERE value < 2`);
  await world.refresh();
  expect(await world.archived()).toBe(188);
}

test("no snapshot is asked for while only the history has a dropped chunk's rows", async () => {
  const world = await openTended({ settings: { gate: false } });
  await openPruned(world);
  await world.makeDue(1);
  const { code, output } = await world.coldtier("sync resnapshot metrics");
  expect([code, output]).toEqual([
    3,
    expect.stringContaining("It has 44 of at least 48 rows. No snapshot has been asked for."),
  ]);
  await world.take(output.replace(/^ +/gm, ""));
  expect([(await world.coldtier("sync resnapshot metrics")).code, await world.values()]).toEqual([0, days(0, 4)]);
});

test.for(["a pass", "the migration alone"])(
  "what %s saw of a prune outlasts the history, until it is accepted",
  async (seer) => {
    const world = await openTended({ settings: { gate: false } });
    await openPruned(world);
    if (seer === "a pass") {
      expect(await world.objections()).toEqual(["NOT_SEALED"]);
      await world.alter("ADD site text");
    } else
      await world.run(
        "SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics'); INSERT INTO lakets_cdf._shadow_metrics TABLE metrics",
      );
    for (const _ of [1, 2]) expect(await world.objections()).toEqual(["NOT_SEALED"]);
    expect(await world.pass({ accept: true })).toMatchObject({ sealed: 1 });
    expect(world.project.warnings().at(-1)).toContain("It has 44 of at least 48 rows. That is accepted");
    expect([(await world.pass()).outcome, await world.count("coldtier.shortfall")]).toEqual(["ok", 0]);
  },
);

test.for([true, false])(
  "a late row with a sealed row's key and a new value needs a person (gate: %s)",
  async (gate) => {
    const world = await openTended({ settings: { key: KEY, gate } });
    await world.seal();
    await world.late("('2024-03-01Z', 'd1', 100), ('2024-03-01Z', 'd2', 0.2)");
    await world.feed.flush();
    const { problems, returned } = await world.tryPass();
    expect([problems[0].code, returned, await world.retain(2, true)]).toEqual(["TIERS_DIFFER", 0, 0]);
    expect((await world.tryPass({ accept: true })).returned).toBe(0);

    await world.take(problems[0].hint);
    await world.pass();
    await world.pass();
    expect([await world.retain(2), await world.values()]).toEqual([1, [...days(0, 4).slice(1), 100]]);
  },
);

test("nor is it pruned, if its partition is dropped by hand", async () => {
  const world = await openTended({ settings: { key: KEY } });
  await world.seal();
  await world.late("('2024-03-01Z', 'd1', 100)");
  await world.run(`DROP TABLE ${FIRST}`);
  await world.objections();
  expect([await world.count(`${SHADOW} WHERE value = 100`), (await world.verify()).problem?.code]).toEqual([
    1,
    "TIERS_DIFFER",
  ]);
});

test("sync resnapshot, run again as often as it says, comes to an end", async () => {
  const world = await openTended();
  await world.seal();
  const codes = [];
  for (const _ of [1, 2, 3]) {
    await world.feed.flush();
    codes.push((await paste(world.project, "coldtier sync resnapshot metrics --wait 0s")).code);
  }
  expect([codes, await world.count("pg_attribute WHERE attname ~ 'resnapshot'")]).toEqual([[3, 3, 0], 0]);
  expect([(await world.pass()).deployment, await world.values()]).toEqual(["unchanged", days(0, 4)]);
});

const TWO_TIMES = {
  table: { columns: "time timestamptz NOT NULL, device text, value float8, seen timestamptz" },
  fill: `${READINGS}; UPDATE metrics SET seen = time + interval '1 minute'`,
};

test("a `time` that the table is not partitioned by is refused", async () => {
  const world = await openTended({ ...TWO_TIMES, settings: { time: "seen" } });
  const { problem } = (await deployViews(world.project)).tables[0];
  expect(problem).toMatchObject({ kind: "usage", message: expect.stringContaining("chunks are ranges of time") });
  world.configure({ time: undefined });
  await world.paste(problem?.hint);
  expect((await world.pass()).cleared).toBe(4);
});

test("an archive that was sealed by such a time is corrected, and keeps its pruned rows", async () => {
  const world = await openTended({ ...TWO_TIMES, lake: ENGINES });
  await world.seal();
  await world.refresh();
  // No release but 0.2.0 lets this come about, so the ledger is given that time directly.
  const state = await readState(world.project, "metrics");
  await record(world.project, { ...state, definition: { ...state.definition, time: "seen" } });
  world.configure({ time: "seen" });
  await world.retain(4);
  expect(await world.tryPass()).toMatchObject({ sealed: 0, pruned: 0, outcome: "failed" });

  world.configure({ time: undefined });
  expect(await world.pass()).toMatchObject({ deployment: "updated", sealed: 1, pruned: 48 });
  await refresh(world.project, { full: true });
  expect([(await world.pass()).audited, await world.values()]).toEqual([3, days(0, 4)]);
});

test("--accept clears and seals nothing while a delete is on its way", async () => {
  const world = await openTended();
  await world.pass();
  await world.run("DELETE FROM metrics WHERE value IN (0.1, 24.1)");
  await world.run("DROP TABLE metrics_20240302_000000");
  expect(await world.tryPass({ accept: true })).toMatchObject({ cleared: 0, sealed: 0 });
  expect(await world.pass()).toMatchObject({ cleared: 1, sealed: 1 });
  expect(await world.values()).toEqual(days(0, 4).filter((value) => value !== 0.1 && value !== 24.1));
});

test("nor does it give up rows that the history can give back", async () => {
  const world = await openTended();
  await world.pass();
  await world.retain(2);
  await world.run(`DELETE FROM ${SHADOW} WHERE value < 2`);
  await world.refresh();
  expect(await world.pass({ accept: true })).toMatchObject({ recovered: 4, sealed: 1 });
  expect(await world.values()).toEqual(days(0, 4));
});

test("a key that is declared after a seal removes no sealed row, by a restore or otherwise", async () => {
  const world = await openTended({
    lake: ENGINES,
    fill: `${READINGS}; INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', 100)`,
  });
  const all = [...days(0, 4), 100];
  await world.seal();
  world.configure({ key: KEY });
  await world.pass();
  await refresh(world.project, { full: true });
  const [{ problem }] = (await restore(world.project, FIRST_DAY)).chunks;
  expect([problem?.code, await world.values(), await world.viewed()]).toEqual(["KEY_REMOVES_ROWS", all, all]);

  world.configure({ key: undefined });
  await world.paste(problem?.hint);
  expect((await restore(world.project, FIRST_DAY)).rows).toBe(49);
  await world.pass();
  expect(await world.values()).toEqual(all);
});

const FORGET = "DELETE FROM lakets._chunk_metadata WHERE status = 'dropped'";

test("LakeTS' record of a dropped chunk stays until it is sealed, and is not needed afterwards", async () => {
  const world = await openTended();
  await world.pass();
  await world.retain(3);
  await expect(world.run(FORGET)).rejects.toThrow("until it is sealed");
  await world.pass();
  await world.run(FORGET);
  await world.late("('2024-03-01 00:30Z', 'late', 100)");
  expect(await world.pass()).toMatchObject({ cleared: 1 });
  await world.retain(3);
  expect(await world.pass()).toMatchObject({ sealed: 1, pruned: 1, audited: 2 });
  expect(await world.values()).toEqual([...days(0, 4), 100]);
});

test("a chunk whose record has gone all the same is still held to its clearance", async () => {
  const world = await openTended();
  await world.pass();
  await world.retain(2);
  await world.run(`
    ALTER TABLE lakets._chunk_metadata DISABLE TRIGGER USER; ${FORGET}; ALTER TABLE lakets._chunk_metadata ENABLE TRIGGER USER;
    DELETE FROM ${SHADOW} WHERE value < 24`);
  await world.refresh();
  expect(await world.pass()).toMatchObject({ recovered: 48, sealed: 1 });
  expect(await world.values()).toEqual(days(0, 4));
});

test("sync disable leaves sync on if the shadow is written to after its proof", async () => {
  const world = await openTended();
  await world.pass();
  let write: string | undefined = UPDATE;
  const lakebase = {
    ...world.lakebase,
    withConnection: (work) =>
      world.lakebase.withConnection((connection) =>
        work({
          ...connection,
          async query(text, values) {
            if (write && text.includes("pg_try_advisory_lock") && values[0] === "coldtier shadow metrics")
              await world.run(write).then(() => (write = undefined));
            return connection.query(text, values);
          },
        }),
      ),
  };
  const { code, output } = await paste(
    { ...world.project, lakebase: async () => lakebase },
    "coldtier sync disable metrics",
  );
  expect([code, await world.count(SHADOW)]).toEqual([3, 192]);
  await world.paste(output, "sync disable");
  expect([await world.values(), await world.count("pg_class WHERE relname = '_shadow_metrics'")]).toEqual([UPDATED, 0]);
});
