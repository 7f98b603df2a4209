import { expect, test } from "vitest";
import { DAILY_ROLLUP } from "../../support/synced.ts";
import { openTended } from "../../support/tended.ts";
import { refreshRollup } from "../../support/world.ts";

test("a refresh that has deleted the last two buckets holds their chunks until it ends", async () => {
  const world = await openTended();
  await world.run(DAILY_ROLLUP.replace("date_trunc('day', time)", "date_trunc('day', time, 'UTC')"));
  await world.pass();
  await world.run(refreshRollup("daily"));
  await world.lakebase.withConnection(async (refreshing) => {
    await refreshing.script("BEGIN; DELETE FROM _rollup_daily WHERE bucket >= '2024-03-03Z'");
    expect(await world.retain(5)).toBe(2);
    await refreshing.script("ROLLBACK");
  });
  expect(await world.retain(5)).toBe(2);
});

test.for(["INSERT, UPDATE ON lakets._rollup_invalidation_log", "SELECT ON _rollup_daily"])(
  "without %s a pass clears no chunk, and names that table",
  async (right) => {
    const world = await openTended();
    await world.run(DAILY_ROLLUP.replace("date_trunc('day', time)", "date_trunc('day', time, 'UTC')"));
    await world.run(`REVOKE ${right} FROM owner`);
    const denied = { code: "LAKEBASE_DENIED", message: expect.stringContaining(right.replace(/.*[ .]/, "")) };
    expect(await world.tryPass()).toMatchObject({ cleared: 0, problems: [denied] });
    await world.run(`GRANT ${right} TO owner`);
    expect(await world.retain(5, true)).toBe(0);
    expect((await world.pass()).cleared).toBe(4);
  },
);
