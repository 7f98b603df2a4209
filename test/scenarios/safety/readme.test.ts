import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { displayName } from "../../../src/sql/fragment.ts";
import { jobWithKey } from "../../support/jobs.ts";
import { coldtier, LOOP, openWorkspace } from "../../support/readme.ts";
import { ENDPOINT, USER, WAREHOUSE_ID } from "../../support/workspace/mock.ts";
import { openWorld } from "../../support/world.ts";

test("with `lakehouse` and `lakebase` alone the README's loop loses no row, though retention is forced after each step", async () => {
  const world = await openWorld();
  const { historySchema, outputSchema } = world.lake.config;
  await world.createTable({ from: "2026-03-01", to: "2026-03-06", sync: false });
  await world.run(`
    INSERT INTO metrics SELECT timestamptz '2026-03-01Z' + hour * interval '1 hour', 'd' || device, 10 * hour + device
    FROM generate_series(0, 143) AS hour, generate_series(1, 2) AS device;
    SELECT lakets.add_retention_policy('metrics', '30 days')`);
  const written = await world.rows("metrics");
  const mock = await openWorkspace(world);
  const schemas = `history_schema: ${displayName(historySchema)}, output_schema: ${displayName(outputSchema)}`;
  writeFileSync(
    "coldtier.yml",
    `lakehouse: { warehouse_id: ${WAREHOUSE_ID}, ${schemas} }\nlakebase: { endpoint: ${ENDPOINT} }\n`,
  );

  const left = [];
  for (const line of LOOP.slice(1)) {
    if (line.startsWith("deploy-views")) await world.feed.flush();
    await coldtier(line);
    await world.run("SELECT lakets.execute_retention('metrics', 'public', true)");
    left.push(await world.count("metrics"));
  }
  // Only the pass lets the chunks go, and the re-heat brings them back.
  expect(left).toEqual([288, 288, 288, 0, 0, 288]);
  expect([written.length, await world.rows("metrics")]).toEqual([288, written]);
  expect(jobWithKey(mock, "maintain")?.settings.email_notifications).toEqual({ on_failure: [USER] });
});
