import assert from "node:assert/strict";
import { deployViews, evict, install, maintain, reheat, restore } from "../src/index.ts";
import { alternate, type Benchmark, type Result, ratio, type Scale, seconds, size } from "./harness.ts";
import { createColdReadings, RANGE } from "./reheat-data.ts";

export const benchmark: Benchmark = async (scale) => [await against("embedded", scale), await against("real", scale)];

/** The archive has the only copy of the rows, under seals, so a restore has the most to do. */
async function against(lake: "embedded" | "real", scale: Scale): Promise<Result> {
  const cold = await createColdReadings(lake, 2_000_000 * scale.factor);
  const { project } = cold;
  const inRange = `metrics WHERE time < '${RANGE.to}Z'`;
  async function rate(load: () => Promise<unknown>) {
    await maintain(project);
    await cold.admin.withConnection((connection) => connection.script("CHECKPOINT"));
    const elapsed = await seconds(load);
    await cold.check(inRange);
    await evict(project, { all: true, force: true });
    await cold.dropChunks(RANGE.to);
    await cold.run("TRUNCATE lakets_cdf._shadow_metrics; INSERT INTO lakets_cdf._shadow_metrics TABLE metrics");
    return cold.amount / elapsed;
  }
  try {
    await install(project);
    await cold.run("INSERT INTO metrics VALUES (now(), 'new', 0, 0)");
    await cold.feed.flush();
    assert.equal((await deployViews(project)).tables[0].problem, undefined);
    const rates = await alternate(scale, {
      restore: () => rate(() => restore(project, RANGE)),
      reheat: () => rate(() => reheat(project, RANGE)),
    });
    const work = `\`restore\` of ${size(cold.amount)} sealed rows in 4 chunks from ${lake === "real" ? "Spark" : "DuckDB"}, into table and shadow`;
    return ratio(
      { work, against: "`reheat` of them" },
      { ours: rates.restore, theirs: rates.reheat, unit: "rows/s" },
      { atLeast: 0.5 },
    );
  } finally {
    await cold.close();
  }
}
