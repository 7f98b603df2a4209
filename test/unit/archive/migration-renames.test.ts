import { expect, test } from "vitest";
import { readLock } from "../../../src/archive/lock.ts";
import { literal, qualified, sql } from "../../../src/sql/fragment.ts";
import { takeAdvice } from "../../support/advice.ts";
import { deletes, inserts, openArchive, reading } from "../../support/archive.ts";
import { createHistory, METRICS } from "../../support/history.ts";
import { COLD, HOT, RENAMES, texts } from "../../support/renames.ts";

const [t1, t2, t3, t4] = [1, 2, 3, 4].map((day) => reading(day)[0]);
const RENAMED = { time: "TIMESTAMP", device: "STRING", load: "DOUBLE" } as const;
const RETIMED = { at: "TIMESTAMP", device: "STRING", cpu: "DOUBLE" } as const;

test.for(RENAMES)("a declared rename is followed, and then does nothing: %s", async ([, renamed, columns, added]) => {
  const archive = await openArchive({ columns: texts("a", "b"), events: inserts(COLD, HOT), settings: { renamed } });
  const { history, deploy, project } = archive;
  const rows = [
    [...COLD, ...added.map(() => null)],
    [...HOT, ...added],
  ];
  for (const _ of ["the rename", "a later snapshot"]) {
    await history.overwrite(inserts(rows[1]), columns);
    expect(await deploy()).toMatchObject({ outcome: "migrated", rowsAdded: 0, rowsRemoved: 0 });
    expect((await deploy()).outcome).toBe("unchanged");
    await archive.expectRows(rows, columns);
  }
  expect(project.warnings().join()).not.toContain("rename");
});

test("a drop with an add warns, and its advice moves the values and gives back a reading that a late one took over", async () => {
  const archive = await openArchive({ events: inserts(reading(1), reading(2, "d1", "2"), reading(3, "d1", "3")) });
  const { project, history } = archive;
  await history.overwrite(inserts(reading(3, "d1", "3"), reading(2, "d1", "9")), RENAMED);
  await archive.deploy();
  const warning = project.warnings().find((text) => text.includes("may be a rename"));

  await takeAdvice(project, warning, "metrics");
  await archive.expectRows([reading(1), reading(2, "d1", "2"), reading(2, "d1", "9"), reading(3, "d1", "3")], RENAMED);
  expect(readLock(project.config)[0].columns[2]).toEqual({ name: "load", type: "DOUBLE", since: 1, formerly: ["cpu"] });
});

test("a rename under which the values changed too is not mended into doubles", async () => {
  const rows = (cpu: string) => Array.from({ length: 12 }, (_, day) => reading(day + 1, "d1", cpu));
  const archive = await openArchive({ events: inserts(...rows("1")) });
  await archive.history.overwrite(inserts(...rows("100")), RENAMED);
  await archive.deploy();
  expect((await archive.deploy({ renamed: { cpu: "load" } })).problem?.code).toBe("RENAME_DIFFERS");
  await archive.expectRows(rows("1"));
  await archive.expectRows(rows("100"), RENAMED);
});

test("a rename made as an add and a later drop fills the older rows", async () => {
  const archive = await openArchive({
    events: inserts(reading(1), reading(2)),
    settings: { renamed: { cpu: "load" } },
  });
  await archive.history.overwrite(inserts([...reading(2), "2.5"]), { ...METRICS, load: "DOUBLE" });
  await archive.deploy();
  await archive.expectRows([reading(1), reading(2)]);
  await archive.history.overwrite(inserts(reading(2, "d1", "2.5")), RENAMED);
  await archive.deploy();
  await archive.expectRows([reading(1), reading(2, "d1", "2.5")], RENAMED);
});

test("a renamed column may widen, and one that is retyped leaves its values under the old name", async () => {
  const archive = await openArchive({
    columns: { time: "TIMESTAMP", a: "INT", b: "INT" },
    events: inserts([t1, "1", "2"], [t2, "3", "4"]),
    settings: { renamed: { a: "x", b: "y" } },
  });
  const columns = { time: "TIMESTAMP", x: "BIGINT", y: "STRING" } as const;
  await archive.history.overwrite(inserts([t2, "3", "four"]), columns);
  await archive.deploy();
  const rows = [
    [t1, "1", null, "2"],
    [t2, "3", "four", "4"],
  ];
  await archive.expectRows(rows, { ...columns, b: "INT" });
});

test.for([
  ["time", "device"],
  ["at", "sensor"],
])("the key, the time and latest_by may be named %s and %s after a rename", async (time) => {
  const archive = await openArchive({
    events: inserts(reading(1), reading(2)),
    settings: { time: "time", key: ["time", "device"], latestBy: ["device"] },
  });
  const columns = { at: "TIMESTAMP", sensor: "STRING", cpu: "DOUBLE" } as const;
  await archive.history.overwrite(inserts(reading(2, "d1", "7")), columns);
  Object.assign(archive.settings, { time: time[0], key: time, latestBy: [time[1]] });
  const { steps } = await archive.deploy({ renamed: { time: "at", device: "sensor" } });
  expect(steps.join()).not.toContain("change the key");
  expect((await archive.refresh()).outcome).toBe("done");
  await archive.expectRows([reading(1), reading(2, "d1", "7")], columns);
  await archive.expectRows([reading(2, "d1", "7")], columns, "latest");
});

test("a history that has lost the time column stops, and its advice keeps cold rows from new readings", async () => {
  const { lake, project, deploy, refresh, expectRows } = await openArchive({ events: inserts(reading(1), reading(2)) });
  const next = await createHistory(lake, {
    name: "lb__shadow_metrics_history_1",
    columns: RETIMED,
    events: inserts(reading(3), reading(2)),
  });
  const { problem } = await deploy();
  expect(problem).toMatchObject({ code: "TIME_COLUMN_LOST", kind: "check" });
  await expectRows([reading(1), reading(2)]);
  await takeAdvice(project, problem?.hint, "metrics");
  await next.append(deletes(reading(3)));
  await refresh();
  await expectRows([reading(1), reading(2)], RETIMED);
});

test.for([undefined, ["time", "device"]])("an archive whose time was split is mended (key: %j)", async (key) => {
  const archive = await openArchive({ events: inserts(reading(1), reading(2), reading(3)), settings: { key } });
  const { project, lakehouse, output, settings } = archive;
  await archive.history.overwrite(inserts(reading(3), reading(4)), RETIMED);
  settings.key = key && ["at", "device"];
  await archive.deploy({ keepBoth: true });
  // As when rows were matched without the time: the readings of days 3 and 4 have taken over those of days 1 and 2.
  const table = qualified(output("archive"));
  await lakehouse.query(sql`DELETE FROM ${table} WHERE "at" IS NOT NULL`);
  await lakehouse.query(
    sql`UPDATE ${table} SET "at" = time + INTERVAL 2 DAY, _coldtier_generation = 2 WHERE time < ${literal(t3)}`,
  );
  project.notices.length = 0;
  await archive.deploy({ dryRun: true });

  await takeAdvice(project, project.warnings()[0], "metrics");
  await archive.expectRows(
    [t1, t2, t3, t4].map((time) => [time, "d1", "1.5"]),
    RETIMED,
  );
});

test("a retyped time column is converted, so a new reading takes over no cold row", async () => {
  const zoneless = { ...METRICS, time: "TIMESTAMP_NTZ" } as const;
  const old = [1, 2].map((day) => reading(day).with(0, `2026-01-0${day} 00:00:00`));
  const { history, deploy, expectRows } = await openArchive({ columns: zoneless, events: inserts(...old) });
  await history.overwrite(inserts(reading(2, "d1").with(0, "2026-01-01 23:00:00Z")), METRICS);
  expect((await deploy()).problem).toMatchObject({
    code: "SNAPSHOT_DIFFERS",
    message: expect.stringContaining("in time"),
  });
  await history.overwrite(inserts(reading(2), reading(3)), METRICS);
  expect(await deploy()).toMatchObject({ rowsAdded: 1, rowsRemoved: 0 });
  await expectRows([reading(1), reading(2), reading(3)], METRICS);
});

test("a declared rename is followed though the log has been dropped", async () => {
  const archive = await openArchive({
    events: inserts(reading(1), reading(2)),
    settings: { renamed: { cpu: "load" } },
  });
  await archive.history.overwrite(inserts(reading(2)), RENAMED);
  await archive.lakehouse.query(sql`DROP TABLE ${qualified(archive.output("refresh_log"))}`);
  expect((await archive.deploy()).problem).toBeUndefined();
  await archive.expectRows([reading(1), reading(2)], RENAMED);
});
