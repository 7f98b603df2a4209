import { expect, test } from "vitest";
import { readLock } from "../../../src/archive/lock.ts";
import { deployViews } from "../../../src/index.ts";
import { commentsOn } from "../../support/comments.ts";
import { projectOn } from "../../support/lake.ts";
import { openArchived } from "../../support/synced.ts";
import { openTended } from "../../support/tended.ts";
import { text } from "../../support/time-travel.ts";
import { READINGS } from "../../support/world.ts";

// What a deployment learns from Postgres' catalog.

test("of several time columns it takes the one in LakeTS' registry", async () => {
  const { project } = await openArchived({
    table: { columns: "seen date, time timestamptz NOT NULL, device text, value float8" },
    fill: READINGS.replace("INSERT INTO metrics", "INSERT INTO metrics (time, device, value)"),
  });
  expect(readLock(project.config)).toMatchObject([{ time: "time" }]);
});

test("Postgres' comments stay while it cannot be asked, and on a column that it has dropped", async () => {
  const world = await openTended();
  const { lake, project } = world;
  await world.run("COMMENT ON TABLE metrics IS 'Readings.'; COMMENT ON COLUMN metrics.value IS 'Per cent.'");
  await deployViews(project);
  await deployViews(projectOn(lake, { tables: { metrics: { maxRemoved: 3 } } }));
  expect(await commentsOn(lake, "all")).toMatchObject({ "": expect.stringMatching(/^Readings\./), value: "Per cent." });

  await world.alter("DROP COLUMN value");
  await world.feed.flush();
  await deployViews(project);
  expect((await commentsOn(lake, "archive")).value).toMatch(/^Per cent\.\n\nRetired: the values of value/);
});

test("a plain table's comments are carried too, and a dry run shows the step", async () => {
  const world = await openTended();
  await world.run(`
    CREATE TABLE sites (id int); COMMENT ON COLUMN sites.id IS 'The site.'`);
  await world.lakehouse.query(
    text(`CREATE TABLE lake.cdf.lb_sites_history AS
      SELECT 'insert' AS _pg_change_type, 1::BIGINT AS _pg_lsn, 1 AS _pg_xid, now()::TIMESTAMP AS _timestamp, 1 AS id`),
  );
  world.project.config.tables.set("sites", {});
  const deploy = async (dryRun = false) => (await deployViews(world.project, { tables: ["sites"], dryRun })).tables[0];
  const comments = () =>
    world.lakehouse.query(text("SELECT comment FROM duckdb_columns() WHERE table_name = 'sites_all'"));
  await deploy();
  await world.run("COMMENT ON COLUMN sites.id IS 'A site.'");
  expect((await deploy(true)).steps).toContain("update the comments on lake.cold.sites_all");
  expect(await comments()).toEqual([{ comment: "The site." }]);
  await deploy();
  expect(await comments()).toEqual([{ comment: "A site." }]);
});
