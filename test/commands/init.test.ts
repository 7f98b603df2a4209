import { expect, onTestFinished, test } from "vitest";
import { inserts, reading } from "../support/archive.ts";
import { asPrinted, createHistory, rowsOf } from "../support/history.ts";
import { enterFolder } from "../support/in-folder.ts";
import { openLake } from "../support/lake.ts";

test("it finds a history, and writes a configuration under which its rows are archived", async () => {
  const coldtier = enterFolder();
  const rows = [reading(1), reading(2)];
  const before = await openLake("embedded", "lake.duckdb");
  await createHistory(before, { events: inserts(...rows) });
  await before.close();

  expect((await coldtier("init --duckdb lake.duckdb --output-schema lake.cold")).code).toBe(0);
  expect(await coldtier("init --duckdb lake.duckdb")).toEqual({
    code: 2,
    output: expect.stringContaining("exists already"),
  });
  expect((await coldtier("deploy-views")).code).toBe(0);

  const after = await openLake("embedded", "lake.duckdb");
  onTestFinished(after.close);
  expect(await rowsOf(after, "metrics_archive")).toEqual(await asPrinted(after, rows));
});
