import { expect, test } from "vitest";
import { deployViews } from "../../../src/index.ts";
import { commandsIn, paste } from "../../support/advice.ts";
import { type Filled, openArchived, openFilled } from "../../support/synced.ts";
import { withLiveFeed } from "../../support/world.ts";

const alter = (change: string) => `ALTER TABLE metrics ${change}; ALTER TABLE lakets_cdf._shadow_metrics ${change}`;

const outcomes = async ({ project }: Filled, wait: string) =>
  (await deployViews(project, { wait })).tables.map(({ outcome, problem }) => problem?.code ?? outcome);

const CHANGES = {
  "an added column": alter("ADD site text"),
  "a new type under the same name": alter("ALTER device TYPE varchar(20)"),
  "two columns that swap names": ["device TO x", "value TO device", "x TO value"]
    .map((each) => alter(`RENAME ${each}`))
    .join(";"),
  "a column that is dropped and added again": alter("DROP device, ADD device float4"),
  "a restarted sync": `
    SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics');
    INSERT INTO lakets_cdf._shadow_metrics SELECT * FROM metrics`,
};

test("deploy-views sees that the feed owes a snapshot after each kind of change, and its advice waits for it", async () => {
  const world = await openArchived();
  expect(await outcomes(world, "1h")).toEqual(["unchanged"]);
  for (const [name, change] of Object.entries(CHANGES)) {
    await world.run(change);
    expect(await outcomes(world, "0s"), name).toEqual(["SNAPSHOT_PENDING"]);

    const { code, output } = await paste(world.project, "coldtier deploy-views");
    expect([code, commandsIn(output)], name).toEqual([0, ["coldtier deploy-views metrics --wait 10m"]]);
    const waited = await paste(withLiveFeed(world.project, world.feed), commandsIn(output)[0]);
    expect(waited, name).toEqual({ code: 0, output: expect.stringMatching(/metrics +migrated/) });
    expect([await world.archived(), await outcomes(world, "1h")], name).toEqual([192, ["unchanged"]]);
  }
});

test("a first deployment waits for each shadow that has rows, and one that does not come holds up no other", async () => {
  const world = await openFilled();
  await world.createTable({ name: "empty" });
  const [early] = (await deployViews(world.project, { tables: ["metrics"], wait: "0s" })).tables;
  expect(early.problem).toMatchObject({
    code: "SNAPSHOT_PENDING",
    kind: "check",
    hint: expect.stringMatching(/^Start the feed/),
  });

  await world.feed.flush();
  await world.createTable({ name: "later" });
  await world.run("INSERT INTO later VALUES ('2024-03-01Z', 'd1', 1)");
  expect([await outcomes(world, "0s"), await world.archived()]).toEqual([["SNAPSHOT_PENDING", "created"], 192]);
  world.project.config.exclude = ["later"];
  expect(await outcomes(world, "1h")).toEqual(["unchanged"]);
});
