import { describe, expect, test } from "vitest";
import { POLICY, writeProperties } from "../../../src/archive/properties.ts";
import { literal, qualified, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { createHistory } from "../../support/history.ts";

const days = (...numbers: number[]) => numbers.map((day) => reading(day));
const five = () => inserts(...days(1, 2, 3, 4, 5));

describe.for(["cli", "job"] as const)("run by the %s", (runner) => {
  const open = (options) => openArchive({ ...options, runner });

  test("names the count, the range and the two ways on, and --allow-removals applies them", async () => {
    const { history, refresh, expectRows, log } = await open({ events: five(), settings: { maxRemoved: 2 } });
    await history.append([...deletes(...days(1, 2)), ...deletes(reading(4)), ...inserts(reading(6))]);
    for (const flags of [{ dryRun: true }, undefined]) {
      const { problem } = await refresh(flags);
      expect(problem).toMatchObject({ code: "REMOVALS", kind: "check" });
      expect(problem?.message).toMatch(/removes 3 row.*2026-01-01.* to 2026-01-04.*max_removed \(2\)/);
      expect(problem?.hint).toMatch(/refresh metrics --keep-removed.*refresh metrics --allow-removals/);
    }
    await expectRows(days(1, 2, 3, 4, 5));

    await refresh({ removals: "allow" });
    await expectRows(days(3, 5, 6));
    expect(await log()).toEqual([
      { outcome: "done", events_read: "5", rows_added: "5", rows_removed: "0", reason: null },
      { outcome: "stopped", events_read: "4", rows_added: null, rows_removed: null, reason: "REMOVALS" },
      { outcome: "done", events_read: "4", rows_added: "1", rows_removed: "3", reason: null },
    ]);
  });

  test.for([
    ["lb__shadow_metrics_history", 10_000, "done"],
    ["lb__shadow_metrics_history", 10_001, "stopped"],
    ["lb_metrics_history", 10_001, "done"],
  ] as const)("by default %s with %i removals is %s", async ([name, removed, outcome]) => {
    const { history, lakehouse, refresh } = await open({ name, events: five() });
    await lakehouse.query(
      sql`INSERT INTO ${qualified(history.table)}
        SELECT change, xid, xid, '2027-01-01', xid * 100000 + range, '2026-06-01', 'x', range
        FROM range(${literal(removed)}), (VALUES ('insert', 899), ('delete', 900)) AS steps (change, xid)`,
    );
    expect((await refresh()).outcome).toBe(outcome);
  });

  test("a transaction counts whole across flushes, and is kept whole, also through --full", async () => {
    const { history, refresh, expectRows } = await open({ events: five(), settings: { maxRemoved: 2 } });
    const prune = deletes(...days(1, 2, 3, 4));
    await history.append(prune.slice(0, 2));
    expect(await refresh()).toMatchObject({ rowsRemoved: 2 });
    await history.append(prune.slice(2, 3));
    expect((await refresh()).outcome).toBe("stopped");
    await refresh({ removals: "keep" });
    await history.append(prune.slice(3));
    expect((await refresh()).problem?.code).toBe(runner === "job" ? "BEYOND_THE_JOB" : undefined);
    expect((await refresh({})).outcome).toBe("done");
    await refresh({ full: true });
    await expectRows(days(1, 2, 3, 4, 5));
  });

  test("inserts in an earlier flush offset the same transaction's deletes", async () => {
    const { history, refresh } = await open({ events: five(), settings: { maxRemoved: 0 } });
    const moved = transaction(days(1, 2), days(6, 7));
    await history.append(moved.slice(2));
    await refresh();
    await history.append(moved.slice(0, 2));
    expect(await refresh()).toMatchObject({ outcome: "done", rowsRemoved: 2 });
  });

  test("a transaction id that comes round again is not taken for the kept one", async () => {
    const { history, refresh, expectRows } = await open({ events: five(), settings: { maxRemoved: 1 } });
    await history.append(transaction(days(1, 2), [], 500));
    await refresh({ removals: "keep" });
    await history.append([["delete", "900000000000", 500, reading(3)]]);
    await refresh();
    await expectRows(days(1, 2, 4, 5));
  });

  test.for(["TIMESTAMP", "TIMESTAMP_NTZ", "DATE"] as const)(
    "retention guards old rows by a %s, and only them",
    async (type) => {
      const ago = (amount: number) => [new Date(Date.now() - amount * 86_400_000).toISOString().slice(0, 10)];
      const [old, other, recent] = [ago(40), ago(41), ago(20)];
      const { history, refresh, expectRows } = await open({
        columns: { time: type },
        events: inserts(old, other, recent),
        settings: { retentionSeconds: 30 * 86_400 },
      });
      await history.append(transaction([other], [other]));
      expect((await refresh()).outcome).toBe("done");

      await history.append([...deletes(old), ...deletes(recent)], `${ago(0)} 00:00:00`);
      expect((await refresh()).problem?.message).toMatch(new RegExp(`1 row.*${old}.*older than retention \\(30d\\)`));
      await refresh({ removals: "keep" });
      await expectRows([old, other, recent]);
    },
  );

  test("late events cannot slip past it, nor bring back what it has passed", async () => {
    const { history, refresh, expectRows } = await open({
      system: "pg",
      events: five(),
      settings: { maxRemoved: 1 },
    });
    for (const day of [1, 2]) {
      await history.append(deletes(reading(day)));
      await refresh();
    }
    await history.append(inserts(reading(6)), history.firstFlush());
    expect(await refresh({})).toMatchObject({ outcome: "done", rowsAdded: 1 });

    await history.append(deletes(...days(3, 4)), history.firstFlush());
    expect((await refresh({})).problem?.message).toContain("removes 2 row");
    await refresh({ removals: "keep" });
    await expectRows(days(3, 4, 5, 6));
  });

  test("a kept row is taken over by an equal insert, and no delete reaches it before", async () => {
    const { history, refresh, expectRows } = await open({ events: five(), settings: { maxRemoved: 1 } });
    await history.append(deletes(...days(1, 2)));
    await refresh({ removals: "keep" });
    await history.append([...inserts(reading(1)), ...deletes(reading(2))]);
    await refresh();
    await expectRows(days(1, 2, 3, 4, 5));
    await history.append(deletes(reading(1)));
    await refresh();
    await expectRows(days(2, 3, 4, 5));
  });

  test("a reload that is kept half-way doubles nothing once its inserts arrive", async () => {
    const archive = await open({ events: five() });
    const reload = transaction(days(1, 2, 3, 4, 5), days(4, 5));
    await archive.history.append(reload.slice(0, 6));
    await archive.refresh({ removals: "keep" });
    await archive.history.append(reload.slice(6));
    await archive.refresh();
    await archive.expectRows(days(1, 2, 3, 4, 5));
  });

  test.for(["current", "pg"] as const)(
    "without Postgres, a keep still tells an update from a prune (%s)",
    async (system) => {
      const changed = (day: number) => reading(day, "d1", "9");
      const plain = await open({ system, events: five() });
      const [prune, preimage, postimage] = transaction(days(1, 2), [changed(2)]);
      await plain.history.append([
        prune,
        preimage.with(0, "update_preimage"),
        postimage.with(0, "update_postimage"),
      ] as never);
      await plain.history.append(transaction(days(3), [changed(3)]));
      await plain.refresh({ removals: "keep" });
      await plain.expectRows([reading(1), changed(2), changed(3), ...days(4, 5)]);

      const keyed = await open({ system, events: five(), settings: { key: ["time", "device"] } });
      await keyed.history.append(transaction(days(1, 2), [changed(2)]));
      await keyed.refresh({ removals: "keep" });
      await keyed.history.append(deletes(changed(2)));
      await keyed.refresh();
      await keyed.expectRows(days(1, 3, 4, 5));
    },
  );
});

test("the first refresh of an empty archive only warns", async () => {
  const events = [...five(), ...deletes(...days(1, 2))];
  const { project, expectRows } = await openArchive({ events, settings: { maxRemoved: 1 } });
  expect(project.warnings()).toEqual([expect.stringMatching(/removes 2 row.*first refresh/)]);
  await expectRows(days(3, 4, 5));
});

test("a new history's first run obeys LakeTS' policy", async () => {
  const { project, history, deploy, expectRows } = await openArchive({ events: five() });
  await writeProperties(project, "metrics", { [POLICY]: "86400" });
  await history.overwrite([...five(), ...deletes(reading(1))]);
  expect((await deploy()).problem?.message).toContain("older than retention (1d)");
  await expectRows(days(1, 2, 3, 4, 5));
});

test("a drain obeys it", async () => {
  const { lake, history, deploy, refresh, expectRows } = await openArchive({
    events: five(),
    settings: { maxRemoved: 1 },
  });
  await history.append(deletes(...days(1, 2)));
  await createHistory(lake, { name: "lb__shadow_metrics_history_1", events: inserts(reading(5)) });
  expect((await deploy()).problem).toMatchObject({
    code: "REMOVALS",
    hint: expect.stringContaining("deploy-views metrics --keep-removed"),
  });
  expect((await deploy({ removals: "keep" })).outcome).toBe("migrated");
  await refresh({ full: true });
  await expectRows(days(1, 2, 3, 4, 5));
});
