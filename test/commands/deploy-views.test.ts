import { expect, test } from "vitest";
import { sql } from "../../src/sql/fragment.ts";
import { days, openTended } from "../support/tended.ts";

test("it creates the archive and the views, and then follows a new column", async () => {
  const world = await openTended();
  expect((await world.coldtier("deploy-views --dry-run")).code).toBe(0);
  expect(await world.lakehouse.list(world.lake.config.outputSchema)).toBeUndefined();
  expect(await world.coldtier("deploy-views")).toEqual({ code: 0, output: expect.stringMatching(/metrics +created/) });
  expect([await world.values(), await world.viewed()]).toEqual([days(0, 4), days(0, 4)]);

  await world.alter("ADD level int DEFAULT 7");
  expect(await world.coldtier("deploy-views metrics --wait 1m")).toEqual({
    code: 0,
    output: expect.stringMatching(/metrics +migrated/),
  });
  expect([await world.values(), await world.values(sql`level`)]).toEqual([days(0, 4), Array(192).fill(7)]);
});
