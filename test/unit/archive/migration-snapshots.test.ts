import { expect, test } from "vitest";
import { ColdtierError } from "../../../src/errors.ts";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { paste, takeAdvice } from "../../support/advice.ts";
import { deletes, inserts, openArchive, reading } from "../../support/archive.ts";
import { intercepted, killedAfter } from "../../support/faults.ts";
import { createHistory, METRICS } from "../../support/history.ts";
import { projectOn } from "../../support/lake.ts";

const NEXT = "lb__shadow_metrics_history_1";
const days = (from: number, to: number, device = "d1", cpu?: string) =>
  Array.from({ length: to - from + 1 }, (_, index) => reading(from + index, device, cpu));
const RESPELLED = { ...METRICS, device__v1: "STRING" } as const;
const cold = days(1, 2).map(([time, device, cpu]) => [time, null, cpu, device]);
const hot = days(3, 20, "D1").map((row) => [...row, "d1"]);

test.for([undefined, ["time", "device"]])(
  "a respelled backfill stops, and its advice doubles nothing (key: %j)",
  async (key) => {
    const { lake, project, deploy, expectRows } = await openArchive({
      events: inserts(...days(1, 20)),
      settings: { key },
    });
    await createHistory(lake, { name: NEXT, events: inserts(...days(3, 20, "D1")) });
    expect((await deploy({ dryRun: true })).problem?.code).toBe("SNAPSHOT_DIFFERS");
    const { problem } = await deploy();
    expect(problem).toMatchObject({ kind: "check", message: expect.stringContaining("18 archived rows in device.") });
    await expectRows(days(1, 20));
    for (const _ of ["once", "again"]) {
      await takeAdvice(project, problem?.hint, "metrics");
      await expectRows([...cold, ...hot], RESPELLED);
    }
  },
);

test("one row that differs stops a snapshot that no change of columns explains, until both forms are asked for", async () => {
  const { project, history, deploy, expectRows } = await openArchive({ events: inserts(...days(1, 3)) });
  await history.overwrite(inserts(...days(1, 2), reading(3, "d1", "2")));
  const { problem } = await deploy();
  expect(problem?.message).toContain("1 archived row in cpu.");
  await takeAdvice(project, problem?.hint, "metrics", "--keep-both");
  await expectRows([...days(1, 3), reading(3, "d1", "2")]);
});

test("half a backfill, late rows of another device and a few updates raise no alarm", async () => {
  const { lake, project, deploy, expectRows } = await openArchive({ events: inserts(...days(1, 28)) });
  const others = [...days(1, 12, "d2", "7"), ...days(29, 31)];
  const next = await createHistory(lake, { name: NEXT, events: inserts(...days(27, 28), ...others) });
  expect((await deploy()).problem).toBeUndefined();
  await next.append(inserts(...days(15, 24), ...days(25, 26, "d1", "2")));
  expect((await deploy()).problem).toBeUndefined();
  expect(project.warnings()).toEqual([]);
  await expectRows([...days(1, 28), ...others, ...days(25, 26, "d1", "2")]);
});

test.for(["is pending", "has been applied"])("a respelled backfill that %s after the migration", async (when) => {
  const { project, history, deploy, refresh, expectRows } = await openArchive({ events: inserts(...days(1, 20)) });
  await history.overwrite([]);
  await deploy();
  await history.append(inserts(...days(3, 20, "D1")));
  const { problem } = await refresh();
  expect(problem).toMatchObject({ kind: "check", message: expect.stringContaining("in device.") });
  await expectRows(days(1, 20));
  if (when !== "is pending") await deploy({ keepBoth: true });
  await takeAdvice(project, problem?.hint, "metrics");
  await expectRows([...cold, ...hot].map((row) => row.slice(0, 3)));
});

test("the flags about columns need one table, and columns that it has", async () => {
  const { project } = await openArchive({ events: inserts(reading(1)) });
  for (const [flags, complaint] of [
    ["--respelled cpu", "apply to one table"],
    ["metrics --respelled cpus", "Did you mean cpu?"],
    ["metrics --respelled time", "is the time column"],
    ["metrics --renamed cpu", "Expected old=new"],
    ["metrics --renamed cpu=load", "has no column load"],
  ]) {
    const output = expect.stringContaining(complaint);
    expect(await paste(project, `coldtier deploy-views ${flags}`)).toEqual({ code: 2, output });
  }
});

test("an empty snapshot of the new history does not lead back to the abandoned one", async () => {
  const archive = await openArchive({ events: inserts(reading(1), reading(2)) });
  const { lake, project, deploy, refresh, expectRows } = archive;
  const next = await createHistory(lake, { name: NEXT, events: inserts(reading(2)) });
  await next.append(deletes(reading(2)));
  await deploy();
  await next.overwrite([]);
  expect((await refresh()).problem?.message).toContain(`${NEXT} has been overwritten`);
  expect((await deploy()).history).toBe(NEXT);
  project.notices.length = 0;
  expect([(await refresh()).outcome, project.warnings()]).toEqual(["done", []]);

  await lake.lakehouse.query(sql`DROP TABLE ${qualified(next.table)}`);
  expect((await deploy()).problem?.code).toBe("HISTORY_MISSING");
  await createHistory(lake, { name: "lb__shadow_metrics_history_2", events: inserts(reading(3)) });
  await deploy();
  await expectRows([reading(1), reading(3)]);
});

test("an unreadable event stays behind in the old history, and the readable ones around it do not", async () => {
  const { lake, project, history, deploy, expectRows } = await openArchive({ events: inserts(reading(1)) });
  await history.append([...inserts(reading(2)), ["truncate", 9, 9, [null, null, null]], ...inserts(reading(3))]);
  await createHistory(lake, { name: NEXT, events: inserts(reading(4)) });
  expect((await deploy()).outcome).toBe("migrated");
  expect(project.warnings()).toEqual([expect.stringContaining("change type truncate")]);
  await expectRows(days(1, 4));
});

test("a migration that was cut short is finished, though the history has changed again", async () => {
  const { lake, history, deploy, expectRows } = await openArchive({ events: inserts(reading(1)) });
  await history.overwrite(inserts(reading(2)), { ...METRICS, cpu: "STRING" });
  await deployViews(projectOn(killedAfter(lake, 3))).catch(() => {});
  await history.overwrite(inserts(reading(3)), METRICS);
  expect((await deploy()).steps).toContain("finish the migration that was cut short");
  await expectRows(
    [
      [reading(1)[0], null, "1.5"],
      [reading(3)[0], "1.5", null],
    ],
    { time: "TIMESTAMP", cpu: "DOUBLE", cpu__v1: "DOUBLE" },
  );
});

test("a widening that the lakehouse refuses has a way on", async () => {
  const columns = { ...METRICS, cpu: "FLOAT" } as const;
  const { lake, history, expectRows } = await openArchive({ columns, events: inserts(reading(1), reading(2)) });
  await history.overwrite(inserts(reading(2)), METRICS);
  const refusal = new ColdtierError({ code: "LAKEHOUSE_FAILED", message: "Unsupported type change." });
  const project = projectOn(
    intercepted(lake, ({ text, run }) => (/ALTER COLUMN .* TYPE/.test(text) ? Promise.reject(refusal) : run())),
  );
  const [{ problem }] = (await deployViews(project)).tables;
  await takeAdvice(project, problem?.hint, "metrics", "--respelled");
  await expectRows(
    [
      [...reading(1).with(2, null), "1.5"],
      [...reading(2), "1.5"],
    ],
    { ...METRICS, cpu__v1: "FLOAT" },
  );
});

test("a migration neither adds again a column that the archive has lost, nor takes someone's own for a new one", async () => {
  const { lakehouse, output, history, deploy, expectRows } = await openArchive({ events: inserts(reading(1)) });
  const alter = (clause) => lakehouse.query(sql`ALTER TABLE ${qualified(output("archive"))} ${clause}`);
  const columns = { ...METRICS, site: "STRING" } as const;
  await history.overwrite(inserts([...reading(2), "here"]), columns);
  await alter(sql`RENAME cpu TO site`);
  expect((await deploy()).problem).toMatchObject({ code: "ARCHIVE_CHANGED", message: expect.stringContaining("cpu") });
  await alter(sql`RENAME site TO cpu`);
  await alter(sql`ADD site INT`);
  const [statement] = /ALTER TABLE.*/.exec((await deploy()).problem?.hint ?? "") ?? [];
  await lakehouse.query({ render: () => statement } as never);
  await deploy();
  await expectRows(
    [
      [...reading(1), null],
      [...reading(2), "here"],
    ],
    columns,
  );
});

test("looking for clashes does not hide that the archive has lost a column", async () => {
  const { lakehouse, output, history, deploy, refresh } = await openArchive({ events: inserts(reading(1)) });
  await history.overwrite(inserts(reading(2)));
  await deploy();
  await lakehouse.query(sql`ALTER TABLE ${qualified(output("archive"))} DROP cpu`);
  expect((await refresh()).problem?.code).toBe("ARCHIVE_CHANGED");
});

test("a history that loses a column under a deployment is named as the cause", async () => {
  const { lake, history, deploy, expectRows } = await openArchive({ events: inserts(reading(1)) });
  await history.append(inserts(reading(2)));
  const raced = intercepted(lake, async ({ text, run }) => {
    if (text.startsWith("MERGE"))
      await history.overwrite(inserts(reading(1).slice(0, 2)), { time: "TIMESTAMP", device: "STRING" });
    return run();
  });
  expect((await deployViews(projectOn(raced))).tables[0].problem?.code).toBe("HISTORY_CHANGED");
  await expectRows([reading(1)]);
  expect((await deploy({ skipDrain: true })).problem).toBeUndefined();
});

test("one row that differs in a column which the history shows widened stops a new history", async () => {
  const columns = { ...METRICS, cpu: "INT" } as const;
  const { lake, deploy } = await openArchive({ columns, events: inserts(reading(1, "d1", "7")) });
  await createHistory(lake, {
    name: NEXT,
    columns: { ...METRICS, cpu: "BIGINT" },
    events: inserts(reading(1, "d1", "700")),
  });
  expect((await deploy()).problem?.code).toBe("SNAPSHOT_DIFFERS");
});

test("a migration that stops at its second history leaves views that have the first one's rename", async () => {
  const { lake, history, settings, deploy, expectRows, expectAll } = await openArchive({
    events: inserts(...days(1, 20)),
    settings: { latestBy: ["device"] },
  });
  const columns = { time: METRICS.time, sensor: METRICS.device, cpu: METRICS.cpu };
  await history.overwrite(inserts(...days(1, 20)), columns);
  await createHistory(lake, { name: NEXT, columns, events: inserts(...days(3, 20, "D1")) });
  settings.renamed = { device: "sensor" };

  expect((await deploy()).problem?.code).toBe("SNAPSHOT_DIFFERS");
  await expectAll(days(1, 20), columns);
  await expectRows([reading(20)], columns, "latest");
});

test("a view that cannot be written over its dropped history does not hold the migration up", async () => {
  const { lake, settings, deploy, expectAll } = await openArchive({ events: inserts(...days(1, 3)) });
  await lake.lakehouse.query(
    sql`DROP TABLE ${qualified({ ...lake.config.historySchema, name: "lb__shadow_metrics_history" })}`,
  );
  await createHistory(lake, { name: NEXT, events: inserts(...days(3, 4)) });
  settings.maxRemoved = 7;

  expect((await deploy()).problem).toBeUndefined();
  await expectAll(days(1, 4));
});
