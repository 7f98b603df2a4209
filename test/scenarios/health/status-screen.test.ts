import { expect, onTestFinished, test } from "vitest";
import { deployViews, disableSync, reheat, status } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { paste } from "../../support/advice.ts";
import { inserts, reading } from "../../support/archive.ts";
import { createHistory } from "../../support/history.ts";
import { openLake, projectOn } from "../../support/lake.ts";
import { openArchived } from "../../support/synced.ts";

test("with 40 tables, the last screen of 80 by 24 names the two that are sick", async () => {
  const lake = await openLake("embedded");
  onTestFinished(lake.close);
  const project = projectOn(lake);
  const names = Array.from(
    { length: 40 },
    (_, index) => `${index === 7 ? "a_name_that_is_longer_than_any_column_" : "t"}${index}`,
  );
  const histories = [];
  for (const name of names)
    histories.push(await createHistory(lake, { name: `lb__shadow_${name}_history`, events: inserts(reading(1)) }));
  await deployViews(project);
  expect((await paste(project, "coldtier status")).output).toMatch(/\nAll 40 tables are well\.\n$/);

  await histories[1].overwrite(inserts(reading(2)));
  await lake.lakehouse.query(sql`DROP TABLE lake.cold.t12_archive`);
  const { code, output } = await paste(project, "coldtier status");
  const lines = output.trimEnd().split("\n");
  expect([code, lines.length, lines.filter((line) => line.length > 80)]).toEqual([0, 46, []]);
  expect(lines.slice(-7)).toEqual([
    expect.stringMatching(/^! +t1 +unknown +blocked/),
    expect.stringMatching(/^! +t12 +unknown +blocked/),
    "",
    "2 of 40 tables need a person:",
    "  HISTORY_CHANGED: t1",
    "  ARCHIVE_MISSING: t12",
    "To see why, and what to do: coldtier doctor",
  ]);
  const drawn = async (flags: string) =>
    (await paste(project, `coldtier status ${flags}`)).output.match(/~{48}|~\.{47}/g)?.length;
  expect([await drawn(""), await drawn("t3"), await drawn("--timelines")]).toEqual([undefined, 1, 39]);
});

test.for([
  ["in the lease's own chunk", "SELECT"],
  ["of which LakeTS has no record", "DELETE FROM lakets._chunk_metadata WHERE status = 'dropped'"],
])("cold time before a lease is drawn as cold: %s", async ([, statement]) => {
  const world = await openArchived();
  await world.dropChunks("2024-03-04");
  await world.run(statement);
  await reheat(world.project, { table: "metrics", from: "2024-03-02T12:00", to: "2024-03-03" });
  const [{ timeline }] = (await status(world.project)).tables;
  expect(timeline[0].tier).toBe("cold");
  expect(timeline.filter(({ tier }) => tier === "reheated")).toMatchObject([
    { from: expect.stringContaining("03-02T12:00"), to: expect.stringContaining("03-03T00:00") },
  ]);
});

test("a retired table is told to be excluded, and not to be deployed", async () => {
  const world = await openArchived();
  const { project } = world;
  await disableSync(project, { table: "metrics" });
  const advice = async (line: string) => (await paste(project, line)).output;
  expect(await advice("coldtier status --max-lag 2h")).toMatch(
    /sync is off\.\n +# If the table is retired, add it to `exclude`/,
  );

  await world.inLake(sql`DROP TABLE ${world.history}`);
  for (const line of ["coldtier status --max-lag 2h", "coldtier doctor"]) {
    expect(await advice(line)).toContain('exclude: ["metrics"]');
    expect(await advice(line)).not.toContain("deploy-views");
  }
  project.config.exclude = ["metrics"];
  expect([(await status(project)).tables, await world.archived()]).toEqual([[], 192]);
});
