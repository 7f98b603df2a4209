// The two jobs side by side, in a mock workspace whose warehouse is DuckDB. test/release/jobs has the launcher itself.

import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { revisionOf } from "../../../src/archive/definition.ts";
import { maintainOutput, pageOf } from "../../../src/cli/maintain.ts";
import { loadConfig } from "../../../src/config/load.ts";
import { ColdtierError } from "../../../src/errors.ts";
import { deployJobs, disableSync, enableSync, maintain, resnapshot } from "../../../src/index.ts";
import { settingsIn } from "../../../src/python-settings.ts";
import { literal, sql } from "../../../src/sql/fragment.ts";
import { folderWith } from "../../support/folder.ts";
import { runSqlFile, scriptsOf } from "../../support/job.ts";
import { jobWithKey, openMock, withBundle } from "../../support/jobs.ts";
import { unmirrored } from "../../support/synced.ts";
import { days, openTended } from "../../support/tended.ts";
import { ENDPOINT, WAREHOUSE_ID } from "../../support/workspace/mock.ts";

const HOUR = 3_600_000;

async function openUnattended({ by = "deploy-jobs", schedule = "{ every: 1h }", maxLag = "2h" } = {}) {
  const [world, mock] = [await openTended(), await openMock()];
  const { project, lakehouse, feed } = world;
  await world.pass();
  writeFileSync(
    project.config.path,
    `lakehouse: { warehouse_id: ${WAREHOUSE_ID}, history_schema: lake.cdf, output_schema: lake.cold }
lakebase: { endpoint: ${ENDPOINT} }
schedule: ${schedule}
maintain: { max_lag: ${maxLag} }
jobs: { notify: oncall@example.com }
defaults: { gate: true, prune: true, max_removed: 10 }
targets: { prod: }`,
  );
  const lock = readFileSync(join(dirname(project.config.path), "coldtier.lock.json"), "utf8");
  // The archive has to know the database by this address.
  Object.assign(project, {
    config: { ...loadConfig(project.config.path), lakebase: project.config.lakebase },
    workspace: async () => mock.open(),
  });
  const deploy = async () => (by === "bundle" ? withBundle(mock, project) : deployJobs(project));
  await deploy();

  /** The uploaded file is for Databricks, so this runs DuckDB's form of the definition that it was written for. */
  async function refreshTask({ file: { path }, parameters }) {
    const file = String(mock.files.get(path));
    const logged = await world.inLake(sql`SELECT definition FROM ${world.ledger} WHERE fact = 'state'`);
    const definition = logged
      .map((row) => JSON.parse(row.definition))
      .find((each) => file.includes(`'${revisionOf(each)}'`));
    const { survey, apply } = await scriptsOf(project, definition, project.config.defaults);
    return runSqlFile(lakehouse, parameters ? apply : survey, parameters);
  }
  async function maintenanceTask() {
    const inJob = { ...project, config: { ...project.config, path: join(folderWith(), "coldtier.yml") } };
    const page = pageOf(maintainOutput(await maintain(inJob), () => {}).problems);
    if (page) throw new Error(page);
  }
  mock.runTask = async ({ task_key, sql_task }) => {
    if (task_key === "maintain") await maintenanceTask();
    return task_key.startsWith("metrics") ? refreshTask(sql_task) : undefined;
  };

  async function run(key: string) {
    const started = mock.startRun(String(jobWithKey(mock, key)?.job_id));
    await started.ended;
    await Promise.all(mock.runs.map(({ ended }) => ended));
    return started.result;
  }
  return {
    ...world,
    mock,
    deploy,
    run,
    lock,
    /** Both jobs have their turn, once the feed has delivered. */
    turn: () => feed.flush().then(async () => [await run("refresh"), await run("maintain")]),
    write: (value: number) =>
      world.run(`INSERT INTO metrics (time, device, value) VALUES ('2024-03-04Z', 'new', ${value})`),
    sql: world.run,

    /** Whatever the last pass was waiting for, it has been waiting for so long. */
    async waited(hours: number) {
      const since = literal(`"${new Date(Date.now() - hours * HOUR).toISOString()}"`);
      await world.inLake(
        sql`UPDATE ${world.log} SET detail = regexp_replace(detail, '"20[^"]*Z"', ${since}, 'g') WHERE outcome = 'maintained'`,
      );
    },
  };
}

describe.for(["deploy-jobs", "bundle"])("deployed by %s", (by) => {
  test("an added column and a new history are followed within a turn, and a stale lock file does no harm", async () => {
    const world = await openUnattended({ by });
    const { mock, project } = world;
    expect(await world.turn()).toEqual(["SUCCESS", "SUCCESS"]);
    await world.alter("ADD site text");
    expect(await world.turn()).toEqual(["FAILED", "SUCCESS"]);
    await world.write(100);
    await world.feed.flush();
    expect([await world.run("refresh"), await world.values()]).toEqual(["SUCCESS", [...days(0, 4), 100]]);

    await disableSync(project, { table: "metrics" });
    await enableSync(project, { table: "metrics" });
    expect(await world.turn()).toEqual(["SUCCESS", "SUCCESS"]);
    const mover = () => settingsIn(String([...mock.files].find(([path]) => path.endsWith("reheat.py"))?.[1]));
    expect(mover().backlogs.metrics).toContain("lb__shadow_metrics_history_1");

    expect(readFileSync(join(dirname(project.config.path), "coldtier.lock.json"), "utf8")).toBe(world.lock);
    await world.deploy();
    await world.write(101);
    expect(await world.turn()).toEqual(["FAILED", "SUCCESS"]);
    await world.write(102);
    await world.feed.flush();
    expect([await world.run("refresh"), await world.values()]).toEqual(["SUCCESS", [...days(0, 4), 100, 101, 102]]);
    expect(mock.pages).toEqual([]);
  });

  test("a table trigger moves to the new history", async () => {
    const world = await openUnattended({ by, schedule: "{ on_update: true }" });
    await disableSync(world.project, { table: "metrics" });
    await enableSync(world.project, { table: "metrics" });
    await world.feed.flush();
    expect(await world.run("maintain")).toBe("SUCCESS");
    const { job_id, settings } = jobWithKey(world.mock, "refresh");
    expect(settings.trigger.table_update).toMatchObject({
      table_names: ["lake.cdf.lb__shadow_metrics_history_1"],
      min_time_between_triggers_seconds: 3600,
    });
    expect(world.mock.runs.filter((run) => run.job_id === job_id)).toHaveLength(1);
  });
});

type Unattended = Awaited<ReturnType<typeof openUnattended>>;
const lastWriteWas = ({ admin }: Unattended, hours: number) =>
  admin.withConnection((each) =>
    each.script(`UPDATE wal2delta.tables SET last_write_time = now() - interval '${hours}h'`),
  );
const age = ({ mock }: Unattended, hours: number) => {
  for (const run of mock.runs) run.start_time -= hours * HOUR;
};

const PAGES: [code: string, what: string, cause: (world: Unattended) => Promise<unknown>][] = [
  [
    "REMOVALS",
    "a tripped guard",
    (world) => world.sql("DELETE FROM metrics WHERE value < 12").then(() => world.turn()),
  ],
  [
    "SEAL_BROKEN",
    "a broken seal",
    async (world) => {
      await world.seal();
      await world.feed.flush();
      await world.inLake(sql`UPDATE ${world.archive} SET value = -1 WHERE value = 0.1`);
    },
  ],
  [
    "GATE_SHUT",
    "a gate that stays shut",
    async (world) => {
      await world.sql(unmirrored("UPDATE metrics SET value = -1 WHERE value = 0.1"));
      await world.makeDue(2);
    },
  ],
];

const pageFor = (code: string) =>
  new RegExp(`^A person is needed: .*metrics \\(${code}\\).*\\n.*coldtier .* --target prod`, "s");

test.for(PAGES)("%s: it pages for %s, with a command to run", async ([code, , cause]) => {
  const world = await openUnattended();
  await world.turn();
  await cause(world);
  await world.run("maintain");
  expect(world.mock.pages.at(-1)).toMatch(pageFor(code));
});

test("JOB_STOPPED: it pages for a refresh job that no longer starts, was paused by hand, or was deleted", async () => {
  const world = await openUnattended();
  const { job_id, settings } = jobWithKey(world.mock, "refresh");
  async function expectPage() {
    await world.run("maintain");
    expect(world.mock.pages.splice(0).at(-1)).toMatch(pageFor("JOB_STOPPED"));
  }
  await world.turn();
  age(world, 3);
  await expectPage();

  expect(await world.turn()).toEqual(["SUCCESS", "SUCCESS"]);
  settings.schedule.pause_status = "PAUSED";
  await expectPage();

  settings.schedule.pause_status = "UNPAUSED";
  world.mock.jobs.delete(String(job_id));
  await expectPage();
});

test("a stalled feed pages once it is past max_lag", async () => {
  const world = await openUnattended({ maxLag: "5h" });
  await world.write(100);
  await lastWriteWas(world, 4);
  expect(await world.run("maintain")).toBe("SUCCESS");
  await lastWriteWas(world, 6);
  await world.run("maintain");
  expect(world.mock.pages).toEqual([expect.stringContaining("metrics (FEED_STUCK)")]);
});

const NEW_COLUMN = "ALTER TABLE metrics ADD site text; ALTER TABLE lakets_cdf._shadow_metrics ADD site text";
const asAdmin = ({ admin }: Unattended, statement: string) => admin.withConnection((each) => each.script(statement));

test.for<(typeof PAGES)[number]>([
  ["SNAPSHOT_PENDING", "a snapshot that does not begin", (world) => world.sql(NEW_COLUMN)],
  [
    "SNAPSHOT_PENDING",
    "one that does not end",
    (world) => asAdmin(world, "UPDATE wal2delta.tables SET status = 'SNAPSHOTTING'"),
  ],
  [
    "SNAPSHOT_PENDING",
    "one that sync resnapshot gave up on",
    (world) => expect(resnapshot(world.project, { table: "metrics", wait: "0s" })).rejects.toThrow("yet to write"),
  ],
  [
    "FEED_STUCK",
    "a stall of a feed that gives no time",
    async (world) => {
      await asAdmin(world, "ALTER TABLE wal2delta.tables DROP last_write_time");
      await world.inLake(sql`UPDATE ${world.history} SET _timestamp = _timestamp - INTERVAL 10 MINUTE`);
      await world.write(100);
    },
  ],
])("%s: it pages for %s, once passes have seen it for max_lag", async ([code, , cause]) => {
  const world = await openUnattended({ maxLag: "5h" });
  await cause(world);
  expect(await world.run("maintain")).toBe("SUCCESS");
  const since = JSON.stringify({ [code]: new Date(Date.now() - 6 * HOUR).toISOString() });
  await world.inLake(sql`UPDATE ${world.log} SET detail = ${literal(since)} WHERE outcome = 'maintained'`);
  await world.run("maintain");
  expect(world.mock.pages).toEqual([
    expect.stringMatching(new RegExp(`metrics \\(${code}\\).*coldtier .* --target prod`, "s")),
  ]);
});

test("lag that a pass cannot make up pages once it is past max_lag", async () => {
  const world = await openUnattended({ maxLag: "5h" });
  await world.write(100);
  await world.feed.flush();
  const { lakehouse } = world;
  const conflict = new ColdtierError({ code: "REFRESH_CONTENDED", message: "Other writers got in the way." });
  const query = (statement, options) =>
    /^MERGE INTO \S+metrics_archive/.test(statement.render(lakehouse.dialect))
      ? Promise.reject(conflict)
      : lakehouse.query(statement, options);
  world.project.lakehouse = async () => ({ ...lakehouse, query });
  for (const result of ["SUCCESS", "FAILED"]) {
    await world.inLake(sql`UPDATE ${world.history} SET _timestamp = _timestamp - INTERVAL 3 HOUR WHERE device = 'new'`);
    expect(await world.run("maintain")).toBe(result);
  }
  expect(world.mock.pages).toEqual([expect.stringMatching(/metrics \(LAGGING\).*6h behind/s)]);
});

test("a refresh job's failure pages only if a run fails again after a pass has seen it", async () => {
  const world = await openUnattended({ schedule: "{ every: 1d }" });
  await world.alter("ADD site text");
  expect(await world.turn()).toEqual(["FAILED", "SUCCESS"]);
  age(world, 6);
  await world.waited(5);
  expect(await world.run("maintain")).toBe("SUCCESS");

  const { runTask } = world.mock;
  world.mock.runTask = (task, job) =>
    task.task_key === "metrics" ? Promise.reject(new Error("no warehouse")) : runTask(task, job);
  await world.turn();
  expect(world.mock.pages).toEqual([expect.stringContaining("metrics (JOB_FAILING)")]);
});

test("a table that is newer than the jobs is archived, and pages nobody", async () => {
  const world = await openUnattended();
  await world.createTable({ name: "orders" });
  await world.sql("INSERT INTO orders VALUES ('2024-03-01Z', 'a', 1)");
  expect(await world.turn()).toEqual(["SUCCESS", "SUCCESS"]);
  expect(await world.inLake(sql`SELECT device FROM lake.cold.orders_archive`)).toEqual([{ device: "a" }]);
});
