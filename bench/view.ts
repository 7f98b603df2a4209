import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { viewsOf } from "../src/archive/catalog.ts";
import { executeAll } from "../src/archive/objects.ts";
import { createStatement } from "../src/archive/view-writer.ts";
import { readShape } from "../src/history/inspect.ts";
import { NO_LINEAGE, nextGeneration } from "../src/migrate/evolve.ts";
import { databricks } from "../src/sql/dialect.ts";
import { literal, qualified, type Sql, sql } from "../src/sql/fragment.ts";
import { openLake, projectOn, setting } from "../test/support/lake.ts";
import { alternate, type Benchmark, ratio, seconds, size } from "./harness.ts";
import { BLOCKS_A_DAY, createReadings, rankedQuery } from "./readings.ts";

export const benchmark: Benchmark = async (scale) => {
  const lake = await openLake("real");
  try {
    const blocksADay = Math.max(10, BLOCKS_A_DAY * scale.factor);
    const readings = await createReadings(lake, "metrics", blocksADay);
    await readings.addDays(100);

    // The view as deploy-views makes it, without the wait for an archive.
    const shape = await readShape(lake.lakehouse, { table: readings.history });
    const identity = { table: "metrics", kind: "chronotable", history: readings.history.name, time: "time" } as const;
    const definition = { ...identity, ...shape, ...nextGeneration(NO_LINEAGE, shape) };
    const project = projectOn(lake);
    await executeAll(project, [
      sql`CREATE SCHEMA ${qualified(lake.config.outputSchema)}`,
      createStatement(viewsOf(project, definition, { own: {} }).current),
    ]);
    const view = qualified({ ...lake.config.outputSchema, name: "metrics_current" });

    const times = await alternate(
      scale,
      {
        view: () => seconds(() => readings.check(view)),
        ranked: () => seconds(() => readings.check(sql`(${rankedQuery(qualified(readings.history))})`)),
      },
      { warmUps: 4 },
    );

    const [from, to] = [50, 51].map((day) => sql`timestamp_seconds(${literal(readings.dayOf(day))})`);
    const oneDay = sql`SELECT * FROM ${view} WHERE time >= ${from} AND time < ${to}`;
    const [day] = await lake.lakehouse.query(sql`SELECT count(*) AS readings FROM (${oneDay})`);
    assert.equal(Number(day.readings), blocksADay * 100);
    const [dayFiles, allFiles] = filesRead(oneDay, sql`SELECT * FROM ${view}`);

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
        { ours: dayFiles, theirs: allFiles, unit: "files" },
        { atMost: 0.05 },
      ),
    ];
  } finally {
    await lake.close();
  }
};

/** How many files each query's scans are left with after Delta's skipping. Only the DataFrame API tells. */
function filesRead(...queries: Sql[]): number[] {
  const program = `
import sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.remote(sys.argv[1]).create()
for query in sys.argv[2:]:
    print(len(spark.sql(query).inputFiles()))`;
  const args = [
    "-c",
    program,
    setting("COLDTIER_TEST_SPARK_CONNECT"),
    ...queries.map((query) => query.render(databricks)),
  ];
  return execFileSync(setting("COLDTIER_TEST_PYTHON"), args, { encoding: "utf8" }).trim().split("\n").map(Number);
}
