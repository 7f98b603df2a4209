import assert from "node:assert/strict";
import { takeClaims } from "../src/archive/claims.ts";
import { commitSeals, lastWholeRun } from "../src/archive/seals.ts";
import { readState } from "../src/archive/state.ts";
import { deployViews } from "../src/migrate/deploy.ts";
import { refresh } from "../src/refresh/refresh.ts";
import { literal, qualified, sql } from "../src/sql/fragment.ts";
import { openLake, projectOn } from "../test/support/lake.ts";
import { alternate, type Benchmark, ratio, seconds, size } from "./harness.ts";
import { BLOCKS_A_DAY, createReadings, rankedQuery } from "./readings.ts";

const [DAYS, PRUNED_DAYS] = [55, 45];
/** The days of a refresh that are pruned, and those that are new. Nine sealed days are left for it. */
const HALF = 3;

/** The view and the refresh on a history that is nearly half a prune's deletes. */
export const benchmark: Benchmark = async (scale) => {
  const lake = await openLake("real");
  try {
    const blocksADay = Math.max(10, BLOCKS_A_DAY * scale.factor);
    const readings = await createReadings(lake, "metrics", blocksADay);
    const project = projectOn(lake, { tables: { metrics: { prune: true } } });
    const output = (name: string) => qualified({ ...lake.config.outputSchema, name: `metrics_${name}` });
    const refreshed = async () => assert.equal((await refresh(project)).tables[0].problem, undefined);
    await readings.addDays(DAYS);
    await deployViews(project);

    const state = await readState(project, "metrics");
    const iso = (day: number) => new Date(readings.dayOf(day) * 1000).toISOString().replace("Z", "000Z");
    const claims = await takeClaims(project, state.definition, [
      { from: iso(0), to: iso(DAYS - 1), run: lastWholeRun(state) },
    ]);
    await commitSeals(
      project,
      state,
      claims.map((claim) => ({ ...claim, basis: "shadow" })),
    );
    await readings.prune(0, PRUNED_DAYS);
    await deployViews(project);

    const events = size(readings.events());
    const day = (number: number) => sql`timestamp_seconds(${literal(readings.dayOf(number))})`;
    const recent = sql`SELECT count(*) AS n FROM ${output("current")} WHERE time >= ${day(DAYS - 1)}`;
    const views = await alternate(
      scale,
      {
        view: () => seconds(() => readings.check(output("current"), { lacksPruned: true })),
        ranked: () =>
          seconds(() => readings.check(sql`(${rankedQuery(qualified(readings.history))})`, { lacksPruned: true })),
        recent: () =>
          seconds(async () => assert.equal(Number((await lake.lakehouse.query(recent))[0].n), blocksADay * 100)),
      },
      { warmUps: 1 },
    );

    let next = PRUNED_DAYS;
    const refreshes = await alternate(
      { ...scale, rounds: Math.min(scale.rounds, 3) },
      {
        async halved() {
          await readings.prune(next, HALF);
          next += HALF;
          return readings.addDays(HALF).then(() => seconds(refreshed));
        },
        inserts: () => readings.addDays(2 * HALF).then(() => seconds(refreshed)),
      },
      { warmUps: 0 },
    );
    await readings.check(output("archive"));

    const ranked = "ROW_NUMBER on (time, device)";
    return [
      ratio(
        { work: `aggregate over \`_current\`, ${events} events of which 45% are a prune's`, against: ranked },
        { ours: views.view, theirs: views.ranked },
        { atMost: 1 },
      ),
      ratio(
        { work: "its newest day through the view", against: "the whole view" },
        { ours: views.recent, theirs: views.view },
        { atMost: 0.5 },
      ),
      ratio(
        {
          work: `the CLI's refresh of ${size(2 * HALF * blocksADay * 101)} events, half of them a prune's deletes`,
          against: "of as many new readings",
        },
        { ours: refreshes.halved, theirs: refreshes.inserts },
        { atMost: 1 },
      ),
    ];
  } finally {
    await lake.close();
  }
};
