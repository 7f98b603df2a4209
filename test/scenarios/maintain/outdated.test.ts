import { expect, test } from "vitest";
import { sql } from "../../../src/sql/fragment.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";

const THREE = "DELETE FROM metrics WHERE value IN (48.1, 49.1, 50.1)";

/** Each is done while sync is off, so that the rows stay in the archive, inherited. */
const CASES: Record<string, [statement: string, outdated: number, before?: (world: Tended) => unknown]> = {
  "a few deletes": [THREE, 3],
  "more than max_removed": [THREE, 0, (world) => world.configure({ maxRemoved: 2 })],
  "most of a chunk": ["DELETE FROM metrics WHERE value BETWEEN 48 AND 65", 0],
  "a database that may be from a backup": [THREE, 0, (world) => world.coldtier("deploy-views metrics --adopt")],
};

async function restartAround(world: Tended, statement: string) {
  await world.run(`SELECT lakets.disable_sync('metrics'); ${statement}; SELECT lakets.enable_sync('metrics')`);
  let outdated = 0;
  for (let passes = 0; passes < 3; passes++) {
    await world.feed.flush();
    outdated += (await world.tryPass()).outdated;
  }
  return outdated;
}

test.for(Object.entries(CASES))("what a live chunk has lost leaves the archive, or not: %s", async ([, given]) => {
  const [statement, outdated, before] = given;
  const world = await openTended({ lake: outdated > 0 ? ENGINES : "embedded" });
  await world.pass();
  await before?.(world);
  expect([await restartAround(world, statement), await world.archived()]).toEqual([outdated, 192 - outdated]);
});

test("an imported row that the table lacks stays, and so does a cold series in _latest", async () => {
  const world = await openTended({ settings: { latestBy: ["device"] } });
  await world.run("INSERT INTO metrics VALUES ('2024-03-01 01:00Z', 'retired', -1)");
  await world.seal();
  await world.inLake(
    sql`INSERT INTO ${world.archive} (time, device, value) VALUES ('2024-03-03 00:30:00+00', 'old', 1000)`,
  );
  await world.tryPass();
  expect([await restartAround(world, "SELECT"), await world.archived()]).toEqual([0, 194]);
  expect(await world.viewed("latest")).toEqual([-1, 95.1, 95.2, 1000]);
});

test("a late row whose delete was lost before an adoption is verify's to report, and a person's to remove", async () => {
  const world = await openTended({ lake: ENGINES });
  await world.seal();
  await world.late("('2024-03-01 05:30Z', 'd1', 100), ('2024-03-01 05:30Z', 'd2', 101)");
  await world.pass();
  await world.run(`
    SELECT lakets.disable_sync('metrics'); DELETE FROM metrics WHERE value = 100;
    SELECT lakets.enable_sync('metrics'); INSERT INTO ${SHADOW} TABLE metrics`);
  await world.feed.flush();
  expect((await world.coldtier("deploy-views metrics --adopt")).code).toBe(0);
  await world.pass();
  expect((await world.verify({ repair: true })).problem?.message).toContain("Postgres has lost 1 row in 1 chunk");
  expect(await world.values()).toEqual([...days(0, 4), 100, 101]);
  expect((await world.verify({ repair: true, allowRemovals: true })).problem).toBeUndefined();
  expect(await world.values()).toEqual([...days(0, 4), 101]);
});
