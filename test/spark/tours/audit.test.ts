import { expect, test } from "vitest";
import { sql } from "../../../src/sql/fragment.ts";
import { ENGINES } from "../../support/lake.ts";
import { openTended, SHADOW } from "../../support/tended.ts";

test("the next pass notices an UPDATE of a sealed row, though the audit is not due to reach its seal", async () => {
  const world = await openTended({ lake: ENGINES, settings: { prune: false } });
  const hours =
    "generate_series(0, 29) AS n, LATERAL (SELECT timestamptz '2023-01-01Z' + n * interval '1 hour') AS hour (at)";
  await world.run(`
    INSERT INTO lakets._chunk_metadata (chronotable_id, chunk_name, range_start, range_end, status)
    SELECT 1, 'public.metrics_' || n, at, at + interval '1 hour', 'dropped' FROM ${hours};
    INSERT INTO ${SHADOW} SELECT at, 'old', 1000 + n FROM ${hours}`);
  expect(await world.pass()).toMatchObject({ sealed: 30, audited: 10 });
  await world.inLake(sql`UPDATE ${world.archive} SET device = 'other' WHERE value = 1029`);
  expect((await world.tryPass()).problems).toMatchObject([
    { code: "SEAL_BROKEN", message: expect.stringContaining("2023-01-02T05:00") },
  ]);
});
