import { expect, test } from "vitest";
import { openCold } from "../../support/cold.ts";
import { intercepted } from "../../support/faults.ts";
import { READINGS } from "../../support/world.ts";

test.for(["timestamptz", "date"])("a large chunk comes in slices that have each row once (%s)", async (type) => {
  const cold = await openCold({
    table: { columns: `time ${type}, device text, value float8` },
    fill: `${READINGS}; INSERT INTO metrics SELECT '2024-03-01 05:00Z', 'twin', 1 FROM generate_series(1, 52)`,
  });
  // 100 rows that pass for 1 GB: a slice has room for 13.
  const { lakehouse } = intercepted(cold.lake, async ({ run }) =>
    (await run()).map((row) => (row.text_bytes ? { ...row, text_bytes: "1000000000" } : row)),
  );
  const sizes: number[] = [];
  async function* stream(statement) {
    const parts = [];
    for await (const part of cold.lakehouse.stream(statement)) parts.push(part);
    sizes.push(Buffer.concat(parts).toString().split("\n").length - 1);
    yield* parts;
  }
  await cold.reheat({ to: "2024-03-02" }, { ...cold.project, lakehouse: async () => ({ ...lakehouse, stream }) });
  await cold.expectRows(100, "time < '2024-03-02Z'");
  expect(sizes.reduce((sum, size) => sum + size)).toBe(100);
  expect(Math.max(...sizes)).toBeLessThanOrEqual(2 * 13);
});
