import { expect, test } from "vitest";
import { trimLog } from "../../../src/archive/log.ts";
import { readState } from "../../../src/archive/state.ts";
import { subjectOf } from "../../../src/archive/statements/subject.ts";
import { qualified, type Sql, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, padLog, reading } from "../../support/archive.ts";
import { jobOf } from "../../support/job.ts";

const days = (...numbers: number[]) => numbers.map((day) => reading(day));

async function openLogged(runner: "cli" | "job") {
  const archive = await openArchive({ events: inserts(...days(1, 2, 3, 4)), runner, settings: { maxRemoved: 1 } });
  const column = async (what: Sql, where = sql`TRUE`) => {
    const log = qualified(archive.output("refresh_log"));
    const rows = await archive.lakehouse.query(sql`SELECT ${what} AS found FROM ${log} WHERE ${where} ORDER BY entry`);
    return rows.map(({ found }) => found);
  };
  return { ...archive, column };
}

test("an idle run of the job writes one entry, and the next goes on from it", async () => {
  const { history, refresh, column, expectRows, lakehouse, output } = await openLogged("job");
  const before = (await column(sql`outcome`)).length;
  const versions = await lakehouse.versions(output("archive"));
  for (const _ of [1, 2]) expect(await refresh()).toMatchObject({ outcome: "done", eventsRead: 0, rowsAdded: 0 });
  expect((await column(sql`outcome`)).slice(before)).toEqual(["done", "done"]);
  expect(await lakehouse.versions(output("archive"))).toEqual(versions);

  // The idle entry still has the tally by which an edit is noticed.
  await lakehouse.query(sql`DELETE FROM ${qualified(output("archive"))} WHERE day(time) = 1`);
  expect((await refresh()).problem?.code).toBe("BEYOND_THE_JOB");
  expect((await refresh({})).problem?.code).toBe("ARCHIVE_CHANGED");
  await refresh({ full: true });
  await history.append(inserts(reading(5)));
  expect(await refresh()).toMatchObject({ outcome: "done", rowsAdded: 1 });
  await expectRows(days(1, 2, 3, 4, 5));
});

test("the CLI trims the log, but for the runs that --recover may ask for", async () => {
  const { lake, history, refresh, column, expectRows } = await openLogged("cli");
  await history.append(deletes(...days(1, 2)));
  await refresh({ removals: "keep" });
  await history.append(deletes(reading(3)));
  await refresh();
  const removing = Number((await column(sql`run`, sql`outcome = 'done' AND rows_removed = 1`))[0]);
  await history.append(inserts(reading(5)));
  await refresh();
  const rules = sql`may_remove`;
  const kept = await column(sql`entry`, rules);

  await padLog(lake, 2100);
  await refresh();
  expect(await column(sql`entry`, sql`outcome = 'failed'`)).toHaveLength(2100);
  await padLog(lake, 3000);
  expect((await refresh()).outcome).toBe("done");
  expect((await column(sql`entry`)).length - kept.length).toBeOneOf([2000, 2001, 2002]);
  expect(await column(sql`entry`, rules)).toEqual(kept);

  expect((await refresh({ full: true })).outcome).toBe("done");
  await expectRows(days(1, 2, 4, 5));
  await refresh({ tables: ["metrics"], recover: removing });
  await expectRows(days(1, 2, 3, 4, 5));
});

test("a job that the guard has stopped still fails after a trim", async () => {
  const archive = await openLogged("cli");
  const job = await jobOf(archive, { maxRemoved: 1 });
  await archive.history.append(deletes(...days(1, 2)));
  await job(0, 2);
  await padLog(archive.lake, 3000);
  await trimLog(
    archive.project,
    subjectOf(archive.lake.config, (await readState(archive.project, "metrics")).definition),
  );
  await expect(job(2)).rejects.toThrow("(REMOVALS)");
  await archive.expectRows(days(1, 2, 3, 4));
});
