import { expect, test } from "vitest";
import { displayName, qualified, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading } from "../../support/archive.ts";

test("an archive whose ledger was dropped keeps every row, and doubles none; a dry run counts what is new", async () => {
  const { lakehouse, output, history, deploy, refresh, expectRows } = await openArchive({
    events: inserts(reading(1), reading(2)),
  });
  await history.overwrite(inserts(reading(2), reading(3)));
  await lakehouse.query(sql`DROP TABLE ${qualified(output("ledger"))}`);
  expect(await deploy()).toMatchObject({ rowsAdded: 1, rowsRemoved: 0 });
  await history.append(deletes(reading(3)));
  expect(await refresh({ dryRun: true })).toMatchObject({ outcome: "planned", eventsRead: 1 });
  await expectRows([reading(1), reading(2), reading(3)]);
  await refresh();
  await expectRows([reading(1), reading(2)]);
});

test("taking latest_by away drops its view", async () => {
  const { lake, output, settings, deploy } = await openArchive({ settings: { latestBy: ["device"] } });
  settings.latestBy = undefined;
  const steps = [`drop the view ${displayName(output("latest"))}`];
  expect(await deploy()).toMatchObject({ outcome: "updated", steps });
  expect(await lake.lakehouse.list(lake.config.outputSchema)).not.toContain("metrics_latest");
});
