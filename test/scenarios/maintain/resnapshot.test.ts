import { expect, test } from "vitest";
import { qualified, sql } from "../../../src/sql/fragment.ts";
import { paste } from "../../support/advice.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";

async function expectShrunk(world: Tended) {
  const { historySchema, outputSchema } = world.lake.config;
  const names = async (table: typeof historySchema & { name: string }) =>
    (await world.lakehouse.columns(table)).map(({ name }) => name).join();
  expect(await world.count("pg_attribute WHERE attname ~ 'resnapshot' AND NOT attisdropped")).toBe(0);
  expect(await names({ ...outputSchema, name: "metrics_archive" })).not.toContain("resnapshot");
  const history = qualified({ ...historySchema, name: "lb__shadow_metrics_history" });
  expect(await world.inLake(sql`SELECT count(*) AS events FROM ${history}`)).toEqual([{ events: "96" }]);
  await (await world.job())();
  expect(await world.values()).toEqual(days(0, 4));
}

test("it shrinks a pruned history, and leaves no column behind", async () => {
  const world = await openTended({ lake: ENGINES });
  await world.seal();
  await world.feed.flush();
  expect((await world.coldtier("sync resnapshot metrics --dry-run")).output).toContain(
    "Would have the feed replace the history's 288 events",
  );
  expect(await world.coldtier("sync resnapshot metrics")).toMatchObject({
    code: 0,
    output: expect.stringContaining("metrics: The history has 96 events, and had 288 events."),
  });
  await expectShrunk(world);
});

test.for(["run again", "left to maintain"])("one that the feed has not answered is finished when %s", async (how) => {
  const world = await openTended();
  await world.seal();
  await world.feed.flush();
  const { code, output } = await paste(world.project, "coldtier sync resnapshot metrics --wait 0s");
  expect(code).toBe(3);
  // The application does not notice the column.
  await world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'new', 100)");
  await world.run("DELETE FROM metrics WHERE value = 100");
  if (how === "run again") await world.paste(output);
  else expect([(await world.pass()).outcome, (await world.pass()).outcome]).toEqual(["waiting", "ok"]);
  await expectShrunk(world);
});

test("a deployment goes ahead before it has finished, and _all shows the rows written meanwhile", async () => {
  const world = await openTended();
  await world.seal();
  await world.feed.flush();
  const { output } = await paste(world.project, "coldtier sync resnapshot metrics --wait 0s");
  await world.deploy();
  await world.run("INSERT INTO metrics VALUES ('2024-03-04Z', 'new', 100)");
  expect(await world.viewed()).toEqual([...days(0, 4), 100]);
  await world.paste(output);
  expect(await world.viewed()).toEqual([...days(0, 4), 100]);
});

test("it asks for no snapshot while the guard objects", async () => {
  const world = await openTended({ settings: { gate: false, maxRemoved: 1 } });
  await world.deploy();
  await world.retain(3);
  await world.run(`DELETE FROM ${SHADOW} WHERE value < 24`);
  await world.feed.flush();
  expect(await world.coldtier("sync resnapshot metrics")).toMatchObject({
    code: 3,
    output: expect.stringContaining("No snapshot has been asked for."),
  });
  expect(await world.count("pg_attribute WHERE attname ~ 'resnapshot'")).toBe(0);
});
