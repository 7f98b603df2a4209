import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { readLock } from "../../../src/archive/lock.ts";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { refresh } from "../../../src/refresh/refresh.ts";
import { literal, qualified, sql } from "../../../src/sql/fragment.ts";
import { takeAdvice } from "../../support/advice.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";
import { intercepted, writes } from "../../support/faults.ts";
import { createHistory, METRICS } from "../../support/history.ts";
import { type Lake, openLake, projectOn } from "../../support/lake.ts";
import { problemLike } from "../../support/problem.ts";

const events = () => inserts(reading(1), reading(2));
const lockPath = ({ config }) => join(dirname(config.path), "coldtier.lock.json");
const readOnly = (lake: Lake) =>
  intercepted(lake, ({ text, run }) => (writes(text) ? Promise.reject(new Error(`wrote: ${text}`)) : run()));

test("finds shadows and RollUps of every generation, and plain tables that are listed", async () => {
  const { lake } = await openArchive({ events: events(), deploy: false });
  await createHistory(lake, { name: "LB__Shadow_Rollup_Hourly_History", system: "beta", events: events() });
  await createHistory(lake, { name: "lb_listed_history", system: "pg", events: events() });
  for (const name of ["lb_unlisted_history", "lb__shadow_scratch_history", "unrelated"])
    await createHistory(lake, { name });

  const project = projectOn(lake, { tables: { listed: {}, metrcs: {} }, config: { exclude: ["scratch"] } });
  const { tables } = await deployViews(project);
  expect(tables.map(({ table, outcome, rowsAdded }) => [table, outcome, rowsAdded])).toEqual([
    ["listed", "created", 2],
    ["metrics", "created", 2],
    ["rollup_hourly", "created", 2],
  ]);
  expect(project.warnings()).toEqual([expect.stringContaining("no history of metrcs. Did you mean metrics?")]);
  await expect(deployViews(project, { tables: ["metric"] })).rejects.toMatchObject({
    code: "UNKNOWN_TABLE",
    kind: "usage",
  });
  await expect(deployViews(project, { tables: ["scratch"] })).rejects.toThrow("scratch is excluded");
});

test("refresh asks for a first deployment, which makes the source's columns, and a second one writes nothing", async () => {
  const archive = await openArchive({ events: events(), settings: { latestBy: ["device"] }, deploy: false });
  const { lake, lakehouse, output, project, settings } = archive;
  expect((await archive.refresh()).problem).toMatchObject({
    code: "NOT_DEPLOYED",
    hint: expect.stringContaining("deploy-views"),
  });

  expect((await archive.deploy()).outcome).toBe("created");
  expect(await lakehouse.columns(output("current"))).toEqual(
    Object.entries(METRICS).map(([name, type]) => ({ name, type })),
  );
  const extra = (await lakehouse.columns(output("archive"))).filter(({ name }) => !(name in METRICS));
  expect(extra.filter(({ name }) => !name.startsWith("_coldtier_"))).toEqual([]);

  const lock = readFileSync(lockPath(project), "utf8");
  const again = await deployViews(
    projectOn(readOnly(lake), { tables: { metrics: settings }, config: { path: project.config.path } }),
  );
  expect(again.tables).toMatchObject([{ outcome: "unchanged", steps: [] }]);
  expect(readFileSync(lockPath(project), "utf8")).toBe(lock);
});

test.for(["current", "archive", "refresh_log", "latest"])(
  "never replaces someone else's metrics_%s",
  async (suffix) => {
    const { lake, lakehouse, output, deploy } = await openArchive({
      events: events(),
      settings: { latestBy: ["device"] },
      deploy: false,
    });
    await lakehouse.query(sql`CREATE SCHEMA ${qualified(lake.config.outputSchema)}`);
    await lakehouse.query(sql`CREATE VIEW ${qualified(output(suffix))} AS SELECT 'mine' AS owner`);
    const problem = { code: "FOREIGN_OBJECT", hint: expect.not.stringMatching(/drop/i) };
    expect(await deploy()).toMatchObject({ outcome: "failed", problem });
    expect(await lakehouse.list(lake.config.outputSchema)).toEqual([`metrics_${suffix}`]);
    expect(await lakehouse.query(sql`SELECT * FROM ${qualified(output(suffix))}`)).toEqual([{ owner: "mine" }]);
  },
);

test("a dry run writes nothing, and --lock-only writes the lock that a deployment would", async () => {
  const { lake, project, history, deploy } = await openArchive({ events: events(), deploy: false });
  for (const change of [
    async () => {},
    () => history.overwrite(inserts([...reading(1), "7"]), { ...METRICS, cores: "INT" }),
  ]) {
    await change();
    const reader = projectOn(readOnly(lake));
    const planned = await deployViews(reader, { dryRun: true });
    expect(existsSync(lockPath(reader))).toBe(false);
    await deployViews(reader, { lockOnly: true });
    const { outcome, steps } = await deploy();
    expect(planned.tables).toMatchObject([{ outcome, steps }]);
    expect(readFileSync(lockPath(reader), "utf8")).toBe(readFileSync(lockPath(project), "utf8"));
  }
  expect(readLock(project.config)).toMatchObject([{ generation: 2 }]);
});

test("one table's failure does not stop the others", async () => {
  const { lake, project, history } = await openArchive({ events: events() });
  const other = await createHistory(lake, { name: "lb__shadow_other_history" });
  await createHistory(lake, { name: "lb__shadow_odd_history", columns: { time: "TIMESTAMP", _coldtier_run: "INT" } });
  expect((await deployViews(project)).tables.map(({ outcome }) => outcome)).toEqual(["unchanged", "failed", "created"]);

  await history.append([["truncate", 9, 9, [null, null, null]]]);
  await other.append(events());
  expect((await refresh(project)).tables).toMatchObject([
    {
      outcome: "stopped",
      problem: { code: "UNREADABLE_EVENT", message: expect.stringContaining("change type truncate") },
    },
    { outcome: "skipped" },
    { outcome: "done", rowsAdded: 2 },
  ]);
});

test("a table that the feed cannot have written is refused, and nothing is created for it", async () => {
  const { lake, lakehouse, project, history } = await openArchive({ events: events(), deploy: false });
  await lakehouse.query(
    sql`CREATE TABLE lake.cdf.lb__shadow_copy_history AS SELECT time, cpu FROM ${qualified(history.table)}`,
  );
  await lakehouse.query(sql`ALTER TABLE ${qualified(history.table)} ADD COLUMN tags INT[]`);
  expect((await deployViews(project)).tables.map(({ problem }) => problem)).toEqual([
    problemLike("NOT_A_HISTORY", "lb__shadow_copy_history lacks the change feed's columns", "`history:`"),
    problemLike("UNSUPPORTED_TYPE", "a column tags of type INTEGER[]", "Change the column's type in Postgres"),
  ]);
  expect((await lakehouse.list(lake.config.outputSchema)) ?? []).toEqual([]);
});

test("a newer format is refused in the ledger, the archive and the lock file", async () => {
  const { lakehouse, output, project, deploy, refresh } = await openArchive({ events: events() });
  const newer = literal(JSON.stringify({ "coldtier.format": "99", "coldtier.table": "metrics" }));
  await lakehouse.query(sql`COMMENT ON TABLE ${qualified(output("archive"))} IS ${newer}`);
  expect((await deploy()).problem?.code).toBe("NEWER_FORMAT");
  await lakehouse.query(sql`UPDATE ${qualified(output("ledger"))} SET format = 99`);
  expect((await refresh()).problem?.code).toBe("NEWER_FORMAT");
  writeFileSync(lockPath(project), '{"format": 99}');
  await expect(deploy()).rejects.toMatchObject({ code: "NEWER_FORMAT" });
});

test("a dropped archive is refilled only while its history holds everything", async () => {
  const { project, lakehouse, output, history, deploy, expectRows } = await openArchive({ events: events() });
  const drop = () => lakehouse.query(sql`DROP TABLE ${qualified(output("archive"))}`);
  await drop();
  await deploy();
  await expectRows([reading(1), reading(2)]);

  await history.overwrite(inserts(reading(2)));
  await deploy();
  await drop();
  const { problem } = await deploy();
  expect(problem).toMatchObject({ code: "ARCHIVE_MISSING", hint: expect.stringContaining("UNDROP") });
  await lakehouse.query(sql`ALTER TABLE ${qualified(output("ledger"))} RENAME TO old_ledger`);
  await takeAdvice(project, problem?.hint, "metrics");
  await expectRows([reading(2)]);
});

test("--full mends an archive that was edited by hand, and keeps inherited rows", async () => {
  const { lakehouse, output, history, deploy, refresh, expectRows } = await openArchive({ events: events() });
  await history.overwrite(inserts(reading(2), reading(3), reading(4)));
  await deploy();
  const archive = qualified(output("archive"));
  await lakehouse.query(sql`UPDATE ${archive} SET cpu = 99 WHERE day(time) = 2`);
  await lakehouse.query(sql`DELETE FROM ${archive} WHERE day(time) = 3`);
  await lakehouse.query(sql`INSERT INTO ${archive} SELECT * FROM ${archive} WHERE day(time) = 4`);
  await refresh({ full: true });
  await expectRows([1, 2, 3, 4].map((day) => reading(day)));
});

test("refuses more than 1,000 tables, or 1,600 columns", async () => {
  const columns = Object.fromEntries(Array.from({ length: 1601 }, (_, index) => [`c${index}`, "INT"] as const));
  const { lake, deploy } = await openArchive({ columns, deploy: false });
  expect((await deploy()).problem).toEqual(
    problemLike("NOT_A_HISTORY", "has 1601 data columns, and coldtier takes 1 to 1600", "`exclude`"),
  );

  const list = async () => Array.from({ length: 1001 }, (_, index) => `lb__shadow_t${index}_history`);
  const crowded = projectOn({ ...lake, lakehouse: { ...lake.lakehouse, list } });
  await expect(deployViews(crowded)).rejects.toMatchObject({ code: "TOO_MANY_TABLES", kind: "usage" });
});

test("with no history at all, it names the feed as the likely cause", async () => {
  const lake = await openLake();
  onTestFinished(lake.close);
  const project = projectOn(lake);
  const cause = /Most likely the feed has not been started\. Start the feed: .* lakets_cdf to lake\.cdf\./;
  await deployViews(project);
  expect(project.warnings()).toEqual([expect.stringMatching(cause)]);
  await expect(deployViews(project, { tables: ["metrics"] })).rejects.toMatchObject({
    hint: expect.stringMatching(cause),
  });

  project.config.lakehouse = { ...lake.config, historySchema: { catalog: "lake", schema: "none" } };
  await expect(deployViews(project)).rejects.toThrow(
    problemLike("HISTORY_SCHEMA_NOT_FOUND", "no schema lake.none", /lakehouse\.history_schema.*Start the feed/),
  );
});
