import { expect, test } from "vitest";
import { deployViews, refresh } from "../../../src/index.ts";
import { deletes, inserts, reading } from "../../support/archive.ts";
import { commentsOn } from "../../support/comments.ts";
import { intercepted, Killed, killedAfter } from "../../support/faults.ts";
import { createHistory, METRICS } from "../../support/history.ts";
import { projectOn } from "../../support/lake.ts";
import { COLD, HOT, RENAMES, texts } from "../../support/renames.ts";
import { openRewindable } from "../../support/rewind.ts";
import { text } from "../../support/time-travel.ts";

type Archive = Awaited<ReturnType<typeof openRewindable>>;

/** Kills a deployment after so many writes, and deploys again. Returns whether it had as many. */
async function killAndDeploy({ lake, settings, deploy }: Archive, allowed: number) {
  const dying = killedAfter(lake, allowed);
  await deployViews(projectOn(dying, { tables: { metrics: settings } })).catch(() => {});
  expect((await deploy()).problem, `killed after ${allowed}`).toBeUndefined();
  return dying.died();
}

test("after a kill at any write of a first deployment or a migration, the next run ends exact", async () => {
  const archive = await openRewindable({ events: inserts(reading(1), reading(1), reading(1)), deploy: false });
  const columns = { ...METRICS, cpu: "STRING" } as const;
  const old = (day: number) => [reading(day)[0], "d1", null, "1.5"];
  let rewind = await archive.save();
  for (let allowed = 0, died = true, isFirstWhole = false; died; allowed++) {
    await rewind();
    if (!isFirstWhole) {
      isFirstWhole = !(await killAndDeploy(archive, allowed));
      await archive.history.append(inserts(reading(2)));
      const events = inserts(reading(1, "d1", "x"));
      await createHistory(archive.lake, { name: "lb__shadow_metrics_history_1", columns, events });
      // A migration has more writes than a first deployment, so the rest of its kills start from here.
      if (isFirstWhole) rewind = await archive.save();
    }
    died = await killAndDeploy(archive, allowed);
    await archive.expectRows([[...reading(1, "d1", "x"), "1.5"], old(1), old(1), old(2)], {
      ...columns,
      cpu__v1: "DOUBLE",
    });
    if (!died) expect([isFirstWhole, allowed > 10]).toEqual([true, true]);
  }
});

test.for(RENAMES.filter(([name]) => /one column|chain|again|every/.test(name)))(
  "a rename that was missed is mended, after a kill at any write: %s",
  async ([, renamed, columns, added]) => {
    const rows = [[...COLD, ...added.map(() => null)], ...[HOT, HOT].map((row) => [...row, ...added])];
    // The third twin has yet to be backfilled.
    const waiting = [...HOT, ...added.map(() => null)];
    const archive = await openRewindable({ columns: texts("a", "b"), events: inserts(COLD, HOT, HOT, HOT) });
    await archive.history.overwrite(inserts(rows[1], rows[2]), columns);
    await archive.deploy({ keepBoth: true });
    archive.settings.renamed = renamed;
    const rewind = await archive.save();
    for (const allowed of [2, 3, 4, 5]) {
      await rewind();
      expect(await killAndDeploy(archive, allowed)).toBe(true);
      await archive.expectRows([...rows, waiting], columns);
    }

    await archive.history.append(inserts(rows[1]));
    await archive.refresh({ full: true });
    await archive.expectRows([...rows, rows[1]], columns);
    expect((await archive.deploy()).outcome).toBe("unchanged");
    const names = (await archive.lakehouse.columns(archive.output("archive"))).map(({ name }) => name);
    expect(names.filter((name) => !name.startsWith("_coldtier_")).sort()).toEqual(Object.keys(columns).sort());
  },
);

test("a swap with a dropped and an added column ends exact after a kill at any write", async () => {
  const columns = { ...texts("b", "a", "d"), c: "INT" } as const;
  const archive = await openRewindable({
    columns: texts("a", "b", "c", "d"),
    events: inserts([...COLD, "c1", "d1"], [...HOT, "c2", "d2"]),
    settings: { renamed: { a: "b", b: "a", c: "d" } },
  });
  await archive.history.overwrite(inserts([...HOT, "c2", "7"]), columns);
  const rows = [
    [...COLD, "c1", null, "d1"],
    [...HOT, "c2", "7", "d2"],
  ];
  const rewind = await archive.save();
  for (let allowed = 0; allowed <= 11; allowed++) {
    await rewind();
    expect(await killAndDeploy(archive, allowed)).toBe(true);
    await archive.expectRows(rows, { ...columns, d__v1: "STRING" });
  }
});

test("a user's comment follows a rename, wherever the view's update is killed", async () => {
  const archive = await openRewindable({ events: inserts(reading(1)), settings: { renamed: { cpu: "load" } } });
  const { lake, settings } = archive;
  await archive.lakehouse.query(text("COMMENT ON COLUMN lake.cold.metrics_all.cpu IS 'Mine.'"));
  await archive.history.overwrite(inserts(reading(1)), { time: "TIMESTAMP", device: "STRING", load: "DOUBLE" });
  const rewind = await archive.save();
  for (let [allowed, died] = [0, true]; died; allowed++) {
    await rewind();
    let sent = 0;
    died = false;
    const dying = intercepted(lake, async ({ text, run }) => {
      died ||= /^(BEGIN|COMMENT).*"metrics_all"/s.test(text) && sent++ === allowed;
      return died ? Promise.reject(new Killed()) : run();
    });
    await deployViews(projectOn(dying, { tables: { metrics: settings } })).catch(() => {});
    expect((await archive.deploy()).problem).toBeUndefined();
    expect((await commentsOn(lake, "all")).load, `killed at ${allowed}`).toBe("Mine.");
    if (!died) expect(allowed).toBeGreaterThan(2);
  }
});

test("after a kill at any write, a keep takes the removals that no MERGE has applied, and no others", async () => {
  const days = (...numbers: number[]) => numbers.map((day) => reading(day));
  const archive = await openRewindable({ events: inserts(...days(1, 2, 3, 4, 5)) });
  await archive.history.append(deletes(reading(1)));
  await archive.refresh();
  await archive.history.append(deletes(reading(2)));
  const rewind = await archive.save();
  // The MERGE is a refresh's first write. --full and a keep write to the ledger before it.
  for (const [first, merge] of [
    [{}, 1],
    [{ full: true }, 2],
    [{ removals: "keep" }, Infinity],
  ] as const) {
    for (const allowed of [0, 1, 2]) {
      await rewind();
      await refresh(projectOn(killedAfter(archive.lake, allowed)), first);
      await archive.history.append(deletes(reading(3)));
      expect((await archive.refresh({ removals: "keep" })).problem).toBeUndefined();
      await archive.expectRows(allowed < merge ? days(2, 3, 4, 5) : days(3, 4, 5));
    }
  }
});
