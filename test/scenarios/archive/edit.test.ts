import { expect, test } from "vitest";
import { type Editing, editArchive } from "../../../src/archive/edit.ts";
import { lastRun } from "../../../src/archive/log.ts";
import { readState } from "../../../src/archive/state.ts";
import { deployViews } from "../../../src/index.ts";
import { refresh } from "../../../src/refresh/refresh.ts";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";
import { intercepted, killedAfter } from "../../support/faults.ts";
import { refreshByJob } from "../../support/job.ts";
import { projectOn } from "../../support/lake.ts";

/** Days 1 and 2 are inherited, and an edit takes day 1 out. */
async function openInherited() {
  const archive = await openArchive({ events: inserts(reading(1, "stale"), reading(2)) });
  await archive.history.overwrite(inserts(reading(3)));
  await archive.deploy();
  const { definition } = await readState(archive.project, "metrics");
  const merge = ({ once }: Editing) => sql`
    MERGE INTO ${qualified(archive.output("archive"))} AS target USING (SELECT 'stale' AS device FROM ${once}) AS unwanted
    ON target.device = unwanted.device WHEN MATCHED THEN DELETE`;
  archive.project.notices.length = 0;
  const edit = (lake = archive.lake) =>
    editArchive(projectOn(lake), definition, { purpose: "A test.", merges: [merge] });
  return { ...archive, edit };
}

test("an edit is a run in the log, and is taken neither for a refresh nor for a change from outside", async () => {
  const { project, edit, log, history, expectRows } = await openInherited();
  const refreshed = await lastRun(project, "metrics");
  await edit();
  expect((await log()).at(-1)).toMatchObject({ outcome: "done", events_read: "0", rows_removed: "1" });
  expect(await lastRun(project, "metrics")).toEqual(refreshed);
  await history.append(inserts(reading(4)));
  expect(await refreshByJob(project)).toMatchObject({ rowsAdded: 1, rowsRemoved: 0 });
  expect((await lastRun(project, "metrics"))?.detail).toBeUndefined();
  await expectRows([reading(2), reading(3), reading(4)]);
});

test.for([1, 2])("one that is killed after %i writes does not stop the job", async (writes) => {
  const { lake, project, edit, expectRows } = await openInherited();
  await expect(edit(killedAfter(lake, writes))).rejects.toThrow();
  expect((await refreshByJob(project)).outcome).toBe("done");
  await edit();
  await expectRows([reading(2), reading(3)]);
});

test("one that a migration overtakes removes nothing", async () => {
  const { lake, project, history, edit, expectRows } = await openInherited();
  const overtaken = intercepted(lake, async ({ text, run }) => {
    if (text.startsWith("MERGE"))
      await history.overwrite(inserts(reading(1, "stale"))).then(() => deployViews(project));
    return run();
  });
  await expect(edit(overtaken)).rejects.toMatchObject({ code: "REDEPLOYED" });
  await expectRows([reading(1, "stale"), reading(2), reading(3)]);
});

test("one does not hide an earlier change from outside", async () => {
  const { lakehouse, project, history, output, edit } = await openInherited();
  await history.append(inserts(reading(4)));
  await refresh(project);
  await lakehouse.query(sql`DELETE FROM ${qualified(output("archive"))} WHERE day(time) = 3`);
  await edit();
  expect((await refresh(project)).tables[0].problem?.code).toBe("ARCHIVE_CHANGED");
});
