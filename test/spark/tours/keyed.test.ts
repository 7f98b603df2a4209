import { expect, test } from "vitest";
import { doctor, erase, refresh, reheatInto, restore } from "../../../src/index.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW } from "../../support/tended.ts";

test("a table that is given a key is kept, recovered, sealed, restored, and repaired after a restarted sync", async () => {
  const world = await openTended({ lake: ENGINES, settings: { gate: false, prune: false, maxRemoved: 50 } });
  const { project } = world;
  await world.deploy();
  world.configure({ key: ["time", "device"] });
  await world.deploy();
  await erase(project, { match: { value: ["95.2"] } });

  // One prune passes the guard and is recovered, and the next is stopped and kept.
  await world.dropChunks("2024-03-03");
  await world.run(`DELETE FROM ${SHADOW} WHERE value < 24`);
  await world.refresh();
  // This chunk goes before any refresh has seen its row.
  await world.run(`
    SELECT lakets._ensure_partitions(1, 0, 0, '2024-02-01', '2024-02-01'); INSERT INTO metrics VALUES ('2024-02-01Z', 'd1', 100)`);
  await world.dropChunks("2024-03-01");
  await world.feed.flush();
  // With this delete on its way, the history has more rows than the shadow.
  await world.run("DELETE FROM metrics WHERE value = 95.1");
  const { findings } = await doctor(project, { wait: "0s" });
  expect(findings.map(({ code }) => code)).toContain("CHUNK_MISSING");
  expect(findings.map(({ code }) => code)).not.toContain("HISTORY_CARRIED_ON");
  await world.paste(findings.find(({ code }) => code === "UNSEALED_PRUNE")?.fix, "--recover");
  await world.run(`DELETE FROM ${SHADOW} WHERE value < 48; DELETE FROM metrics WHERE value > 93`);
  await world.feed.flush();
  await world.paste((await refresh(project)).tables[0].problem?.hint, "--keep-removed");
  const left = [...days(0, 4).filter((value) => value < 93), 100];
  expect(await world.values()).toEqual(left);

  expect(await world.pass()).toMatchObject({ sealed: 3 });
  expect((await restore(project, { table: "metrics", from: "2024-03-02", to: "2024-03-03" })).rows).toBe(48);

  // Three rows go while sync is off. A repair takes two out of the archive, and a pass the other.
  await world.feed.flush();
  await world.run(`
    SELECT lakets.disable_sync('metrics'); DELETE FROM metrics WHERE value IN (48.1, 72.1, 72.2);
    SELECT lakets.enable_sync('metrics'); INSERT INTO ${SHADOW} TABLE metrics`);
  await world.deploy();
  const { repair } = await world.verify({ repair: true, from: "2024-03-04", to: "2024-03-05" });
  expect([repair?.steps[0].removeFromArchive, (await world.pass()).outdated]).toEqual([2, 1]);
  expect(await world.values()).toEqual(left.filter((value) => ![48.1, 72.1, 72.2].includes(value)));

  const asOf = new Date().toISOString();
  await world.run("SELECT pg_sleep(0.01); UPDATE metrics SET value = 200 WHERE value = 73.1");
  await world.feed.flush();
  await reheatInto(project, { table: "metrics", into: "earlier", asOf, from: "2024-03-04", to: "2024-03-05" });
  expect(await world.valuesIn("earlier")).toEqual(left.filter((value) => value > 73 && value < 100));

  await world.inLake(sql`DELETE FROM ${world.archive} WHERE value = 48.2`);
  const { differences } = await world.verify({ from: "2024-03-03", to: "2024-03-03T01:00" });
  expect(differences).toMatchObject([{ table: 1, shadow: 1, archive: 0, row: { value: "48.2" } }]);
});
