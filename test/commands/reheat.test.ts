import { expect, test } from "vitest";
import { paste } from "../support/advice.ts";
import { openCold } from "../support/cold.ts";
import { days, openTended } from "../support/tended.ts";

test("it puts a dropped day back, or into a new table", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  await world.dropChunks("2024-03-03");
  expect((await world.coldtier("reheat metrics --from 2024-03-02 --to 2024-03-03")).code).toBe(0);
  expect((await world.coldtier("reheat metrics --to 2024-03-02 --into first_day")).code).toBe(0);
  expect([await world.valuesIn("metrics"), await world.valuesIn("first_day")]).toEqual([days(1, 4), days(0, 1)]);
});

test("a match on a list of values says how to give several, and that form finds them", async () => {
  const cold = await openCold();
  const line = "coldtier reheat metrics --from 2024-03-01 --to 2024-03-02";
  const [, flags] =
    /repeat the flag: (.*)/.exec((await paste(cold.project, `${line} --match device=d1,d2`)).output) ?? [];
  expect(flags).toBe("--match device=d1 --match device=d2");
  await paste(cold.project, `${line} ${flags}`);
  await cold.expectRows(48, "time < '2024-03-02Z'");
  expect(await paste(cold.project, `${line} --match value=1.1,2.1`)).toMatchObject({
    code: 2,
    output: expect.stringContaining("--match value=1.1 --match value=2.1"),
  });
});
