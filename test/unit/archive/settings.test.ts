import { expect, test } from "vitest";
import { takeAdvice } from "../../support/advice.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";
import { METRICS } from "../../support/history.ts";

test.for([
  [{ key: ["time", "devise"] }, "UNKNOWN_COLUMN", "Did you mean device?"],
  [
    { key: ["device"] },
    "KEY_WITHOUT_TIME",
    "Write `key: [time, device]`. For a view of the newest readings, write `latest_by: [device]`.",
  ],
  [{ latestBy: ["host"] }, "UNKNOWN_COLUMN", "choose from: time, device, cpu"],
  [{ time: "cpu" }, "NO_TIME_COLUMN", "write `time:` with one of: time"],
] as const)("refuses %j", async ([settings, code, advice]) => {
  const { lake, deploy } = await openArchive({ settings, deploy: false });
  const { problem } = await deploy();
  expect(problem).toMatchObject({ code, kind: "usage" });
  expect(`${problem?.message} ${problem?.hint}`).toContain(advice);
  expect(await lake.lakehouse.list(lake.config.outputSchema)).toEqual([]);
});

test("takes columns in any letter case and order", async () => {
  const { settings, deploy } = await openArchive({ settings: { key: ["time", "device"] } });
  Object.assign(settings, { time: "TIME", key: ["Device", "Time"] });
  expect((await deploy()).outcome).toBe("unchanged");
});

test("of several time columns it asks for one, where there is no LakeTS to say", async () => {
  const { deploy } = await openArchive({ columns: { ...METRICS, seen: "DATE" }, deploy: false });
  expect((await deploy()).problem).toMatchObject({
    code: "NO_TIME_COLUMN",
    hint: expect.stringContaining("time, seen"),
  });
});

test("a plain table's key needs no time column, and its rows may move in time", async () => {
  const options = { name: "lb_metrics_history", settings: { key: ["device"], latestBy: ["cpu"] } };
  const { history, refresh, expectRows } = await openArchive({
    ...options,
    events: inserts(reading(1), reading(3, "d2")),
  });
  await history.append(inserts(reading(20)));
  await refresh();
  await expectRows([reading(20), reading(3, "d2")]);
  await expectRows([reading(20)], METRICS, "latest");
});

test("ties in _latest fall by the other columns", async () => {
  const events = inserts(reading(1, "d1", "2"), reading(1, "d1", "3"), reading(1, "d1", "1"));
  const { expectRows } = await openArchive({ settings: { latestBy: ["device"] }, events });
  await expectRows([reading(1, "d1", "3")], METRICS, "latest");
});

test("a key that would drop archived rows waits for --allow-removals", async () => {
  const rows = [reading(1, "d1", "1"), reading(1, "d1", "2"), reading(2)];
  const { settings, deploy, refresh, expectRows, project } = await openArchive({ events: inserts(...rows) });
  settings.key = ["time", "device"];
  expect((await refresh()).problem?.code).toBe("SETTINGS_CHANGED");
  for (const dryRun of [true, false]) {
    const { problem } = await deploy({ dryRun });
    expect(problem).toMatchObject({
      kind: "check",
      message: expect.stringContaining("removes 1 row from the archive"),
    });
  }
  await expectRows(rows);

  await takeAdvice(project, (await deploy()).problem?.hint, "metrics");
  expect(project.warnings()).toEqual([expect.stringContaining("removes 1 row")]);
  await expectRows(rows.slice(1));

  settings.key = undefined;
  expect(await deploy()).toMatchObject({ rowsAdded: 1 });
  await expectRows(rows);
});

test("a key that arrives with a migration is counted too", async () => {
  const rows = [reading(1, "d1", "1"), reading(1, "d1", "2")];
  const { settings, history, deploy, expectRows } = await openArchive({ events: inserts(...rows) });
  await history.overwrite(inserts(rows[0]));
  settings.key = ["time", "device"];
  expect((await deploy()).problem?.code).toBe("KEY_REMOVES_ROWS");
  await expectRows(rows);
});
