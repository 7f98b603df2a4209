import { readdirSync, readFileSync } from "node:fs";
import { test } from "vitest";
import { deployViews } from "../../src/migrate/deploy.ts";
import { refresh } from "../../src/refresh/refresh.ts";
import { asPrinted, createHistory, rowsOf } from "../support/history.ts";
import { refreshByJob } from "../support/job.ts";
import { ON_DUCKDB, openLake, projectOn } from "../support/lake.ts";

const folder = new URL("../cases/", import.meta.url);
const files = readdirSync(folder).filter((file) => file.endsWith(".json"));

const runs = files.flatMap((file) => ["cli", "job"].map((runner) => [file, runner]));

test.concurrent.for(runs)("%s, by the %s", async ([file, runner], { expect, onTestFinished }) => {
  const spec = JSON.parse(readFileSync(new URL(file, folder), "utf8"));
  const lake = await openLake();
  onTestFinished(() => lake.close());
  const { time, key, latest_by, max_removed } = spec.config;
  const settings = { time, key, latestBy: latest_by, maxRemoved: max_removed, history: undefined };
  const project = projectOn(lake, { tables: { [spec.table]: settings } });
  const refreshed = async () =>
    runner === "job" ? refreshByJob(project, spec.table) : (await refresh(project)).tables[0];
  const system = spec.system_columns;
  let { columns } = spec;
  let history: Awaited<ReturnType<typeof createHistory>>;
  const rows = (suffix: string) => rowsOf(lake, `${spec.table}_${suffix}`, columns);

  for (const [index, step] of spec.steps.entries()) {
    const { events } = step;
    columns = step.columns ?? columns;
    settings.history = step.history ?? settings.history;
    if (index === 0 || step.history) {
      history = await createHistory(lake, { name: step.history ?? spec.history, columns, system, events });
    } else if (step.overwrite) await history.overwrite(events, columns);
    else await history.append(events);
    if (step.unrefreshed) continue;

    const command = index === 0 || step.overwrite || step.history ? deployViews : refresh;
    // On Spark the view takes seconds to plan, so once a case is enough.
    if (command === refresh && !step.stops && (ON_DUCKDB || step === spec.steps.at(-1))) {
      const wanted = await asPrinted(lake, step.archive ?? step.current, columns);
      expect(await rows("all"), `all before the refresh of step ${index}`).toEqual(wanted);
    }
    if (step.stops) {
      const before = await rows("archive");
      expect(await refreshed()).toMatchObject({ outcome: "stopped", problem: { kind: "check" } });
      expect(await rows("archive")).toEqual(before);
    }
    const removals = { "--keep-removed": "keep", "--allow-removals": "allow" }[step.stops];
    const results =
      command === refresh && !removals ? [await refreshed()] : (await command(project, { removals })).tables;
    expect(results.map(({ problem }) => problem)).toEqual([undefined]);
    // A second refresh changes nothing. On Spark, once a case is enough.
    if (ON_DUCKDB || step === spec.steps.at(-1)) {
      expect(await refreshed()).toEqual({
        table: spec.table,
        outcome: "done",
        eventsRead: 0,
        rowsAdded: 0,
        rowsRemoved: 0,
      });
    }

    const expected = { current: step.current, archive: step.archive ?? step.current, latest: step.latest };
    for (const [suffix, wanted] of Object.entries(expected)) {
      if (wanted)
        expect(await rows(suffix), `${suffix} at step ${index}`).toEqual(await asPrinted(lake, wanted, columns));
    }
  }
});
