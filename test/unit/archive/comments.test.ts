import { expect, test } from "vitest";
import { ColdtierError } from "../../../src/errors.ts";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { databricks } from "../../../src/sql/dialect.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";
import { commentsOn } from "../../support/comments.ts";
import { intercepted } from "../../support/faults.ts";
import { projectOn } from "../../support/lake.ts";
import { text } from "../../support/time-travel.ts";

test("on Databricks a view is altered and commented, and never replaced", async () => {
  const { lake, lakehouse } = await openArchive({ events: inserts(reading(1)) });
  await lakehouse.query(text("COMMENT ON COLUMN lake.cold.metrics_all.cpu IS 'Mine.'"));
  const sent: string[] = [];
  const query: typeof lakehouse.query = (statement) =>
    sent.push(statement.render(databricks)) && lakehouse.query(statement);
  await deployViews(
    projectOn({ ...lake, lakehouse: { ...lakehouse, query } }, { tables: { metrics: { maxRemoved: 3 } } }),
  );
  // Replacing it would drop its grants, and altering it drops its columns' comments.
  const altered = sent.findIndex((each) => /^ALTER VIEW \S+metrics_all` AS/.test(each));
  expect([altered >= 0, sent.filter((each) => /^(CREATE|DROP)/.test(each))]).toEqual([true, []]);
  expect(sent.slice(altered)).toContainEqual(expect.stringMatching(/^COMMENT ON COLUMN \S+cpu` IS 'Mine.'/));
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
