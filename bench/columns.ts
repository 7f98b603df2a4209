import assert from "node:assert/strict";
import { deployViews, refresh } from "../src/index.ts";
import { join, literal, qualified, sql } from "../src/sql/fragment.ts";
import { type Columns, createHistory, METRICS } from "../test/support/history.ts";
import { jobOf } from "../test/support/job.ts";
import { openLake, projectOn } from "../test/support/lake.ts";
import { alternate, type Benchmark, isTiny, ratio, seconds, size } from "./harness.ts";

const ADDED = 32;

/** A refresh of a table that has gained columns in four migrations, against one that has always had them. */
export const benchmark: Benchmark = async (scale) => {
  const events = Math.ceil(100_000 * scale.factor);
  const steps = isTiny(scale) ? [0, ADDED] : [0, 8, 16, 24, ADDED];
  const [grown, plain] = [await withColumns(steps, events), await withColumns([ADDED], events)];
  try {
    const times = await alternate(scale, {
      cli: grown.byCli,
      cliPlain: plain.byCli,
      job: grown.byJob,
      jobPlain: plain.byJob,
    });
    const against = (work: string, ours: number, theirs: number) =>
      ratio({ work, against: "a table that began with them" }, { ours, theirs }, { atMost: 1.5 });
    return [
      against(`the CLI's refresh of ${size(events)} events after ${ADDED} added columns`, times.cli, times.cliPlain),
      against("the job's SQL, the same", times.job, times.jobPlain),
    ];
  } finally {
    for (const each of [grown, plain]) await each.close();
  }
};

/** Each step has so many more columns. Its history lacks the earlier rows, as after a prune, so the archive inherits one from each. */
async function withColumns(steps: number[], events: number) {
  const lake = await openLake("real");
  const project = projectOn(lake);
  const history = await createHistory(lake);
  let rows = 0;
  for (const added of steps) {
    const more = Array.from({ length: added }, (_, number) => [`added_${number}`, "INT"]);
    const columns: Columns = { ...METRICS, ...Object.fromEntries(more) };
    const time = new Date(Date.UTC(2023, 0, ++rows)).toISOString();
    await history.overwrite([["insert", rows, rows, [time, "d1", "1", ...more.map(() => "1")]]], columns);
    assert.equal((await deployViews(project)).tables[0].problem, undefined);
  }

  const archive = qualified({ ...lake.config.outputSchema, name: "metrics_archive" });
  const timed = (run: () => Promise<unknown>) => async () => {
    await lake.lakehouse.query(sql`
      INSERT INTO ${qualified(history.table)}
      SELECT
        'insert', id * 120, CAST(id DIV 100 + 10 AS INT), localtimestamp(), id, timestamp_seconds(1704067200 + id DIV 1000 * 864),
        concat('device-', id % 1000), id % 10007 / 4, ${join(Array.from({ length: ADDED }, (_, number) => sql`CAST(id % ${literal(number + 7)} AS INT)`))}
      FROM range(${literal(rows + 10)}, ${literal(rows + 10 + events)}, 1, 1)
    `);
    rows += events;
    await lake.lakehouse.query(sql`SELECT count(*) FROM ${qualified(history.table)}`);
    const time = await seconds(run);
    assert.equal(Number((await lake.lakehouse.query(sql`SELECT count(*) AS n FROM ${archive}`))[0].n), rows);
    return time;
  };
  return { byCli: timed(() => refresh(project)), byJob: timed(await jobOf({ project })), close: lake.close };
}
