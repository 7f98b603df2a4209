import { expect, test } from "vitest";
import { readState } from "../../../src/archive/state.ts";
import { deployViews, disableSync, enableSync } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { paste } from "../../support/advice.ts";
import { type Filled, openArchived, openFilled } from "../../support/synced.ts";

const ADOPT = { tables: ["metrics"], adopt: true };
const state = ({ project }: Filled) => readState(project, "metrics");
const shadowOf = async ({ query }: Filled) =>
  (await query("SELECT 'lakets_cdf._shadow_metrics'::regclass::oid::text AS oid"))[0].oid;
const at = ({ project }: Filled, url?: string) => ({
  ...project,
  config: { ...project.config, lakebase: url ? { url } : undefined },
});

async function shrink({ project, feed }: Filled) {
  await disableSync(project, { table: "metrics" });
  await enableSync(project, { table: "metrics" });
  await feed.flush();
}

test("no archive is created while Postgres is down; one without a feeder gets one under the same revision, and never keeps one for another history", async () => {
  const world = await openFilled();
  await world.feed.flush();
  const down = { ...world.project, lakebase: () => Promise.reject(new Error("It is down.")) };
  expect((await deployViews(down)).tables[0].problem?.message).toMatch(/so none is created\. It is down/);
  expect(await world.lakehouse.list(world.lake.config.outputSchema)).toBeUndefined();
  expect((await deployViews(at(world))).tables[0].outcome).toBe("created");
  const before = await state(world);
  expect(before.feeder).toBeUndefined();

  await world.deploy();
  expect(await state(world)).toMatchObject({
    definition: before.definition,
    feeder: { shadow: await shadowOf(world), columns: [{ number: 1 }, { number: 2 }, { name: "value", number: 3 }] },
  });

  await shrink(world);
  expect((await deployViews(at(world))).tables[0].problem?.code).toBe("OTHER_FEEDER");
  await deployViews(at(world), ADOPT);
  const { definition, feeder } = await state(world);
  expect([definition.generation, feeder]).toEqual([2, undefined]);
});

test("another database is adopted with --adopt, and not otherwise", async () => {
  const world = await openArchived();
  const { feeder } = await state(world);
  await deployViews(at(world, "postgres://branch:1"));
  await world.run("ALTER TABLE metrics ADD site text; ALTER TABLE lakets_cdf._shadow_metrics ADD site text");
  await world.feed.flush();
  expect((await deployViews(at(world, "postgres://branch:1"))).tables[0].problem?.code).toBe("OTHER_FEEDER");
  expect((await state(world)).feeder).toEqual(feeder);

  expect((await paste(at(world, "postgres://moved:1"), "coldtier deploy-views metrics --adopt")).code).toBe(0);
  expect((await state(world)).feeder?.endpoint).toBe("moved:1");

  world.project = at(world, "postgres://moved:1");
  await shrink(world);
  expect((await deployViews(at(world, "postgres://restored:1"))).tables[0].problem?.code).toBe("OTHER_FEEDER");
  await deployViews(at(world, "postgres://restored:1"), ADOPT);
  expect((await state(world)).feeder).toMatchObject({ endpoint: "restored:1", shadow: await shadowOf(world) });
  expect(world.project.warnings().at(-1)).toMatch(/restored:1 feeds the archive, in place of .* moved:1/);
  expect(await world.archived()).toBe(192);
});

test("the few rows that an abandoned shadow delivered stand for the rest of its snapshot", async () => {
  const world = await openArchived({
    table: { columns: `time timestamptz NOT NULL, device text, value float8, tags text DEFAULT '{"b":1,"a":2}'` },
  });
  await world.run(`
    SELECT lakets.disable_sync('metrics');
    ALTER TABLE metrics ALTER tags DROP DEFAULT, ALTER tags TYPE jsonb USING tags::jsonb;
    SELECT lakets.enable_sync('metrics');
    INSERT INTO lakets_cdf._shadow_metrics SELECT * FROM metrics LIMIT 1`);
  await world.feed.flush();
  await world.run("SELECT lakets.disable_sync('metrics')");
  expect((await deployViews(world.project, ADOPT)).tables[0].problem).toBeUndefined();
  expect(
    await world.inLake(
      sql`SELECT count(*) AS n, count(tags) AS later, count(tags__v1) AS earlier FROM ${world.archive}`,
    ),
  ).toEqual([{ n: "192", later: "1", earlier: "192" }]);
});
