import { expect, test } from "vitest";
import { reheatInto } from "../../../src/index.ts";
import { openCold } from "../../support/cold.ts";
import { intercepted } from "../../support/faults.ts";
import { READINGS } from "../../support/world.ts";

/** A project in which the surveyed rows pass for 1 GB, and the number of rows in each slice that it has fetched. */
function asGigabyte(cold) {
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
  return { project: { ...cold.project, lakehouse: async () => ({ ...lakehouse, stream }) }, sizes };
}

test.for(["timestamptz", "date"])("a large chunk comes in slices that have each row once (%s)", async (type) => {
  const cold = await openCold({
    table: { columns: `time ${type}, device text, value float8` },
    fill: `${READINGS}; INSERT INTO metrics SELECT '2024-03-01 05:00Z', 'twin', 1 FROM generate_series(1, 52)`,
  });
  // 100 rows that pass for 1 GB: a slice has room for 13.
  const { project, sizes } = asGigabyte(cold);
  await cold.reheat({ to: "2024-03-02" }, project);
  await cold.expectRows(100, "time < '2024-03-02Z'");
  expect(sizes.reduce((sum, size) => sum + size)).toBe(100);
  expect(Math.max(...sizes)).toBeLessThanOrEqual(2 * 13);
});

test("so does a table of its own, with the rows that have no time", async () => {
  const cold = await openCold({
    table: { columns: "time timestamptz, device text, value float8" },
    fill: `${READINGS}; INSERT INTO metrics SELECT '2024-03-01 05:00Z', 'twin', n FROM generate_series(1, 104) AS n;
      CREATE TABLE rest PARTITION OF metrics DEFAULT; INSERT INTO metrics SELECT NULL, 'timeless', n FROM generate_series(1, 4) AS n`,
  });
  const { project, sizes } = asGigabyte(cold);
  await reheatInto(project, { table: "metrics", into: "copied" });
  expect(await cold.rows("copied")).toEqual(await cold.rows("original"));
  // A slice has room for 39 of 300 rows.
  expect(Math.max(...sizes)).toBeLessThanOrEqual(2 * 39);
});
