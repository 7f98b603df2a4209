import { expect, test } from "vitest";
import { readState } from "../../../src/archive/state.ts";
import { lakehouseFailure } from "../../../src/lakehouse/failure.ts";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { refresh } from "../../../src/refresh/refresh.ts";
import { takeAdvice } from "../../support/advice.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { intercepted, killedAfter } from "../../support/faults.ts";
import { createHistory } from "../../support/history.ts";
import { skipPauses } from "../../support/hurry.ts";
import { jobOf, refreshByJob, runSqlFile, scriptsOf } from "../../support/job.ts";
import { projectOn } from "../../support/lake.ts";
import { problemLike } from "../../support/problem.ts";

test("a lost reply is a failed run, and the next one reports the rows once", async () => {
  const { lake, history, refresh: again, log } = await openArchive({ events: inserts(reading(1)) });
  await history.append(transaction([reading(1)], [reading(2), reading(3)]));
  const lossy = intercepted(lake, async ({ text, run }) => {
    const rows = await run();
    if (text.startsWith("MERGE")) throw new Error("socket hang up");
    return rows;
  });
  expect((await refresh(projectOn(lossy))).tables[0].outcome).toBe("failed");
  expect(await again()).toMatchObject({ eventsRead: 3, rowsAdded: 2, rowsRemoved: 1 });
  expect((await log()).map(({ outcome, rows_added }) => [outcome, rows_added])).toEqual([
    ["done", "1"],
    ["failed", null],
    ["done", "2"],
  ]);
});

test("a run that stalls at any statement does not bring back what a quicker one removed", async () => {
  const { lake, history, refresh: quick, expectRows } = await openArchive({ events: inserts(reading(1)) });
  for (const stall of [0, 1, 2, 3, 4]) {
    await history.append(inserts(reading(2 + stall)));
    const slow = intercepted(lake, async ({ index, run }) => {
      if (index === stall) {
        await history.append(deletes(reading(2 + stall)));
        expect((await quick()).outcome).toBe("done");
      }
      return run();
    });
    expect((await refresh(projectOn(slow))).tables[0].outcome).toBe("done");
    await expectRows([reading(1)]);
  }
});

test("an overwrite in the middle of a run removes nothing", async () => {
  const { lake, history, expectRows } = await openArchive({ events: inserts(reading(1), reading(2)) });
  const overwriting = intercepted(lake, async ({ text, run }) => {
    if (text.startsWith("MERGE")) await history.overwrite(inserts(reading(3)));
    return run();
  });
  expect((await refresh(projectOn(overwriting), { full: true })).tables[0].problem?.code).toBe("HISTORY_CHANGED");
  await expectRows([reading(1), reading(2)]);
});

test("an overwrite that leaves a run nothing to write does not move the cursor past its events", async () => {
  const { lake, project, history } = await openArchive({ events: inserts(reading(1)) });
  await history.append(inserts(reading(2)));
  const before = await readState(project, "metrics");
  const overwriting = intercepted(lake, async ({ text, run }) => {
    if (text.startsWith("MERGE")) await history.overwrite(inserts(reading(9)));
    return run();
  });
  expect((await refresh(projectOn(overwriting))).tables[0].problem?.code).toBe("HISTORY_CHANGED");
  expect((await readState(project, "metrics")).progress.reached).toBe(before.progress.reached);
});

test("a job that is killed after any statement ends exact on its next run, and so does the CLI", async () => {
  const archive = await openArchive({ events: inserts(reading(1)) });
  const job = await jobOf(archive);
  const rows = [reading(1)];
  for (const last of [1, 2, 3]) {
    for (const rerun of [job, archive.refresh]) {
      const [gone, stays] = [reading(2 * rows.length), reading(2 * rows.length + 1)];
      await archive.history.append(inserts(gone, stays));
      await job(0, last);
      await archive.history.append(deletes(gone));
      await rerun();
      rows.push(stays);
    }
    await archive.expectRows(rows);
  }
});

test("a job that the CLI overtakes after any statement does no harm", async () => {
  const archive = await openArchive({ events: inserts(reading(1)) });
  const job = await jobOf(archive);
  const rows = [reading(1)];
  for (const last of [1, 2, 3]) {
    const [gone, stays] = [reading(2 * last), reading(2 * last + 1)];
    await archive.history.append(inserts(gone, stays));
    await job(0, last);
    await archive.history.append(deletes(gone));
    await archive.refresh();
    await job(last);
    rows.push(stays);
    await archive.expectRows(rows);
    expect(await archive.refresh()).toMatchObject({ eventsRead: 0 });
  }
});

test("a job goes on from the CLI's run that was killed after its MERGE", async () => {
  const archive = await openArchive({ events: inserts(reading(1), reading(1), reading(1)) });
  const job = await jobOf(archive);
  await archive.history.append(transaction([reading(1)], [reading(2)]));
  await refresh(projectOn(killedAfter(archive.lake, 1)));
  await archive.history.append(inserts(reading(3)));
  await job();
  await archive.expectRows([reading(1), reading(1), reading(2), reading(3)]);
});

test.for([
  ["leaves a mark", transaction([reading(2)], [reading(3)]), [reading(1), reading(3)]],
  ["leaves none", deletes(reading(2)), [reading(1)]],
] as const)(
  "a slow job does not put back a row that a later run has seen deleted, which %s",
  async ([, events, rows]) => {
    const archive = await openArchive({ events: inserts(reading(1)) });
    const [slow, quick] = [await jobOf(archive), await jobOf(archive)];
    await archive.history.append(inserts(reading(2)));
    await slow(0, 2);
    await archive.history.append(events);
    await quick();
    await slow(2);
    await archive.expectRows(rows);
  },
);

test("events are applied again, and harmlessly, where a run has left neither a mark nor an entry", async () => {
  const archive = await openArchive({ events: inserts(reading(1), reading(2)) });
  const job = await jobOf(archive);
  await archive.history.append(deletes(reading(2)));
  await job(0, 3);
  await archive.history.append(inserts(reading(2)));
  await archive.expectAll([reading(1), reading(2)]);
  await job();
  await archive.expectRows([reading(1), reading(2)]);
});

test("a job applies scattered events, and stops at late ones, the guard, a changed history and a new definition", async () => {
  const days = [1, 5, 9, 14, 20, 28].map((day) => reading(day));
  const archive = await openArchive({ system: "pg", events: inserts(days[0]) });
  const { history, lakehouse } = archive;
  const job = await jobOf(archive, { maxRemoved: 1 });
  await history.append(inserts(...days.slice(2)));
  await job();
  await history.append(inserts(days[1]), history.firstFlush());
  const { problem } = await refreshByJob(archive.project);
  expect(problem?.code).toBe("BEYOND_THE_JOB");
  await takeAdvice(archive.project, problem?.hint, "metrics");
  await archive.expectRows(days);

  await history.append(deletes(days[0], days[1]));
  await expect(job()).rejects.toThrow(/metrics: The history removes 2 row.*--keep-removed/);
  archive.settings.maxRemoved = 1;
  await archive.refresh({ removals: "keep" });
  await history.append(transaction([], [reading(2)]));
  await job();

  await lakehouse.query({
    render: () => "ALTER TABLE lake.cdf.lb__shadow_metrics_history ADD COLUMN extra INT",
  } as never);
  await expect(job()).rejects.toThrow("Run `coldtier deploy-views metrics` to migrate");
  await archive.deploy({ removals: "keep" });
  await expect(job()).rejects.toThrow("another definition");
  await archive.expectRows([reading(2), ...days]);
});

// A runs to its statement `a`, events arrive, B runs to `b`, A ends, and B ends.
test.for([1, 2, 3].flatMap((a) => [1, 2, 3, 4].map((b) => ({ a, b, adds: (a + b) % 2 === 0 }))))(
  "two runs of the job that overlap skip no event: %o",
  async ({ a, b, adds }) => {
    const archive = await openArchive({ events: inserts(reading(1), reading(1)) });
    const [first, second] = [await jobOf(archive), await jobOf(archive)];
    await archive.history.append(transaction([reading(1)], [reading(2)]));
    await first(0, a);
    await archive.history.append(adds ? inserts(reading(9)) : deletes(reading(2)));
    await second(0, b);
    await first(a);
    await second(b);
    // With a stale survey, a run leaves its events to the next.
    await second();
    await archive.expectRows(adds ? [reading(1), reading(2), reading(9)] : [reading(1)]);
  },
);

test("a job's second task finishes its own run with its old survey, starts no other, and logs nothing without one", async () => {
  const archive = await openArchive({ events: inserts(reading(1)) });
  const job = await jobOf(archive);
  await archive.history.append(inserts(reading(2), reading(3)));
  await job(0, 3);
  await archive.history.append(deletes(reading(2)));
  await job(1);
  await archive.expectRows([reading(1), reading(2), reading(3)]);

  await archive.refresh();
  const state = await readState(archive.project, "metrics");
  await job(1);
  await archive.expectRows([reading(1), reading(3)]);
  expect(await readState(archive.project, "metrics")).toEqual(state);

  const { apply } = await scriptsOf(archive.project, state.definition);
  await archive.history.append(inserts(reading(4)));
  const log = await archive.log();
  const survey = "{{tasks.metrics_survey.output.first_row.survey}}";
  await expect(runSqlFile(archive.lakehouse, apply, { survey })).rejects.toThrow("This task got no survey");
  expect(await archive.log()).toEqual(log);
});

test("an event that turns up behind a job's survey is left to the CLI", async () => {
  const archive = await openArchive({ system: "pg", events: inserts(reading(1)) });
  const job = await jobOf(archive);
  await archive.history.append(inserts(reading(20)));
  await job(0, 1);
  await archive.history.append(deletes(reading(1)), archive.history.firstFlush());
  await job(1);
  await archive.expectRows([reading(1), reading(20)]);
  await expect(job()).rejects.toThrow("(BEYOND_THE_JOB)");
  await archive.refresh();
  await archive.expectRows([reading(20)]);
});

test("a migration that a job's run overtakes stops, and the next one loses nothing", async () => {
  const archive = await openArchive({ events: inserts(reading(1)) });
  const job = await jobOf(archive);
  await createHistory(archive.lake, { name: "lb__shadow_metrics_history_1", events: inserts(reading(3)) });
  const overtaken = intercepted(archive.lake, async ({ text, run }) => {
    if (/^INSERT.*'state', 'migrating'/s.test(text)) {
      await archive.history.append(inserts(reading(2)), archive.history.firstFlush());
      await job();
    }
    return run();
  });
  expect((await deployViews(projectOn(overtaken))).tables[0].problem).toEqual(
    problemLike("OVERTAKEN", "Another refresh started at the same moment", "Run it again"),
  );
  await archive.expectRows([reading(1), reading(2)]);
  expect((await archive.deploy()).outcome).toBe("migrated");
  await archive.expectRows([reading(1), reading(2), reading(3)]);
});

test("a refresh whose every MERGE meets another writer gives up, and the next one applies its events", async () => {
  const { lake, history, refresh: again, expectRows } = await openArchive({ events: inserts(reading(1)) });
  await history.append(inserts(reading(2)));
  const conflict = lakehouseFailure(new Error("[DELTA_CONCURRENT_APPEND] Files were added by a concurrent update."));
  const contended = intercepted(lake, ({ text, run }) => (text.startsWith("MERGE") ? Promise.reject(conflict) : run()));
  skipPauses((delay) => delay < 10_000);
  expect((await refresh(projectOn(contended))).tables[0].problem).toEqual(
    problemLike("REFRESH_CONTENDED", "in the way of 12 attempts", "when the other refresh has ended"),
  );
  await expectRows([reading(1)]);
  await again();
  await expectRows([reading(1), reading(2)]);
});
