import { expect, test } from "vitest";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";
import { intercepted } from "../../support/faults.ts";
import { projectOn } from "../../support/lake.ts";

const [t1, t2] = [1, 2].map((day) => reading(day)[0]);

test("finishes a widening to TIMESTAMP_NTZ that failed without the table feature, with a swap and a renamed time", async () => {
  const { lake, history, deploy, expectRows } = await openArchive({
    columns: { time: "TIMESTAMP", a: "STRING", b: "STRING", day: "DATE" },
    events: inserts([t1, "a1", "b1", "2026-03-01"], [t2, "a2", "b2", "2026-03-02"]),
    settings: { time: "time" },
  });
  const columns = { at: "TIMESTAMP", b: "STRING", a: "STRING", day: "TIMESTAMP_NTZ" } as const;
  const hot = [t2, "a2", "b2", "2026-03-02 00:00:00"];
  await history.overwrite(inserts(hot), columns);
  const featureless = intercepted(lake, async ({ text, run }) => (text.includes("delta.feature") ? [] : run()));
  const { tables } = await deployViews(projectOn(featureless), { renamed: { time: "at", a: "b", b: "a" } });
  expect(tables[0].problem?.message).toMatch(/Cannot widen.*timestampNtz/s);

  expect(await deploy()).toMatchObject({ rowsAdded: 0, rowsRemoved: 0 });
  await expectRows([[t1, "a1", "b1", "2026-03-01 00:00:00"], hot], columns);
});

test("names a respelled column, retires it, and mends a rename that was missed", async () => {
  const { project, history, deploy, expectRows } = await openArchive({ events: inserts(reading(1), reading(2)) });
  const columns = { time: "TIMESTAMP", device: "STRING", load: "DOUBLE" } as const;
  await history.overwrite(inserts(reading(2, "D1"), reading(1, "D1", "9")), columns);
  await deploy({ dryRun: true });
  expect(project.warnings().at(-1)).toContain("2 archived rows in device.");
  await deploy({ respelled: ["device"] });
  expect((await deploy({ renamed: { cpu: "load" } })).problem).toBeUndefined();
  const rows = [
    [t1, null, "1.5", "d1"],
    [t1, "D1", "9", null],
    [t2, "D1", "1.5", "d1"],
  ];
  await expectRows(rows, { ...columns, device__v1: "STRING" });
});
