import { expect, test } from "vitest";
import { openCold, statementIn } from "../../support/cold.ts";
import { DAILY_ROLLUP, RETENTION } from "../../support/synced.ts";
import { READINGS, refreshRollup } from "../../support/world.ts";

test("a dirty bucket that comes back in part is warned of, and the advice keeps its value", async () => {
  const cold = await openCold({
    fill: `${READINGS}; ${DAILY_ROLLUP}; UPDATE metrics SET value = -1 WHERE value = 0.1`,
    coldUntil: "2024-03-02",
  });
  const day = { to: "2024-03-02", dryRun: true };
  expect((await cold.reheat(day)).warnings).toEqual([]);
  expect((await cold.reheat({ ...day, match: { device: ["d1"] } })).warnings).toContainEqual(
    expect.stringContaining("awaits a refresh"),
  );

  const { warnings } = await cold.reheat({ to: "2024-03-01T06:00" });
  expect(warnings).toEqual([expect.stringMatching(/daily awaits a refresh from 2024-03-01T00:00:00Z to 2024-03-02T/)]);
  await cold.run(`${statementIn(warnings[0])} ${refreshRollup("daily")}`);
  expect(await cold.query("SELECT DISTINCT n FROM _rollup_daily")).toEqual([{ n: "24" }]);
});

test.for([
  [
    "by its stamp",
    `${RETENTION}; ${READINGS}`,
    "UPDATE metrics SET value = 1000 WHERE value = 30.1",
    /not passed the last write/,
  ],
  ["by a count", READINGS, "INSERT INTO metrics VALUES ('2024-03-02Z', 'x', 1)", /shadow has 49 rows .* archive 48/],
] as const)("a feed that is behind in the range is found %s", async ([, fill, write, says]) => {
  const cold = await openCold({ fill, coldUntil: "2024-03-02" });
  await cold.run(write);
  await cold.dropChunks("2024-03-03");
  const second = { from: "2024-03-02", to: "2024-03-03" };
  expect((await cold.reheat({ to: "2024-03-02" })).warnings).toEqual([]);
  expect((await cold.reheat(second)).warnings).toEqual([expect.stringMatching(says)]);
  await cold.feed.flush();
  expect((await cold.reheat(second)).warnings).toEqual([]);
});

test("a new lease comes with the warning that unfiltered writes fail, and they do", async () => {
  const cold = await openCold({ coldUntil: "2024-03-02" });
  await cold.reheat();
  await cold.reheat();
  expect(cold.project.warnings()).toEqual([
    expect.stringMatching(/UPDATE or DELETE on public.metrics .* filter on "?time/),
  ]);
  await expect(cold.run("DELETE FROM metrics WHERE device = 'd1'")).rejects.toThrow("read-only");
  await cold.run("DELETE FROM metrics WHERE device = 'd1' AND time >= '2024-03-02Z'");
  expect(await cold.count("metrics")).toBe(120);
});
