import { expect, test } from "vitest";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { createHistory, METRICS } from "../../support/history.ts";

const NEXT = "lb__shadow_metrics_history_1";
const [t1, t2, t3] = [1, 2, 3].map((day) => reading(day)[0]);

test.for([undefined, ["time", "device"]])(
  "a dropped column keeps its values until the row changes (key: %j)",
  async (key) => {
    const rows = [reading(1, "d1", "1"), reading(2, "d1", "2"), reading(3, "d1", "3")];
    const { history, deploy, refresh, expectRows } = await openArchive({ events: inserts(...rows), settings: { key } });
    await history.overwrite(inserts([t2, "d1"], [t3, "d1"]), { time: "TIMESTAMP", device: "STRING" });
    expect(await deploy()).toMatchObject({ rowsAdded: 0, rowsRemoved: 0 });
    await refresh({ full: true });
    await expectRows(rows);

    await history.append(transaction([[t3, "d1"]], [[t3, "d2"]]));
    await refresh();
    await expectRows([rows[0], rows[1], [t3, "d2", null]]);
  },
);

test("a re-added column is a new one", async () => {
  const { history, deploy, expectRows } = await openArchive({ events: inserts(reading(1)) });
  await history.overwrite(inserts([t1, "d1"]), { time: "TIMESTAMP", device: "STRING" });
  await deploy();
  await history.overwrite(inserts(reading(1, "d1", "9")), METRICS);
  expect((await deploy()).steps).toContain("add the column cpu DOUBLE, and keep its old DOUBLE values in cpu__v1");
  await expectRows([[t1, "d1", "9", "1.5"]], { ...METRICS, cpu__v1: "DOUBLE" });
});

test("columns are matched by name, whatever their order and case", async () => {
  const { history, deploy, expectRows } = await openArchive({
    columns: { time: "TIMESTAMP", a: "STRING", b: "STRING" },
    events: inserts([t1, "a", "b"], [t2, "a", "b"]),
  });
  await history.overwrite(inserts(["b", "a", t2]), { B: "STRING", a: "STRING", time: "TIMESTAMP" });
  expect(await deploy()).toMatchObject({ outcome: "migrated", rowsAdded: 0 });
  await expectRows([
    [t1, "a", "b"],
    [t2, "a", "b"],
  ]);
});

test("after three added columns, a late backfill still takes over a row from before them, and a new row is added", async () => {
  const archive = await openArchive({ events: inserts(reading(1)) });
  const columns = { ...METRICS };
  for (const day of [2, 3, 4]) {
    columns[`added_${day}`] = "INT";
    await archive.history.overwrite(inserts([...reading(day), ...Array(day - 1).fill(null)]), { ...columns });
    await archive.deploy();
  }
  const wide = (day: number) => [...reading(day), null, null, null];
  for (const day of [9, 2]) {
    await archive.history.append(inserts(wide(day)));
    await archive.refresh();
  }
  await archive.expectRows([1, 2, 3, 4, 9].map(wide), columns);
});

test("a retyped column of the key doubles nothing", async () => {
  const columns = { time: "TIMESTAMP", device: "INT" } as const;
  const { history, deploy, expectRows } = await openArchive({
    columns,
    events: inserts([t1, "1"], [t2, "1"]),
    settings: { key: ["time", "device"] },
  });
  await history.overwrite(inserts([t2, "one"]), { time: "TIMESTAMP", device: "STRING" });
  await deploy();
  await expectRows(
    [
      [t1, null, "1"],
      [t2, "one", "1"],
    ],
    { time: "TIMESTAMP", device: "STRING", device__v1: "INT" },
  );
});

test("refresh writes nothing after an overwrite, and deploy-views names the period that may be missing", async () => {
  const { project, history, deploy, refresh, expectRows } = await openArchive({ events: inserts(reading(1)) });
  const iso = (text: string) => `${text.replace(" ", "T")}Z`;
  const lastSeen = history.firstFlush();
  await history.overwrite(inserts(reading(2), reading(3)));
  expect((await refresh()).problem).toMatchObject({
    code: "HISTORY_CHANGED",
    kind: "check",
    hint: expect.stringContaining("deploy-views"),
  });
  await expectRows([reading(1)]);

  await deploy();
  expect(project.warnings()).toEqual([
    expect.stringContaining(`between ${iso(lastSeen)} and ${iso(history.firstFlush())}`),
  ]);
  expect(project.notices.slice(-4).map(({ message }) => message)).toEqual(
    ["switch to", "may be missing", "moving the archive to generation 2", "loading lake.cdf."].map((part) =>
      expect.stringContaining(part),
    ),
  );
  await expectRows([reading(1), reading(2), reading(3)]);
});

test("a history that has lost events is not recomputed from, even with --full", async () => {
  const { lakehouse, history, refresh, deploy, expectRows } = await openArchive({
    events: inserts(reading(1), reading(2)),
  });
  await lakehouse.query(sql`DELETE FROM ${qualified(history.table)} WHERE day(time) = 2`);
  expect((await refresh({ full: true })).problem?.code).toBe("HISTORY_CHANGED");
  await deploy();
  await expectRows([reading(1), reading(2)]);
});

test("follows the feed to a new table, draining the old one and any in between", async () => {
  const { lake, history, deploy, refresh, expectRows } = await openArchive({ events: inserts(reading(1), reading(2)) });
  await history.append(deletes(reading(2)));
  await createHistory(lake, { name: NEXT, events: inserts(reading(3)) });
  await createHistory(lake, { name: "lb__shadow_metrics_history_2", system: "beta", events: inserts(reading(4)) });
  expect((await refresh()).problem?.message).toContain("has moved");
  await expectRows([reading(1), reading(2)]);
  expect((await deploy()).history).toBe("lb__shadow_metrics_history_2");
  await expectRows([reading(1), reading(3), reading(4)]);
});

test("a dropped history stops refresh, and its successor is taken up with a warning", async () => {
  const { lake, project, history, deploy, refresh, expectRows } = await openArchive({ events: inserts(reading(1)) });
  await lake.lakehouse.query(sql`DROP TABLE ${qualified(history.table)}`);
  expect((await refresh()).problem?.code).toBe("HISTORY_MISSING");
  await createHistory(lake, { name: NEXT, events: inserts(reading(2)) });
  await deploy();
  expect(project.warnings()).toEqual([expect.stringContaining("may be missing")]);
  await expectRows([reading(1), reading(2)]);
});

test("never takes a stale history in silence", async () => {
  const { lake, project, settings, history, deploy } = await openArchive({
    events: inserts(reading(1)),
    deploy: false,
  });
  const next = await createHistory(lake, { name: NEXT });
  const choose = async () => {
    project.notices.length = 0;
    const { history, problem } = await deploy({ dryRun: true });
    return `${history ?? problem?.code}: ${project.warnings()}`;
  };
  expect(await choose()).toMatch(/^lb__shadow_metrics_history: .*_1 is still empty/);
  await next.append(inserts(reading(2)));
  expect(await choose()).toMatch(/^lb__shadow_metrics_history_1: .*only lb__shadow_metrics_history holds/);
  settings.history = history.table.name;
  expect(await choose()).toMatch(/^lb__shadow_metrics_history: .*may be stale/);
  settings.history = "lb__shadow_metrics_history_7";
  expect(await choose()).toMatch(/^HISTORY_NOT_FOUND/);
  settings.history = undefined;
  await history.append(inserts(reading(3)));
  expect(await choose()).toMatch(/^HISTORY_AMBIGUOUS/);
});

test("a history in between that had an unusable column is passed over, with a warning", async () => {
  const { lake, project, deploy, expectRows } = await openArchive({ events: inserts(reading(1)) });
  await createHistory(lake, {
    name: NEXT,
    columns: { time: "TIMESTAMP", _coldtier_x: "INT" },
    events: inserts([t2, "1"]),
  });
  await createHistory(lake, { name: "lb__shadow_metrics_history_2", events: inserts(reading(3)) });
  expect((await deploy()).outcome).toBe("migrated");
  expect(project.warnings()).toEqual([expect.stringContaining("_coldtier_x")]);
  await expectRows([reading(1), reading(3)]);
});
