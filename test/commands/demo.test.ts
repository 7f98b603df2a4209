import { expect, test } from "vitest";
import { enterFolder } from "../support/in-folder.ts";

test("the demo runs the loop, and leaves databases in which a write reaches the view", async () => {
  const coldtier = enterFolder();
  expect(await coldtier("demo")).toEqual({
    code: 0,
    output: expect.stringContaining("metrics_all has all 104,102 rows"),
  });

  const write = "DELETE FROM metrics WHERE time = (SELECT max(time) FROM metrics) AND device = 'device-01'";
  expect(await coldtier(`demo sql --postgres "${write}"`)).toEqual({
    code: 0,
    output: "The feed delivered 1 event.\n",
  });
  const { output } = await coldtier("demo sql --json 'SELECT count(*) AS n FROM lake.cold.metrics_all'");
  expect(JSON.parse(output).rows).toEqual([{ n: "104101" }]);
});
