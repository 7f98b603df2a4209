import { setTimeout } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { SLICES } from "../../../src/archive/slices.ts";
import type { Problem } from "../../../src/index.ts";
import { literal, qualified, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, padLog, reading } from "../../support/archive.ts";
import { text } from "../../support/time-travel.ts";

const [t1, t2, t3, t4] = [1, 2, 3, 4].map((day) => reading(day)[0]);

test("an archive is loaded in slices, imported into, migrated in every way, restored, and given a new ledger", async () => {
  const { fewestEvents } = SLICES;
  onTestFinished(() => void Object.assign(SLICES, { fewestEvents }));
  SLICES.fewestEvents = 1;
  const archive = await openArchive({
    columns: { time: "TIMESTAMP", device: "STRING", cpu: "DOUBLE", n: "INT" },
    events: inserts([t1, "d1", "1.5", "1"], [t2, "d1", "1.5", "2"]),
  });
  SLICES.fewestEvents = fewestEvents;
  const { lake, lakehouse, history, output, deploy, refresh, expectRows } = archive;
  const [table, ledger, log] = ["archive", "ledger", "refresh_log"].map((suffix) => qualified(output(suffix)));
  const runAdvised = (problem: Problem | undefined, verb: string) =>
    lakehouse.query(text(String(new RegExp(`^${verb} .*(?=;$)`, "m").exec(String(problem?.hint)))));
  await lakehouse.query(
    sql`INSERT INTO ${table} (time, device, cpu, n) SELECT CAST(${literal(t3)} AS TIMESTAMP), 'old', n, n FROM range(10) AS numbers (n)`,
  );
  const imported = Array.from({ length: 10 }, (_, n) => [t3, null, String(n), String(n)]);

  // One column is respelled, one widened, and one renamed, which is said only afterwards.
  const columns = { time: "TIMESTAMP", device: "STRING", load: "DOUBLE", n: "BIGINT" } as const;
  await history.append(inserts([t4, "undrained", "4", "4"]));
  await setTimeout(2000);
  await history.overwrite(inserts([t2, "D1", "1.5", "2"], [t1, "D1", "9", "1"]), columns);
  await lakehouse.query(
    sql`ALTER TABLE ${qualified(history.table)} SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = 'interval 1 second')`,
  );
  await runAdvised((await deploy()).problem, "ALTER TABLE");
  expect((await deploy({ respelled: ["device"] })).problem).toBeUndefined();
  expect((await deploy({ renamed: { cpu: "load" } })).problem).toBeUndefined();
  const rows = [
    [t1, null, "1.5", "1", "d1"],
    [t1, "D1", "9", "1", null],
    [t2, "D1", "1.5", "2", "d1"],
    ...imported.map((row) => [...row, "old"]),
    [t4, null, "4", "4", "undrained"],
  ];
  const expectWhole = () => expectRows(rows, { ...columns, device__v1: "STRING" });
  await expectWhole();

  await lakehouse.query(sql`DELETE FROM ${table} WHERE n = 2`);
  await runAdvised((await refresh()).problem, "RESTORE");
  await padLog(lake, 5100);
  expect((await refresh()).outcome).toBe("done");
  expect((await archive.log()).length).toBeLessThan(2010);

  // A row is kept, and stays so when ledger and log are lost.
  await history.append(deletes([t1, "D1", "9", "1"]));
  await refresh({ removals: "keep" });
  for (const book of [ledger, log]) await lakehouse.query(sql`DROP TABLE ${book}`);
  expect((await deploy()).problem).toBeUndefined();

  // The rest of a snapshot has inherited rows in another form.
  await history.append(inserts(...imported.map((row) => row.with(3, "-1"))));
  expect((await refresh()).problem?.message).toContain("differs from 10 archived rows in n.");
  await expectWhole();
});
