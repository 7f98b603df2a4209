import assert from "node:assert/strict";
import { deployViews, evict, install, maintain, reheat, restore } from "../src/index.ts";
import { type Benchmark, once, type Result, ratio, type Scale, seconds, size } from "./harness.ts";
import { createColdReadings, RANGE } from "./reheat-data.ts";

export const benchmark: Benchmark = async (scale) => [
  ...(await against("embedded", scale)),
  ...(await against("real", scale)),
];

/** Such partitions are not replaced, just as those with rows are not. */
const WITH_OWN_SETTINGS = `
  SELECT lakets._ensure_partitions(1, 0, 0, '${RANGE.from}Z', '2024-02-02Z');
  ${["0106", "0113", "0120", "0127"].map((day) => `ALTER TABLE metrics_2024${day}_000000 SET (fillfactor = 100)`).join(";")}`;

/** The archive has the only copy of the rows, under seals, so a restore has the most to do. */
async function against(lake: "embedded" | "real", scale: Scale): Promise<Result[]> {
  const cold = await createColdReadings(lake, 2_000_000 * scale.factor);
  const { project } = cold;
  const inRange = `metrics WHERE time < '${RANGE.to}Z'`;
  async function rate(load: () => Promise<unknown>, first = "") {
    await maintain(project);
    if (first) await cold.run(first);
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
    const rates = await once(scale, {
      reheat: () => rate(() => reheat(project, RANGE)),
      restore: () => rate(() => restore(project, RANGE)),
      ...(lake === "embedded" && { inPlace: () => rate(() => restore(project, RANGE), WITH_OWN_SETTINGS) }),
    });
    const work = `\`restore\` of ${size(cold.amount)} sealed rows in 4 chunks from ${lake === "real" ? "Spark" : "DuckDB"}, into table and shadow`;
    const compared = (what: string, ours: number) =>
      ratio(
        { work: what, against: "`reheat` of them" },
        { ours, theirs: rates.reheat, unit: "rows/s" },
        { atLeast: 0.5 },
      );
    return [
      compared(work, rates.restore),
      ...(rates.inPlace
        ? [compared("the same, inserted into partitions that stay, under two indexes", rates.inPlace)]
        : []),
    ];
  } finally {
    await cold.close();
  }
}
