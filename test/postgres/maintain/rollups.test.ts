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
