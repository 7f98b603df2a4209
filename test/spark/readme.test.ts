import { readFileSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { displayName } from "../../src/sql/fragment.ts";
import { asPrinted, type Columns, METRICS, rowsOf, type Values } from "../support/history.ts";
import { coldtier, LOOP, openWorkspace } from "../support/readme.ts";
import { ENDPOINT, WAREHOUSE_ID } from "../support/workspace/mock.ts";
import { openWorld, refreshRollup } from "../support/world.ts";

const EXAMPLE = readFileSync("coldtier.yml", "utf8");
const ROLLUP = "rollup_metrics_hourly";
const HOURLY: Columns = { bucket: "TIMESTAMP", device: "STRING", readings: "BIGINT" };

test("the README's loop runs twice over, for both tables of the example configuration", async () => {
  const world = await openWorld();
  const { lake } = world;
  const columns = "time timestamptz NOT NULL, device text, cpu float8";
  await world.createTable({ columns, from: "2026-03-01", to: "2026-03-03", sync: false });
  await world.run(`
    INSERT INTO metrics VALUES
      ('2026-03-01 10:00Z', 'd1', 1.5), ('2026-03-01 10:00Z', 'd1', 1.5),
      ('2026-03-02 10:00Z', 'd2', NULL), ('2026-03-03 10:00Z', 'd1', 3.5);
    SELECT lakets.create_rollup('metrics_hourly', $$
      SELECT date_trunc('hour', time) AS bucket, device, count(*) AS readings FROM metrics GROUP BY 1, 2
    $$, '1 hour', 'metrics');
    SELECT lakets.enable_rollup_invalidation('metrics_hourly')`);
  const mock = await openWorkspace(world);

  async function expectArchives(metrics: Values[], hourly: Values[]) {
    expect(await rowsOf(lake, "metrics_archive")).toEqual(await asPrinted(lake, metrics, METRICS));
    expect(await rowsOf(lake, `${ROLLUP}_archive`, HOURLY)).toEqual(await asPrinted(lake, hourly, HOURLY));
  }
  /** Runs the lines after `init`. Before the re-heat, LakeTS refreshes the RollUp and drops the chunks up to `coldUntil`. */
  async function loop(coldUntil: string) {
    const output: Record<string, string> = {};
    let delivery: Promise<unknown> | undefined;
    for (const line of LOOP.slice(1)) {
      if (line.startsWith("reheat")) {
        await world.run(refreshRollup("metrics_hourly"));
        expect(await world.dropChunks(coldUntil)).toBe(1);
      }
      output[line.split(" ")[0]] = await coldtier(line);
      if (line.startsWith("sync")) delivery = setTimeout(3000).then(() => world.feed.flush());
    }
    await delivery;
    return output;
  }

  expect(LOOP.map((line) => line.split(" ")[0]).join()).toBe(
    "init,sync,deploy-views,deploy-jobs,maintain,verify,reheat",
  );
  expect(await coldtier(LOOP[0])).toContain("Wrote");
  const example = EXAMPLE.replace("main.cdf", displayName(lake.config.historySchema))
    .replace("main.cold", displayName(lake.config.outputSchema))
    .replace(/(?<=warehouse_id: ).*/, WAREHOUSE_ID)
    .replace(/(?<=endpoint: ).*/, ENDPOINT);
  writeFileSync("coldtier.yml", example);

  await loop("2026-03-02Z");
  const twin = ["2026-03-01 10:00:00Z", "d1", "1.5"];
  const metrics = [twin, twin, ["2026-03-02 10:00:00Z", "d2", null]];
  const hourly = [twin.with(2, "2"), ["2026-03-02 10:00:00Z", "d2", "1"]];
  const last = (value: string, time = "10:00") => [`2026-03-03 ${time}:00Z`, "d1", value];
  await expectArchives([...metrics, last("3.5")], [...hourly, last("1")]);
  const cold = ['("2026-03-01 10:00:00+00",d1,1.5)', '("2026-03-01 10:00:00+00",d1,1.5)'];
  expect(await world.rows("metrics WHERE time < '2026-03-02Z'")).toEqual(cold);
  const [jobs, lock] = [[...mock.jobs.keys()], readFileSync("coldtier.lock.json", "utf8")];
  expect(jobs).toHaveLength(5);

  await world.run(`
    UPDATE metrics SET cpu = 4.5 WHERE time >= '2026-03-03Z';
    INSERT INTO metrics VALUES ('2026-03-03 10:30Z', 'd1', 5.5);
    ${refreshRollup("metrics_hourly")}`);
  await world.feed.flush();
  await coldtier("refresh --remote");

  expect(await coldtier(LOOP[0], 2)).toContain("exists already");
  const again = await loop("2026-03-03Z");
  expect(again["deploy-views"]).toMatch(/metrics +unchanged +0 .*\nrollup_metrics_hourly +unchanged +0 /);
  expect(again["deploy-jobs"]).toContain("Nothing to change");
  expect(["coldtier.yml", "coldtier.lock.json"].map((path) => readFileSync(path, "utf8"))).toEqual([example, lock]);
  expect([...mock.jobs.keys()]).toEqual(jobs);
  await expectArchives([...metrics, last("4.5"), last("5.5", "10:30")], [...hourly, last("2")]);
  expect(await world.rows("metrics")).toEqual([
    ...cold,
    '("2026-03-02 10:00:00+00",d2,)',
    '("2026-03-03 10:00:00+00",d1,4.5)',
    '("2026-03-03 10:30:00+00",d1,5.5)',
  ]);
});
