import { expect, test } from "vitest";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { perEngine, qualified, sql } from "../../../src/sql/fragment.ts";
import { commentsOn } from "../../support/comments.ts";
import { ENGINES } from "../../support/lake.ts";
import { openTended } from "../../support/tended.ts";

const AWKWARD = "It's per cent; ${x} {{y}} \\ hourly token\n\nSecond paragraph.";

test("the catalog describes each object, carries Postgres' comments, and keeps those of users", async () => {
  const world = await openTended({ lake: ENGINES, settings: { latestBy: ["device"] } });
  const { lake, project } = world;
  const deploy = async () => (await world.feed.flush().then(() => deployViews(project))).tables[0];
  await world.run(`COMMENT ON TABLE metrics IS 'Readings.'; COMMENT ON COLUMN metrics.value IS $c$${AWKWARD}$c$`);
  await deploy();
  const uses = { all: /one to query/, current: /query metrics_all/, latest: /each device/, archive: /only copy/ };
  for (const [suffix, use] of Object.entries(uses)) {
    const { "": own, value, device } = await commentsOn(lake, suffix);
    expect([own.startsWith("Readings.\n\n"), own, value, device]).toEqual([
      true,
      expect.stringMatching(use),
      AWKWARD,
      "",
    ]);
  }
  expect((await commentsOn(lake, "archive"))._coldtier_run).toMatch(/^Bookkeeping.*coldtier/);
  expect((await commentsOn(lake, "refresh_log"))[""]).toMatch(/^Bookkeeping.*coldtier/);

  const all = qualified({ ...lake.config.outputSchema, name: "metrics_all" });
  for (const [databricks, duckdb] of [
    [
      sql`ALTER TABLE ${world.archive} ALTER COLUMN device COMMENT 'Mine.'`,
      sql`COMMENT ON COLUMN ${world.archive}.device IS 'Mine.'`,
    ],
    // Spark can change only a view's own comment, and DuckDB only its columns'.
    [sql`ALTER VIEW ${all} SET TBLPROPERTIES ('comment' = 'Mine.')`, sql`COMMENT ON COLUMN ${all}.device IS 'Mine.'`],
  ])
    await world.inLake(ENGINES === "workspace" ? duckdb : perEngine({ databricks, duckdb }));
  await world.run(`
    COMMENT ON TABLE metrics IS 'Loads.'; COMMENT ON COLUMN metrics.device IS 'Theirs.';
    COMMENT ON COLUMN metrics.time IS 'When.'; COMMENT ON COLUMN metrics.value IS NULL`);
  await world.alter("ADD COLUMN note text");
  expect(await deploy()).toMatchObject({ outcome: "migrated" });
  expect(await commentsOn(lake, "archive")).toMatchObject({
    "": expect.stringMatching(/^Loads\./),
    time: "When.",
    device: "Mine.",
    value: "",
  });
  expect(await commentsOn(lake, "all")).toMatchObject({
    [ENGINES === "real" ? "" : "device"]: "Mine.",
    time: "When.",
    value: "",
  });
  expect(await deploy()).toMatchObject({ outcome: "unchanged" });
  expect(project.warnings().join()).not.toMatch(/comment/);
});
