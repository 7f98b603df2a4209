import assert from "node:assert/strict";
import type { Lakehouse } from "../src/lakehouse/lakehouse.ts";
import { deployViews } from "../src/migrate/deploy.ts";
import { createHistory } from "../test/support/history.ts";
import { openLake, projectOn } from "../test/support/lake.ts";
import { type Benchmark, ratio } from "./harness.ts";

/** It counts statements, which are the same on every engine, so it runs on DuckDB. */
export const benchmark: Benchmark = async ({ factor }) => {
  const tables = Math.max(2, Math.round(10 * factor));
  const [many, few] = [await statementsFor(tables * 10), await statementsFor(tables)];
  assert.ok(many.atOnce > 1);
  const work = `\`deploy-views\` with nothing to change, ${tables * 10} tables, ${many.atOnce} at once (DuckDB)`;
  return [
    ratio(
      { work, against: `${tables} tables` },
      { ours: many.sent, theirs: few.sent, unit: "statements" },
      { atMost: 10 },
    ),
  ];
};

async function statementsFor(tables: number) {
  const lake = await openLake("embedded");
  try {
    for (let index = 0; index < tables; index++) {
      await createHistory(lake, {
        name: `lb__shadow_t${index}_history`,
        events: [["insert", 1, 1, ["2026-01-01", "d1", "1"]]],
      });
    }
    await deployViews(projectOn(lake));

    let [sent, running, atOnce] = [0, 0, 0];
    const counted = Object.entries(lake.lakehouse).map(([name, member]) => {
      if (typeof member !== "function") return [name, member];
      const call = (...args: unknown[]) => {
        sent++;
        atOnce = Math.max(atOnce, ++running);
        return member(...args).finally(() => running--);
      };
      return [name, call];
    });
    const result = await deployViews(projectOn({ ...lake, lakehouse: Object.fromEntries(counted) as Lakehouse }));
    assert.deepEqual(
      result.tables.map(({ outcome }) => outcome),
      Array(tables).fill("unchanged"),
    );
    return { sent, atOnce };
  } finally {
    await lake.close();
  }
}
