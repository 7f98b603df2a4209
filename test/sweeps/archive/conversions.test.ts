// What a column that was retyped is in rows that only the archive has. Postgres itself converts the expected rows.
import { expect, test } from "vitest";
import { deployViews, erase, evict, reheat, reheatInto, restore } from "../../../src/index.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";
import { READINGS } from "../../support/world.ts";

const FIRST_DAY = { table: "metrics", from: "2024-03-01", to: "2024-03-02" };
const IN_CENTS = "ALTER value TYPE bigint USING value * 100";
const DECLARED = { converted: { value: "round(value__v1 * 100)" } };
const cents = (from: number, to: number) => days(from, to).map((value) => Math.round(value * 100));

/** The first two days are sealed. `twin` has every row, and takes every change. */
async function openSealed(options: Parameters<typeof openTended>[0] = {}) {
  const world = await openTended(options);
  await world.run("CREATE TABLE twin AS TABLE metrics");
  await world.seal();
  await world.pass();
  return {
    ...world,
    async change(clause: string) {
      await world.run(`ALTER TABLE metrics ${clause}; ALTER TABLE twin ${clause}`);
      await world.pass();
      await world.pass();
    },
    async expectFirstDay(relation = "metrics") {
      const of = (name: string) => world.rows(`${name} WHERE time < '2024-03-02Z'`);
      expect(await of(relation)).toEqual(await of("twin"));
      expect(await of(relation)).toHaveLength(48);
    },
  };
}

async function knownValues({ inLake, lake }: Tended, view = "all") {
  const name = qualified({ ...lake.config.outputSchema, name: `metrics_${view}` });
  return (await inLake(sql`SELECT value FROM ${name} WHERE value IS NOT NULL ORDER BY 1`)).map(({ value }) =>
    Number(value),
  );
}

test("a cast that gives the hot rows their values gives the cold ones theirs", async () => {
  const world = await openSealed({
    lake: ENGINES,
    fill: `${READINGS}; INSERT INTO metrics VALUES ('2024-03-02Z', 'retired', 0.126)`,
    settings: { latestBy: ["device"] },
  });
  await world.change("ALTER value TYPE numeric(10,2)");
  expect(await knownValues(world)).toEqual([0.1, 0.13, ...days(0, 4).slice(1)]);
  expect(await knownValues(world, "latest")).toEqual([0.13, 95.1, 95.2]);
  await reheat(world.project, FIRST_DAY);
  await world.expectFirstDay();
});

test.for([true, false])(
  "a new unit is refused until it is declared, and then holds everywhere (prune: %s)",
  async (prune) => {
    const world = await openSealed({ lake: ENGINES, settings: { prune } });
    const { project } = world;
    await world.change(IN_CENTS);
    expect(await knownValues(world)).toEqual(cents(2, 4));
    for (const attempt of [
      () => reheat(project, FIRST_DAY),
      () => reheatInto(project, { ...FIRST_DAY, into: "copy" }),
      () => restore(project, FIRST_DAY),
    ])
      await expect(attempt()).rejects.toMatchObject({ code: "NOT_CONVERTED" });
    expect((await world.coldtier("erase metrics --match value=2410 --yes")).output).toContain("value__v1");

    world.configure(DECLARED);
    await world.pass();
    expect(await world.viewed()).toEqual(cents(0, 4));
    await reheatInto(project, { ...FIRST_DAY, into: "copy" });
    await world.expectFirstDay("copy");
    await reheat(project, FIRST_DAY);
    await world.expectFirstDay();
    await evict(project, { all: true });
    await restore(project, FIRST_DAY);
    await world.expectFirstDay();
    await world.expectFirstDay(SHADOW);
    await erase(project, { match: { value: ["2410"] } });
    await world.pass();
    expect(await world.viewed()).toEqual(cents(0, 4).filter((value) => value !== 2410));
    expect((await world.verify({ strict: true })).outcome).toBe("ok");
  },
);

test("a declaration counts only if it gives the hot rows their values, or a person vouches for the few that differ", async () => {
  const world = await openSealed();
  await world.change("ALTER value TYPE bigint USING CASE WHEN value = 90.1 THEN 9011 ELSE value * 100 END");
  const deploy = async (value: string, flags = "") => {
    world.configure({ converted: { value } });
    const { output } = await world.coldtier(`deploy-views metrics ${flags}`);
    return [
      /`converted` (fails|does not give the present value in \d+)/.exec(output)?.[1],
      (await knownValues(world)).length,
    ];
  };
  expect(await deploy("value__v2 * 100")).toEqual(["fails", 96]);
  expect(await deploy("value__v1 * 10", "--keep-both")).toEqual(["does not give the present value in 96", 96]);
  expect(await deploy(DECLARED.converted.value)).toEqual(["does not give the present value in 1", 96]);
  expect(await deploy(DECLARED.converted.value, "--keep-both")).toEqual([undefined, 192]);
  await world.pass();
  expect(await world.viewed()).toEqual(cents(0, 4).map((value) => (value === 9010 ? 9011 : value)));
});

test("without a row in both forms, nothing vouches for a cast", async () => {
  const world = await openSealed({ fill: `${READINGS}; UPDATE metrics SET value = NULL WHERE time >= '2024-03-03Z'` });
  await world.change(IN_CENTS);
  await expect(reheat(world.project, FIRST_DAY)).rejects.toThrow("No row is there in both forms");
});

const LEVELLED = { columns: "time timestamptz NOT NULL, device text, value float8, level int DEFAULT 7" };

test.each([
  ["cold rows that the shadow still has", { prune: false }],
  ["rows that LakeTS' own trigger has mirrored since", { mirror: false }],
])("%s vouch for no widening", async (_, settings) => {
  const world = await openSealed({ table: LEVELLED, settings });
  for (const table of ["metrics", "twin"]) await world.run(`DELETE FROM ${table} WHERE time >= '2024-03-03Z'`);
  await world.pass();
  await world.run("ALTER TABLE twin ALTER level TYPE bigint USING level * 100");
  await world.run("ALTER TABLE metrics ALTER level TYPE bigint USING level * 100");
  await world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'd1', 1, 900)");
  for (let pass = 0; pass < 3; pass++) await world.pass();
  await expect(restore(world.project, FIRST_DAY)).rejects.toMatchObject({ code: "NOT_CONVERTED" });

  world.configure({ ...settings, converted: { level: "level__v1 * 100" } });
  await world.pass();
  await restore(world.project, FIRST_DAY);
  await world.expectFirstDay();
});

test("a lease is evicted after a new unit only once the archive is known to have its rows", async () => {
  const world = await openSealed();
  await reheat(world.project, FIRST_DAY);
  await world.change(IN_CENTS);
  world.configure(DECLARED);
  await world.pass();
  await world.expectFirstDay();
  expect((await evict(world.project, { all: true })).tables[0].chunks).toMatchObject([{ action: "evict", rows: 48 }]);
});

test.for([
  ["twice", ["ALTER value TYPE numeric(10,1)", "ALTER value TYPE text"]],
  ["after it was added", ["ADD level float8 DEFAULT 1.26", "ALTER level TYPE numeric(4,1)"]],
  ["and renamed", ["ALTER value TYPE numeric(10,2)", "RENAME value TO reading"]],
  ["to whole numbers", ["ALTER value TYPE numeric(10,1)", "ALTER value TYPE int"]],
] as const)("a column that is retyped %s comes back as Postgres converts it", async ([, clauses]) => {
  const world = await openSealed({ lake: ENGINES, fill: `${READINGS}; UPDATE metrics SET value = value + 0.4` });
  for (const clause of clauses) await world.change(clause);
  await reheat(world.project, FIRST_DAY);
  await world.expectFirstDay();
});

const TAGGED = {
  table: { columns: "time timestamptz NOT NULL, device text, value float8, tags text" },
  fill: `${READINGS}; UPDATE metrics SET tags = format('{"b":%s,"a":1}', value)`,
};
const TO_JSONB = "ALTER tags TYPE jsonb USING tags::jsonb";

test("text that Postgres only spells otherwise as jsonb needs no declaration", async () => {
  const world = await openSealed({ ...TAGGED, lake: ENGINES });
  await world.change(TO_JSONB);
  await reheat(world.project, FIRST_DAY);
  await world.expectFirstDay();
});

test("text that became jsonb while sync was off is not doubled by the pass's backfill", async () => {
  const world = await openSealed(TAGGED);
  await world.run(`
    SELECT lakets.disable_sync('metrics');
    ALTER TABLE metrics ${TO_JSONB}; ALTER TABLE twin ${TO_JSONB};
    SELECT lakets.enable_sync('metrics');
    INSERT INTO metrics VALUES ('2024-03-04 23:30Z', 'd3', 100)`);
  for (let pass = 0; pass < 3; pass++) await world.pass();
  expect([await world.values(), await world.viewed()]).toEqual(Array(2).fill([...days(0, 4), 100]));
  await reheat(world.project, FIRST_DAY);
  await world.expectFirstDay();
});

test("a late row at a pruned row's time does not stop a widening", async () => {
  const world = await openSealed({
    table: { columns: "time timestamptz NOT NULL, device text, value float8, level int DEFAULT 1" },
  });
  await world.late("('2024-03-01 05:00Z', 'd1', 5.1, 2)");
  await world.change("ALTER level TYPE bigint");
  expect(await world.viewed()).toEqual([...days(0, 4), 5.1].sort((a, b) => a - b));
});

test("a re-heat waits for a retype's migration, which its advice brings about", async () => {
  const world = await openSealed({ settings: DECLARED });
  await world.run(`ALTER TABLE metrics ${IN_CENTS}; ALTER TABLE twin ${IN_CENTS}`);
  const refusal = await reheat(world.project, FIRST_DAY).catch((error) => error);
  expect(refusal.code).toBe("COLUMNS_DIFFER");
  await world.paste(refusal.hint, "deploy-views");
  await reheat(world.project, FIRST_DAY);
  await world.expectFirstDay();
});

test("--as-of refuses rows for which the history has no converted value", async () => {
  const world = await openSealed({ lake: ENGINES, settings: { prune: false, ...DECLARED } });
  await world.change(IN_CENTS);
  const asked = { table: "metrics", into: "earlier", asOf: new Date().toISOString() };
  await expect(reheatInto(world.project, asked)).rejects.toMatchObject({ code: "AS_OF_TOO_EARLY" });
  await reheatInto(world.project, { ...asked, from: "2024-03-03" });
  expect(await world.valuesIn("earlier")).toEqual(cents(2, 4));
});

test("a retype just after another change's snapshot is judged by its own snapshot", async () => {
  const world = await openSealed({ ...TAGGED, settings: { key: ["time", "device"] } });
  await world.alter("ADD site text");
  await world.feed.flush();
  await world.alter(TO_JSONB);
  await deployViews(world.project);
  await world.pass();
  const inBothForms = await world.inLake(sql`SELECT 1 FROM ${world.archive} WHERE tags <> tags__v1`);
  expect([await world.archived(), inBothForms.length]).toEqual([192, 96]);
});

test("a retype that is migrated after a restart of sync is not taken for another at the next restart", async () => {
  const world = await openSealed({ settings: DECLARED });
  const restart = "SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics')";
  await world.alter(IN_CENTS);
  await world.feed.flush();
  await world.run(restart);
  await deployViews(world.project);
  await world.run("INSERT INTO metrics VALUES ('2024-03-04 23:30Z', 'd3', 10000)");
  await world.deploy();
  expect(await world.viewed()).toEqual([...cents(0, 4), 10000]);
  expect(
    await world.lakehouse.columns({ ...world.lake.config.outputSchema, name: "metrics_archive" }),
  ).not.toContainEqual(expect.objectContaining({ name: "value__v2" }));
});
