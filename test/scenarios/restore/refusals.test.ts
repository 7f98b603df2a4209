import { expect, test } from "vitest";
import { restore } from "../../../src/index.ts";
import { actions } from "../../support/cold.ts";
import { problemLike } from "../../support/problem.ts";
import { DAILY_ROLLUP, openArchived } from "../../support/synced.ts";

const FIRST_DAYS = { table: "metrics", from: "2024-03-01", to: "2024-03-03" };

test("a RollUp is refused, and a chunk whose partition is only detached waits until that is dropped", async () => {
  const world = await openArchived();
  await world.run(`${DAILY_ROLLUP}; CREATE TABLE original AS SELECT * FROM metrics`);
  await expect(restore(world.project, { ...FIRST_DAYS, table: "daily" })).rejects.toThrow(
    problemLike("NOT_A_CHRONOTABLE", "A RollUp has no chunks", "Restore its ChronoTable"),
  );

  await world.dropChunks("2024-03-02");
  await world.run("ALTER TABLE metrics DETACH PARTITION metrics_20240302_000000");
  expect((await restore(world.project, FIRST_DAYS)).chunks.map(({ problem }) => problem)).toEqual([
    undefined,
    problemLike("CHUNK_IN_THE_WAY", "has only been detached", "Attach it again, or drop it"),
  ]);
  expect(await world.count("metrics_20240302_000000")).toBe(48);

  await world.run("DROP TABLE metrics_20240302_000000");
  expect(actions(await restore(world.project, { ...FIRST_DAYS, from: "2024-03-02" }))).toEqual(["restore 48"]);
  expect(await world.rows("metrics")).toEqual(await world.rows("original"));
});
