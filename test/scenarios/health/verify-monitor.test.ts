import { expect, test } from "vitest";
import { refresh } from "../../../src/index.ts";
import { paste } from "../../support/advice.ts";
import { type Advised, openAdvised, VALUES } from "../../support/advised.ts";
import { openFilled } from "../../support/synced.ts";

async function exits({ project }: Pick<Advised, "project">, ...lines: string[]) {
  const codes = [];
  for (const line of lines) codes.push((await paste(project, `coldtier verify ${line}`)).code);
  return codes;
}

const trigger = (table: string) =>
  ["DISABLE", "ENABLE"].map((how) => `ALTER TABLE ${table} ${how} TRIGGER trg_lakets_sync`);
const identity = ["DEFAULT", "FULL"].map((kind) => `ALTER TABLE lakets_cdf._shadow_metrics REPLICA IDENTITY ${kind}`);

const FAULTS = [
  ["NOT_MIRRORING", ...trigger("metrics")],
  ["NOT_MIRRORING", ...trigger("metrics_20240304_000000")],
  ["NO_SOURCE", "ALTER TABLE metrics RENAME TO readings", "ALTER TABLE readings RENAME TO metrics"],
  ["FEED_SKIPPED", ...identity],
  ["NOT_SYNCED", "SELECT lakets.disable_sync('metrics')", "SELECT"],
];

test("a monitor exits 3 wherever writes do not reach the archive, and a plain verify warns", async () => {
  // Only LakeTS' own trigger stops at a new name.
  const world = await openAdvised({ tables: { metrics: { mirror: false } } });
  for (const [code, fault, undo] of FAULTS) {
    expect(await exits(world, "--wait 0s"), `before ${fault}`).toEqual([0]);
    world.project.notices.length = 0;
    await world.run(fault);
    expect(await exits(world, "", "--wait 0s", "metrics --wait 0s", "--strict"), fault).toEqual([0, 3, 3, 3]);
    expect(world.project.warnings(), fault).toHaveLength(1);
    expect((await world.verify({ wait: "0s" })).problem?.code, fault).toBe(code);
    await world.run(undo);
  }
});

test("a monitor exits 3 without an archive or a synced table, and 1 where it cannot look", async () => {
  const world = await openFilled({ table: { sync: false } });
  expect(await exits(world, "--wait 0s", "metrics --wait 0s")).toEqual([3, 3]);
  await world.run("SELECT lakets.enable_sync('metrics')");
  expect(await exits(world, "--wait 0s", "metrics --wait 0s")).toEqual([3, 3]);
  for (const side of ["lakehouse", "lakebase"]) {
    const project = { ...world.project, [side]: () => Promise.reject(new Error("It is down.")) };
    expect(await exits({ project }, "--wait 0s")).toEqual([1]);
  }
});

test("pending rows pass --wait while their chunk is hot and the refresh goes on, and never pass --strict", async () => {
  const world = await openAdvised({ tables: { metrics: { maxRemoved: 1 } } });
  await world.run("INSERT INTO metrics VALUES ('2024-03-01Z', 'new', 1000)");
  await world.feed.flush();
  expect(await exits(world, "--wait 0s", "--strict")).toEqual([0, 3]);

  await world.dropChunks("2024-03-02");
  const { problem } = await world.verify({ wait: "0s" });
  expect(problem).toMatchObject({ code: "NOT_ARCHIVED", kind: "check" });
  await world.follow(problem?.hint);
  expect([await exits(world, "--wait 0s --strict"), await world.archivedValues()]).toEqual([[0], [...VALUES, 1000]]);

  await world.run("DELETE FROM lakets_cdf._shadow_metrics WHERE value < 1");
  await world.feed.flush();
  await refresh(world.project);
  expect((await world.verify({ wait: "0s" })).problem?.code).toBe("REFRESH_STOPPED");
  await refresh(world.project, { removals: "keep" });
  expect(await exits(world, "--wait 0s", "--strict", "--strict --from 2024-03-02")).toEqual([0, 3, 0]);
});
