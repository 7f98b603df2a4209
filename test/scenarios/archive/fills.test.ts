// What a column that was added is in rows that only the archive has.
import { expect, test } from "vitest";
import { erase, reheat } from "../../../src/index.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { ENGINES } from "../../support/lake.ts";
import { openTended, type Tended } from "../../support/tended.ts";

const FIRST_DAY = { table: "metrics", from: "2024-03-01", to: "2024-03-02" };
const COLD = "metrics WHERE time < '2024-03-03Z'";

/** The first two days have been pruned before the change. */
async function altered(change: string, options: Parameters<typeof openTended>[0] = {}, passes = 2) {
  const world = await openTended(options);
  await world.seal();
  await world.pass();
  await world.run(`ALTER TABLE metrics ${change}`);
  for (let pass = 0; pass < passes; pass++) await world.pass();
  return world;
}

const countInAll = async (world: Tended, where: ReturnType<typeof sql>) => {
  const all = qualified({ ...world.lake.config.outputSchema, name: "metrics_all" });
  return Number((await world.inLake(sql`SELECT count(*) AS n FROM ${all} WHERE ${where}`))[0].n);
};

test("it is the default that Postgres gave its own old rows, in _all, a re-heat and a match", async () => {
  const world = await altered(
    `ADD site text NOT NULL DEFAULT 'it''s', ADD level numeric(6,2) DEFAULT 1.5, ADD seen timestamptz DEFAULT '2020-01-01 12:00+02',
     ADD token uuid DEFAULT gen_random_uuid(), ADD later int`,
    { lake: ENGINES },
  );
  await world.run("ALTER TABLE metrics ALTER site SET DEFAULT 'new', ALTER later SET DEFAULT 5");
  const isFilled = sql`length(site) = 4 AND level = 1.5 AND seen = TIMESTAMP '2020-01-01 10:00:00Z' AND later IS NULL`;
  expect([await countInAll(world, isFilled), await countInAll(world, sql`token IS NULL`)]).toEqual([192, 96]);

  await reheat(world.project, { ...FIRST_DAY, match: { level: ["1.5"], device: ["d1"] } });
  expect(
    await world.rows(`(SELECT site, level, seen, token, later, count(*) FROM ${COLD} GROUP BY 1, 2, 3, 4, 5) AS t`),
  ).toEqual([`(it's,1.50,"2020-01-01 10:00:00+00",,,24)`]);
  await erase(world.project, { match: { site: ["it's"], device: ["d1"] } });
  expect(await countInAll(world, sql`TRUE`)).toBe(96);
});

test("an imported row that lacks a NOT NULL column takes its default", async () => {
  const world = await altered("ADD site text NOT NULL DEFAULT 'x'");
  await world.inLake(sql`INSERT INTO ${world.archive} (time, device, value) VALUES ('2020-01-01 00:00:00Z', 'd2', -1)`);
  await reheat(world.project, { table: "metrics", from: "2020-01-01", to: "2020-01-02" });
  expect(await world.query(`SELECT site, value FROM ${COLD}`)).toEqual([{ site: "x", value: -1 }]);
});

test.for([0, 1, 2])(
  "a column that is dropped and added again has nothing of the old one, %i passes later",
  async (passes) => {
    const world = await altered("DROP device, ADD device text", {}, passes);
    await reheat(world.project, FIRST_DAY);
    expect([await world.count(COLD), await world.count(`${COLD} AND device IS NULL`)]).toEqual([48, 48]);
  },
);
