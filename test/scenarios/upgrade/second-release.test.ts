import { expect, test } from "vitest";
import { readLock } from "../../../src/archive/lock.ts";
import { readSeals } from "../../../src/archive/seals.ts";
import { readState } from "../../../src/archive/state.ts";
import {
  backfill,
  deployJobs,
  deployViews,
  disableSync,
  doctor,
  erase,
  maintain,
  refresh,
  restore,
  verify,
} from "../../../src/index.ts";
import { sqlFiles } from "../../../src/jobs/refresh-tasks.ts";
import { upgradeArchive } from "../../../src/migrate/upgrade.ts";
import { qualified, type Sql, sql } from "../../../src/sql/fragment.ts";
import { intercepted, Killed } from "../../support/faults.ts";
import { parseDump } from "../../support/frozen-files.ts";
import { type FrozenTended, openFrozenTended, TENDED_ROWS } from "../../support/frozen-tended.ts";
import { jobSteps, refreshByJob } from "../../support/job.ts";
import { inWorkspace, openMock } from "../../support/jobs.ts";
import { secondReleaseOpens } from "./stories.ts";

const { left, refreshed } = TENDED_ROWS;
const STOPS =
  /The archive is unchanged\. Run `coldtier deploy-views metrics`\. For a job, then run `coldtier deploy-jobs`/;

/** One run of the job that 0.2.0 generated, as a function for each statement. */
function oldJob({ lakehouse, files }: FrozenTended) {
  return jobSteps(lakehouse, {
    survey: files.read("duckdb/job/survey.sql"),
    apply: files.read("duckdb/job/apply.sql"),
  });
}

async function runAll(steps: (() => Promise<unknown>)[]) {
  for (const step of steps) await step();
}

test("what 0.2.0 stored opens whole", async () => {
  const world = await openFrozenTended({ lake: "embedded" });
  const answered = (name: string) => {
    const { columns, rows } = parseDump(world.files.read(`duckdb/${name}.jsonl`));
    return rows.map((row) =>
      Object.keys(columns)
        .slice(0, 3)
        .map((column) => row[column] ?? null),
    );
  };
  await world.expectRows("all", { metrics: answered("answers/metrics_all"), levels: answered("answers/levels_all") });
  await secondReleaseOpens(world);
});

test("a kill after any write of the upgrade changes no row, and after it 0.2.0's job stops and today's runs", async () => {
  const world = await openFrozenTended({ lake: "embedded" });
  const { project, lake, lakehouse, expectRows } = world;
  const archive = qualified({ ...lake.config.outputSchema, name: "metrics_archive" });
  const bookkeeping = (columns: Sql, rows: Sql) =>
    lakehouse.query(sql`SELECT ${columns} FROM ${archive} WHERE ${rows} ORDER BY time, _coldtier_row`);
  const sealed = (mark: Sql) =>
    bookkeeping(
      sql`_coldtier_run, _coldtier_row, _coldtier_generation, ${mark} AS mark`,
      sql`time < '2024-03-03 00:00:00Z' AND reading IS DISTINCT FROM 0.75`,
    );
  const sealedBefore = await sealed(sql`_coldtier_offered`);
  // This run of the old job is overtaken between its two tasks.
  const [survey, ...overtaken] = oldJob(world);
  await survey();

  // Each attempt is killed after the first write that no earlier one had made.
  const made = new Set<string>();
  for (let isDone = false; !isDone; ) {
    const dying = intercepted(lake, async ({ text, run }) => {
      const rows = await run();
      if (!/^(INSERT|MERGE|CREATE|ALTER|BEGIN|COMMENT)\b/.test(text) || made.has(text)) return rows;
      made.add(text);
      throw new Killed();
    });
    isDone = await upgradeArchive({ ...project, lakehouse: async () => dying.lakehouse }, "metrics").then(
      () => true,
      (error) => (error instanceof Killed ? false : Promise.reject(error)),
    );
    await expectRows("archive", { metrics: left.metrics });
    // It is never unreadable, and at worst the archive as it stands.
    await expectRows("all", { metrics: refreshed.metrics }).catch(() => expectRows("all", { metrics: left.metrics }));
  }
  expect(made.size).toBeGreaterThan(12);
  await expectRows("all", refreshed);
  expect(await sealed(sql`_coldtier_mark`)).toEqual(sealedBefore);
  expect(await bookkeeping(sql`reading`, sql`_coldtier_held`)).toEqual([{ reading: "4.5" }, { reading: "4.25" }]);
  const state = await readState(project, "metrics");
  expect(state).toMatchObject({ lowestCursor: "29", erasure: { cursor: "27", deletesOwed: 1 }, expireAfter: "100y" });
  expect((await readSeals(project, state)).map(({ from, rows }) => [from.slice(0, 10), rows]).sort()).toEqual([
    ["2020-01-01", 1],
    ["2024-03-01", 3],
    ["2024-03-02", 1],
  ]);

  await runAll(overtaken).catch(() => {});
  await expect(runAll(oldJob(world))).rejects.toThrow(STOPS);
  await expectRows("archive", left);
  expect(await refreshByJob(project)).toMatchObject({ outcome: "done", eventsRead: 3 });
  await expectRows("archive", { metrics: refreshed.metrics });
  await expect(runAll(oldJob(world))).rejects.toThrow(STOPS);

  // The erased row is alive in the history, whose delete has yet to arrive.
  expect((await refresh(project, { tables: ["metrics"], full: true })).tables).toMatchObject([{ outcome: "done" }]);
  await expectRows("archive", { metrics: refreshed.metrics });

  const untouched = intercepted(lake, () => expect.unreachable());
  await upgradeArchive({ ...project, lakehouse: async () => untouched.lakehouse }, "metrics");
});

test("what only reads names the upgrade, and leaves it undone", async () => {
  const { project, expectRows } = await openFrozenTended({ lake: "embedded" });
  const tables = ["metrics"];
  const due = { code: "UPGRADE_DUE", hint: expect.stringContaining("`coldtier deploy-views metrics`") };
  const steps = ["upgrade lake.cold.metrics_archive to format 6, at which the jobs of an earlier release stop"];
  const locked = readLock(project.config);
  expect((await deployViews(project, { tables, dryRun: true })).tables).toMatchObject([{ outcome: "updated", steps }]);
  expect((await deployViews(project, { tables, lockOnly: true })).tables).toMatchObject([{ steps }]);
  expect(readLock(project.config)).toEqual(locked);
  expect((await refresh(project, { tables, dryRun: true })).tables).toMatchObject([{ problem: due }]);
  expect((await verify(project, { tables })).tables).toMatchObject([{ problem: due }]);
  expect((await maintain(project, { tables, dryRun: true })).tables).toMatchObject([{ problems: [due] }]);
  await expect(erase(project, { tables, match: { device: ["d2"] }, dryRun: true })).rejects.toMatchObject(due);
  expect(JSON.stringify(await doctor(project, { tables }))).toContain("UPGRADE_DUE");
  await expect(readState(project, "metrics")).rejects.toMatchObject(due);

  const [deployed] = (await deployViews(project, { tables })).tables;
  expect([deployed.problem, deployed.steps[0]]).toEqual([undefined, steps[0]]);
  await expectRows("archive", { metrics: refreshed.metrics });
  expect((await deployViews(project, { tables })).tables).toMatchObject([{ outcome: "unchanged" }]);
});

const metrics = { table: "metrics" };

test.for([
  ["restore", (project) => restore(project, { ...metrics, from: "2024-03-02", to: "2024-03-03" })],
  ["verify --repair", (project) => verify(project, { tables: ["metrics"], repair: true })],
  ["sync backfill", (project) => backfill(project, metrics)],
  ["sync disable", (project) => disableSync(project, metrics)],
] as const)("%s may be the first command, and changes no archived row", async ([name, work]) => {
  const { project, feed, run, expectRows } = await openFrozenTended({ lake: "embedded" });
  if (name === "sync backfill") await run("DELETE FROM lakets_cdf._shadow_metrics WHERE reading = 6.5");
  await feed.flush();
  await work(project);
  expect((await readState(project, "metrics")).expireAfter).toBe("100y");
  await feed.flush();
  expect((await refresh(project, { tables: ["metrics"] })).tables).toMatchObject([{ outcome: "done" }]);
  await expectRows("archive", { metrics: refreshed.metrics });
});

test("a run that 0.2.0's job left unfinished is finished first, and its late statements change nothing", async () => {
  const world = await openFrozenTended({ lake: "embedded" });
  const steps = oldJob(world);
  await runAll(steps.slice(0, 4));
  await world.run("DELETE FROM metrics WHERE reading = 7.75");
  await world.feed.flush();
  expect((await refresh(world.project, { tables: ["metrics"] })).tables).toMatchObject([{ outcome: "done" }]);
  expect(world.project.warnings()).toContainEqual(expect.stringMatching(/now has format 6.*`coldtier deploy-jobs`/));

  for (const step of steps.slice(4)) await step().catch(() => {});
  await expect(runAll(oldJob(world))).rejects.toThrow(STOPS);
  await world.expectRows("archive", { metrics: refreshed.metrics.slice(0, -1) });
});

test("an erasure needs no other command first, and an archive that has lost its log keeps its rows and seals", async () => {
  const world = await openFrozenTended({ lake: "embedded" });
  const { project, lake, lakehouse } = world;
  await world.feed.flush();
  await lakehouse.query(sql`DROP TABLE ${qualified({ ...lake.config.outputSchema, name: "metrics_refresh_log" })}`);
  // The last insert that the archive has comes before the prune that was kept, so the guard asks about that again.
  const deploy = async (removals?: "keep") => (await deployViews(project, { tables: ["metrics"], removals })).tables[0];
  expect((await deploy()).problem?.code).toBe("REMOVALS");
  await world.expectRows("archive", { metrics: left.metrics });
  expect((await deploy("keep")).problem).toBeUndefined();
  await world.expectRows("archive", { metrics: refreshed.metrics });
  expect((await readState(project, "metrics")).sealing?.ranges.at(-1)).toMatchObject({
    to: "2024-03-03T00:00:00.000000Z",
  });

  const { tables } = await erase(project, { tables: ["levels"], match: { value: ["1"] } });
  expect(tables).toMatchObject([{ rows: { archive: 1 } }]);
  await world.expectRows("archive", { levels: refreshed.levels.slice(1) });
});

test("a pass upgrades both sides, and replaces the SQL of 0.2.0's refresh job", async () => {
  const [world, mock] = [await openFrozenTended({ lake: "embedded" }), await openMock()];
  const config = { lakehouse: { ...world.lake.config, warehouseId: "0123456789abcdef" } };
  const project = inWorkspace(world.project, mock, config);
  await deployJobs(inWorkspace(world.project, mock, { ...config, lakebase: undefined }));
  const paths = ["metrics.survey.sql", "metrics.sql"].map((name) =>
    String([...mock.files.keys()].find((path) => path.endsWith(`/${name}`))),
  );
  for (const [index, task] of ["survey", "apply"].entries())
    mock.files.set(paths[index], world.files.read(`duckdb/job/${task}.sql`));

  await world.feed.flush();
  expect((await maintain(project, { tables: ["metrics"] })).tables).toMatchObject([
    { deployment: "updated", problems: [] },
  ]);
  const wanted = sqlFiles(project.config, (await readState(project, "metrics")).definition);
  expect(paths.map((path) => mock.files.get(path))).toEqual([wanted.survey, wanted.apply]);
  await world.expectRows("archive", { metrics: refreshed.metrics });

  // The released Python jobs stop at a version above 1, or a format above 4. The maintenance job stops at that format.
  expect(await world.query("SELECT coldtier.version()")).toEqual([{ version: 2 }]);
  const log = qualified({ ...world.lake.config.outputSchema, name: "metrics_refresh_log" });
  const last = sql`SELECT format FROM ${log} WHERE outcome = 'done' ORDER BY entry DESC LIMIT 1`;
  expect(await world.lakehouse.query(last)).toEqual([{ format: "6" }]);
});
