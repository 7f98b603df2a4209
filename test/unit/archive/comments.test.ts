import { expect, test } from "vitest";
import { ColdtierError } from "../../../src/errors.ts";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { databricks } from "../../../src/sql/dialect.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";
import { commentsOn } from "../../support/comments.ts";
import { intercepted, Killed } from "../../support/faults.ts";
import { projectOn } from "../../support/lake.ts";
import { openTended } from "../../support/tended.ts";
import { text } from "../../support/time-travel.ts";

const MINE = "COMMENT ON COLUMN lake.cold.metrics_all.cpu IS 'Mine.'";

test("a user's comment follows a rename, wherever the view's update is killed", async () => {
  for (let [allowed, died] = [0, true]; died; allowed++) {
    const settings = { renamed: { cpu: "load" } };
    const { lake, lakehouse, history, deploy } = await openArchive({ events: inserts(reading(1)), settings });
    await lakehouse.query(text(MINE));
    await history.overwrite(inserts(reading(1)), { time: "TIMESTAMP", device: "STRING", load: "DOUBLE" });
    let sent = 0;
    died = false;
    const dying = intercepted(lake, async ({ text, run }) => {
      died ||= /^(BEGIN|COMMENT).*"metrics_all"/s.test(text) && sent++ === allowed;
      return died ? Promise.reject(new Killed()) : run();
    });
    await deployViews(projectOn(dying, { tables: { metrics: settings } })).catch(() => {});
    expect((await deploy()).problem).toBeUndefined();
    expect((await commentsOn(lake, "all")).load, `killed at ${allowed}`).toBe("Mine.");
  }
});

test("on Databricks a view is altered and commented, and never replaced", async () => {
  const { lake, lakehouse } = await openArchive({ events: inserts(reading(1)) });
  await lakehouse.query(text(MINE));
  const sent: string[] = [];
  const query: typeof lakehouse.query = (statement) =>
    sent.push(statement.render(databricks)) && lakehouse.query(statement);
  await deployViews(
    projectOn({ ...lake, lakehouse: { ...lakehouse, query } }, { tables: { metrics: { maxRemoved: 3 } } }),
  );
  expect(sent.filter((each) => /^(ALTER|CREATE|COMMENT)/.test(each)).map((each) => each.split("\n")[0])).toEqual([
    "ALTER VIEW `lake`.`cold`.`metrics_all` SET TBLPROPERTIES (",
    "ALTER VIEW `lake`.`cold`.`metrics_all` AS",
    "ALTER VIEW `lake`.`cold`.`metrics_all` SET TBLPROPERTIES (",
    "COMMENT ON COLUMN `lake`.`cold`.`metrics_all`.`cpu` IS 'Mine.'",
    "ALTER VIEW `lake`.`cold`.`metrics_all` SET TBLPROPERTIES (",
  ]);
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

test("a refused comment holds up no refresh, and is tried again", async () => {
  const { lake, history, deploy } = await openArchive({ events: inserts([...reading(1)]) });
  await history.overwrite(inserts(reading(2).slice(0, 2)), { time: "TIMESTAMP", device: "STRING" });
  const denied = new ColdtierError({ code: "LAKEHOUSE_DENIED", message: "No." });
  const project = projectOn(
    intercepted(lake, ({ text, run }) => (/^COMMENT ON COLUMN/.test(text) ? Promise.reject(denied) : run())),
  );
  expect((await deployViews(project)).tables[0]).toMatchObject({ outcome: "migrated", rowsAdded: 1 });
  expect(project.warnings().join()).toContain("The comments on lake.cold.metrics_archive are not up to date.");
  await deploy();
  expect((await commentsOn(lake, "archive")).cpu).toMatch(/^Retired/);
});
