import assert from "node:assert/strict";
import { deployViews, refresh } from "../src/index.ts";
import { type Columns, createHistory, METRICS, rowsOf } from "../test/support/history.ts";
import { jobOf } from "../test/support/job.ts";
import { openLake, projectOn } from "../test/support/lake.ts";
import { alternate, type Benchmark, isTiny, ratio } from "./harness.ts";

/** The CPU time of a one-event refresh on DuckDB, where planning is all that it costs. */
export const benchmark: Benchmark = async (scale) => {
  const added = isTiny(scale) ? 4 : 32;
  const [wide, plain] = [await afterAdding(added), await afterAdding(0)];
  try {
    const cpu = await alternate(
      { ...scale, rounds: scale.rounds * 3 },
      { cli: wide.byCli, cliPlain: plain.byCli, job: wide.byJob, jobPlain: plain.byJob },
    );
    for (const each of [wide, plain]) await each.check();
    const against = (work: string, ours: number, theirs: number) =>
      ratio({ work, against: "after none" }, { ours, theirs, unit: "ms of CPU" }, { atMost: 1.5 });
    return [
      against(`the CLI's refresh of one event after ${added} added columns (DuckDB)`, cpu.cli, cpu.cliPlain),
      against("the job's SQL, the same", cpu.job, cpu.jobPlain),
    ];
  } finally {
    for (const each of [wide, plain]) await each.close();
  }
};

/** Each new history lacks the earlier rows, as after a prune, so the archive inherits one from every set of columns. */
async function afterAdding(added: number) {
  const lake = await openLake("embedded");
  const project = projectOn(lake);
  let [columns, rows]: [Columns, number] = [METRICS, 0];
  function nextEvent() {
    const [, ...others] = Object.keys(columns);
    const time = new Date(Date.UTC(2024, 0, ++rows)).toISOString();
    return [["insert", rows, rows, [time, ...others.map(() => "1")]]];
  }
  const history = await createHistory(lake, { columns, events: nextEvent() });
  const deploy = async () => assert.equal((await deployViews(project)).tables[0].problem, undefined);
  await deploy();
  for (let number = 0; number < added; number++) {
    columns = { ...columns, [`added_${number}`]: "INT" };
    await history.overwrite(nextEvent(), columns);
    await deploy();
  }

  const cpuOf = (run: () => Promise<unknown>) => async () => {
    await history.append(nextEvent());
    const before = process.cpuUsage();
    await run();
    const { user, system } = process.cpuUsage(before);
    return (user + system) / 1000;
  };
  return {
    byCli: cpuOf(() => refresh(project)),
    byJob: cpuOf(await jobOf({ project })),
    check: async () => assert.equal((await rowsOf(lake, "metrics_archive", METRICS)).length, rows),
    close: lake.close,
  };
}
