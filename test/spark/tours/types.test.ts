import { expect, test } from "vitest";
import { verify } from "../../../src/index.ts";
import { actions, openCold } from "../../support/cold.ts";
import { EVERY_TYPE_ROWS, everyType } from "../../support/every-type.ts";
import { ENGINES } from "../../support/lake.ts";

test("a column of every type is archived, compares equal, and comes back value for value", async () => {
  const cold = await openCold({ ...everyType({ parsed: true }), lake: ENGINES });
  expect((await verify(cold.project, { to: "2024-03-03", strict: true })).tables).toMatchObject([
    { outcome: "ok", differences: [] },
  ]);
  expect(actions(await cold.reheat({ to: "2024-03-03" }))).toEqual(["load 6", "load 6"]);
  await cold.expectRows(EVERY_TYPE_ROWS);
});
