import fc from "fast-check";
import { expect } from "vitest";
import { readState } from "../../../src/archive/state.ts";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { refresh } from "../../../src/refresh/refresh.ts";
import type { ColumnType } from "../../../src/sql/types.ts";
import { intercepted, killedAfter } from "../../support/faults.ts";
import { asPrinted, createHistory, type Event, type History, rowsOf } from "../../support/history.ts";
import { jobOf, refreshByJob } from "../../support/job.ts";
import { type Lake, ON_DUCKDB, openLake, projectOn } from "../../support/lake.ts";
import { archiveOf, type Change, type Row, viewOf } from "./model.ts";

// Few values, so that twins and repeated keys are common.
const TIMES = [
  "2025-01-01 00:00:00Z",
  "2026-01-01 00:00:00Z",
  "2026-01-01 00:00:00.000001Z",
  "2026-01-03 00:00:00Z",
  null,
];
const DEVICES = ["d1", "", null];
const READINGS = ["1.5", "NaN", null];
const EXTRAS = ["1", "2", null];

const pick = fc.nat(59);
const write = fc.record({
  verb: fc.constantFrom("insert", "insert", "insert", "twin", "update", "update", "touch", "delete", "stray delete"),
  picks: fc.array(pick, { minLength: 5, maxLength: 5 }),
});
const transaction = fc.array(write, { minLength: 1, maxLength: 5 });
const kill = fc.option(fc.nat(7), { nil: undefined, freq: 2 });

const action = fc.oneof(
  {
    weight: 5,
    arbitrary: fc.record({
      do: fc.constant("write"),
      transaction,
      split: fc.option(pick),
      slow: fc.boolean(),
      late: fc.boolean(),
    }),
  },
  {
    weight: 3,
    arbitrary: fc.record({
      do: fc.constant("refresh"),
      full: fc.boolean(),
      kill: fc.option(fc.nat(3), { nil: undefined, freq: 2 }),
    }),
  },
  {
    weight: 1,
    arbitrary: fc.record({ do: fc.constant("interleave"), transaction, at: fc.nat(5), late: fc.boolean() }),
  },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("retention"), picks: fc.array(pick, { maxLength: 3 }) }) },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("prune"), amount: pick, reloads: fc.boolean(), kill }) },
  {
    weight: 2,
    arbitrary: fc.record({
      do: fc.constant("overwrite"),
      change: fc.constantFrom("add", "add", "drop", "retype", "widen"),
      transaction,
      kill,
    }),
  },
  {
    weight: 2,
    arbitrary: fc.record({ do: fc.constant("restart"), backfilled: pick, transaction, kill, deploys: fc.boolean() }),
  },
);

export const workloads = (most: number) =>
  fc.record({
    system: fc.constantFrom("current", "pg", "beta"),
    images: fc.boolean(),
    /** Who runs each refresh that needs no flag, in turn. */
    runners: fc.array(fc.constantFrom("job", "job", "cli"), { minLength: 1, maxLength: 4 }),
    first: transaction,
    actions: fc.array(action, { minLength: Math.ceil(most / 2), maxLength: most }),
  });

/** Plays a workload against a lakehouse and the model, and compares `_all` after every step, and the rest after a refresh. */
export async function play({ system, keyed, images, runners, first, actions }) {
  const lake = await openLake();
  const key = keyed ? ["time", "device"] : undefined;
  const on = (target: Lake, maxRemoved?: number) =>
    projectOn(target, { tables: { metrics: { time: "time", key, maxRemoved } } });

  let columns: { id: string; name: string; type: ColumnType; values: (string | null)[] }[] = [
    { id: "time", name: "time", type: "TIMESTAMP", values: TIMES },
    { id: "device", name: "device", type: "STRING", values: DEVICES },
    { id: "cpu", name: "cpu", type: "DOUBLE", values: READINGS },
  ];
  const ids = () => columns.map(({ id }) => id);
  const types = () => Object.fromEntries(columns.map(({ name, type }) => [name, type]));
  const valuesOf = (row: Row) => ids().map((id) => row[id] ?? null);

  let shadow: Row[] = [];
  let changes: Change[] = [];
  let inherited: Row[] = [];
  const kept = new Set<number>();
  let [xid, lsn, slowLsn, arrival, restarts] = [0, 1_000_000, 1_000_000, 0, 0];
  let history: History;
  let mustDeploy = true;

  function eventsOf(steps: [1 | -1, Row, string?][], { slow = false } = {}): Event[] {
    xid++;
    // A slow transaction arrives after others, with lower LSNs than theirs.
    if (slow) slowLsn -= 1000;
    return steps.map(([sign, row, image], index) => {
      const at = slow ? slowLsn + index : lsn++;
      changes.push({ sign, xid, row, place: system === "current" ? arrival++ : at });
      return [(images && image) || (sign === 1 ? "insert" : "delete"), at, xid, valuesOf(row)];
    });
  }

  function transact(writes, options = {}) {
    const steps = writes.flatMap(({ verb, picks }) => {
      const fresh = Object.fromEntries(
        columns.map(({ id, values }, index) => [id, values[picks[index % 4] % values.length]]),
      );
      const index = picks[4] % shadow.length;
      const old = shadow[index];
      if (verb === "stray delete") return [[-1, { ...fresh, time: "2020-01-01 00:00:00Z" }]];
      if (verb === "insert" || !old) return shadow.push(fresh) && [[1, fresh]];
      if (verb === "twin") return shadow.push(old) && [[1, old]];
      if (verb === "delete") return shadow.splice(index, 1) && [[-1, old]];
      const { id } = columns[picks[3] % columns.length];
      shadow[index] = verb === "touch" ? old : { ...old, [id]: fresh[id] };
      return [
        [-1, old, "update_preimage"],
        [1, shadow[index], "update_postimage"],
      ];
    });
    return eventsOf(steps, options);
  }

  const expectedArchive = () => archiveOf(inherited, changes, kept, ids(), key);

  function beginGeneration() {
    inherited = expectedArchive().map((row) => ({ ...row }));
    changes = [];
    mustDeploy = true;
  }

  let refreshes = 0;
  const jobsTurn = () => !mustDeploy && runners[refreshes++ % runners.length] === "job";

  async function settle({ full = false, kill = undefined, removals = undefined, target = lake } = {}) {
    if (!full && !removals && target === lake && jobsTurn()) {
      // The job leaves late events, and the rest of a kept transaction, to the CLI.
      const { problem } = await refreshByJob(on(lake));
      expect(problem?.code).toBeOneOf([undefined, "BEYOND_THE_JOB"]);
      if (problem) expect((await refresh(on(lake))).tables[0].outcome).toBe("done");
      return;
    }
    const command = mustDeploy ? deployViews : refresh;
    const maxRemoved = removals && 0;
    if (kill !== undefined) await command(on(killedAfter(lake, kill), maxRemoved), { full, removals }).catch(() => {});
    const { tables } = await command(on(target, maxRemoved), { full, removals });
    expect(tables.map(({ problem }) => problem)).toEqual([undefined]);
    mustDeploy = false;
  }

  const printed = (rows: Row[]) => asPrinted(lake, rows.map(valuesOf), types());

  /** Until a new history is deployed, the view goes on with the old one. */
  async function compareAll() {
    if (mustDeploy) return;
    // Where the job would stop, it is the archive as it stands.
    const stands =
      hasLate || (await readState(on(lake), "metrics")).recomputes
        ? [await rowsOf(lake, "metrics_archive", types())]
        : [];
    expect(await rowsOf(lake, "metrics_all", types())).toBeOneOf([await printed(expectedArchive()), ...stands]);
  }

  async function compare() {
    hasLate = false;
    expect(await rowsOf(lake, "metrics_current", types())).toEqual(await printed(viewOf(changes, ids(), key)));
    expect(await rowsOf(lake, "metrics_archive", types())).toEqual(await printed(expectedArchive()));
  }

  /** Without `_sort_by`, a flush may carry a `_timestamp` that the cursor has passed. */
  let hasLate = false;
  /** A late event has no place in the order, and only that says whether a held row was taken over and then deleted. */
  function append(events: Event[], late: boolean) {
    const mayBeLate = inherited.length + kept.size === 0 || events.every(([change]) => /insert|post/.test(change));
    const isLate = late && mayBeLate && system !== "current" && !mustDeploy;
    hasLate ||= isLate && events.length > 0;
    return history.append(events, isLate ? history.firstFlush() : undefined);
  }

  const perform = {
    async write({ transaction, split, slow, late }) {
      const events = transact(transaction, { slow });
      // Half of a transaction may take over a key that the whole leaves alone, so that split has no one right answer.
      const cut = split === null || (keyed && inherited.length + kept.size > 0) ? 0 : split % events.length;
      await append(events.slice(0, cut), late);
      if (cut > 0) await settle();
      await append(events.slice(cut), late);
    },
    async refresh({ full, kill }) {
      if (kill !== undefined && jobsTurn())
        return (await jobOf({ project: on(lake) }))(0, kill + 1).catch(({ message }) =>
          expect(message).toContain("(BEYOND_THE_JOB)"),
        );
      if (kill !== undefined && !mustDeploy)
        return void (await refresh(on(killedAfter(lake, kill)), { full }).catch(() => {}));
      await settle({ full });
      await compare();
    },
    async interleave({ transaction, at, late }) {
      if (mustDeploy) await settle();
      const target = intercepted(lake, async ({ index, run }) => {
        if (index === at) await append(transact(transaction), late);
        return run();
      });
      await settle({ target });
    },
    // Retention drops rows from the table without an event, so the next snapshot or backfill may lack them.
    async retention({ picks }) {
      for (const each of picks) shadow.splice(each % Math.max(shadow.length, 1), 1);
    },
    async prune({ amount, reloads, kill }) {
      if (shadow.length === 0) return;
      await settle();
      const pruned = shadow.splice(0, 1 + (amount % shadow.length));
      // Under a key, a reload of a pruned row's rival would be an update of it.
      const reloaded = reloads && !keyed ? shadow : [];
      const steps = [...[...pruned, ...reloaded].map((row) => [-1, row]), ...reloaded.map((row) => [1, row])];
      await history.append(eventsOf(steps));
      kept.add(xid);
      await settle({ removals: "keep", kill });
    },
    async overwrite({ change, transaction, kill }) {
      // Only Delta can drain what an overwrite has replaced.
      if (ON_DUCKDB || mustDeploy) await settle();
      beginGeneration();
      const last = columns[columns.length - 1];
      const extra = { id: `extra ${xid}`, values: EXTRAS };
      if (change === "drop" && columns.length > 2) columns = columns.slice(0, -1);
      else if (change === "widen" && last.type === "INT") columns = columns.with(-1, { ...last, type: "BIGINT" });
      else if (change === "retype" && columns.length > 2) {
        columns = columns.with(-1, { ...extra, name: last.name, type: last.type === "STRING" ? "INT" : "STRING" });
      } else columns = [...columns, { ...extra, name: `extra${columns.length}`, type: "INT" }];
      shadow = shadow.map((row, index) =>
        Object.fromEntries(ids().map((id) => [id, id in row ? row[id] : EXTRAS[index % 3]])),
      );
      await history.overwrite([...eventsOf(shadow.map((row) => [1, row])), ...transact(transaction)], types());
      await settle({ kill });
      await compare();
    },
    async restart({ backfilled, transaction, kill, deploys }) {
      beginGeneration();
      const rest = shadow.splice(backfilled % (shadow.length + 1));
      const events = [...eventsOf(shadow.map((row) => [1, row])), ...transact(transaction)];
      history = await createHistory(lake, {
        name: `lb__shadow_metrics_history_${++restarts}`,
        system,
        columns: types(),
        events,
      });
      if (deploys) await settle({ kill });
      shadow.push(...rest);
      await history.append(eventsOf(rest.map((row) => [1, row])));
    },
  };

  try {
    history = await createHistory(lake, { system, events: transact(first) });
    await settle();
    for (const each of actions) {
      await perform[each.do](each);
      await compareAll();
    }
    await settle();
    await compare();
  } finally {
    await lake.close();
  }
}
