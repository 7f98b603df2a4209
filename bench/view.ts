import assert from "node:assert/strict";
import { deployViews } from "../src/migrate/deploy.ts";
import { literal, qualified, sql } from "../src/sql/fragment.ts";
import { filesOpened } from "../test/support/files-opened.ts";
import { openLake, projectOn } from "../test/support/lake.ts";
import { alternate, type Benchmark, ratio, seconds, size } from "./harness.ts";
import { BLOCKS_A_DAY, createReadings, rankedQuery } from "./readings.ts";

export const benchmark: Benchmark = async (scale) => {
  const lake = await openLake("real");
  try {
    const blocksADay = Math.max(10, BLOCKS_A_DAY * scale.factor);
    const readings = await createReadings(lake, "metrics", blocksADay);
    await readings.addDays(100);

    assert.equal((await deployViews(projectOn(lake))).tables[0].problem, undefined);
    const view = qualified({ ...lake.config.outputSchema, name: "metrics_current" });

    const times = await alternate(
      scale,
      {
        view: () => seconds(() => readings.check(view)),
        ranked: () => seconds(() => readings.check(sql`(${rankedQuery(qualified(readings.history))})`)),
      },
      { warmUps: 2 },
    );

    const [from, to] = [50, 51].map((day) => sql`timestamp_seconds(${literal(readings.dayOf(day))})`);
    const oneDay = sql`SELECT * FROM ${view} WHERE time >= ${from} AND time < ${to}`;
    const [files] = await filesOpened(lake, [readings.history], async () => {
      const [day] = await lake.lakehouse.query(sql`SELECT count(*) AS readings FROM (${oneDay})`);
      assert.equal(Number(day.readings), blocksADay * 100);
    });
    assert.ok(files.opened > 0, "This file system does not record when a file was read.");

    return [
      ratio(
        {
          work: `aggregate over \`_current\`, ${size(readings.events())} events`,
          against: "ROW_NUMBER on (time, device)",
        },
        { ours: times.view, theirs: times.ranked },
        { atMost: 0.5 },
      ),
      ratio(
        { work: "one day of 100 through the view", against: "the whole view" },
        { ours: files.opened, theirs: files.of, unit: "files" },
        { atMost: 0.05 },
      ),
    ];
  } finally {
    await lake.close();
  }
};
