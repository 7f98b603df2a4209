import { expect, test } from "vitest";
import { refresh } from "../../../src/refresh/refresh.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { intercepted, killedAfter } from "../../support/faults.ts";
import { projectOn } from "../../support/lake.ts";

test("a MERGE that arrives late writes nothing, and fails on an overwritten history with nothing to write", async () => {
  const { lake, history, expectRows } = await openArchive({ events: inserts(reading(1)) });
  const merges: { text: string; run: () => Promise<unknown> }[] = [];
  const recorded = intercepted(lake, (statement) => {
    if (statement.text.startsWith("MERGE")) merges.push(statement);
    return statement.run();
  });
  for (const events of [inserts(reading(2)), deletes(reading(2))]) {
    await history.append(events);
    await refresh(projectOn(recorded));
  }
  // Delta plans a MERGE that only inserts in a way of its own.
  expect(merges.map(({ text }) => text.includes("THEN DELETE"))).toEqual([false, true]);

  await merges[0].run();
  await history.overwrite(inserts(reading(9)));
  for (const { run } of merges) await expect(run()).rejects.toThrow("The history changed during the refresh");
  await expectRows([reading(1)]);
});

test("a run reports its rows also when another runner's MERGE wrote them", async () => {
  const { lake, history, log } = await openArchive({ events: inserts(reading(1)) });
  await history.append(transaction([reading(1)], [reading(2), reading(3)]));
  const overtaken = intercepted(lake, async ({ text, run }) => {
    // The other runner applies the same events, and dies after its MERGE.
    if (text.startsWith("MERGE")) await refresh(projectOn(killedAfter(lake, 1)));
    return run();
  });
  expect((await refresh(projectOn(overtaken))).tables).toMatchObject([
    { outcome: "done", rowsAdded: 2, rowsRemoved: 1 },
  ]);
  expect(await log()).toMatchObject([
    { events_read: "1", rows_added: "1", rows_removed: "0" },
    { events_read: "3", rows_added: "2", rows_removed: "1" },
  ]);
});
