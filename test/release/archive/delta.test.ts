import { renameSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { refresh } from "../../../src/refresh/refresh.ts";
import { qualified, type Sql, sql, type TableName } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { intercepted } from "../../support/faults.ts";
import { filesOpened } from "../../support/files-opened.ts";
import { asPrinted, rowsOf } from "../../support/history.ts";
import { jobOf } from "../../support/job.ts";
import { type Lake, projectOn } from "../../support/lake.ts";

const detail = async ({ lakehouse }: Lake, table: TableName) =>
  (await lakehouse.query(sql`DESCRIBE DETAIL ${qualified(table)}`))[0];

/** Takes away the data files that hold matching rows, so that any read of them fails. Returns the way back. */
async function hideFiles({ lakehouse }: Lake, table: TableName, where: Sql) {
  const files = await lakehouse.query(
    sql`SELECT DISTINCT _metadata.file_path AS path FROM ${qualified(table)} WHERE ${where}`,
  );
  const paths = files.map(({ path }) => fileURLToPath(String(path)));
  expect(paths.length).toBeGreaterThan(0);
  for (const path of paths) renameSync(path, `${path}.hidden`);
  return () => {
    for (const path of paths) renameSync(`${path}.hidden`, path);
  };
}

test("a year-old correction, and a day of the view, read nothing of the year between", async () => {
  const [old, between, recent] = ["2025-01-01", "2025-07-01", "2026-01-01"].map((day) => [
    `${day} 00:00:00Z`,
    "d1",
    "1",
  ]);
  const { lake, lakehouse, history, output, refresh, expectRows } = await openArchive({ events: inserts(old) });
  await history.append([...inserts(between, between), ...deletes(between)]);
  await refresh();

  const july = sql`month(time) = 7`;
  const restore = [await hideFiles(lake, history.table, july), await hideFiles(lake, output("archive"), july)];
  await history.append(transaction([old], [old.with(2, "2"), recent]));
  expect(await refresh()).toMatchObject({ outcome: "done", eventsRead: 3, rowsAdded: 2, rowsRemoved: 1 });

  const versions = await lakehouse.versions(output("archive"));
  expect(await refresh()).toMatchObject({ outcome: "done", eventsRead: 0 });
  expect(await lakehouse.versions(output("archive"))).toEqual(versions);
  const view = qualified(output("current"));
  expect(await lakehouse.query(sql`SELECT device FROM ${view} WHERE time >= TIMESTAMP'2026-01-01 00:00:00Z'`)).toEqual([
    { device: "d1" },
  ]);
  await expect(lakehouse.query(sql`SELECT * FROM ${view}`)).rejects.toThrow("FILE_NOT_EXIST");

  for (const each of restore) each();
  await expectRows([old.with(2, "2"), between, recent]);
});

test("_all opens no old file of the history, nor one of the archive outside the query's range", async () => {
  const [old, between, recent] = ["2025-01-01", "2025-07-01", "2026-01-01"].map((day) => [
    `${day} 00:00:00Z`,
    "d1",
    "1",
  ]);
  const { lake, lakehouse, history, output, deploy, refresh } = await openArchive({ events: inserts(old) });
  await history.append(inserts(between));
  await refresh();
  // A week later, so that the deployment moves the view's bound.
  await history.append(inserts(recent), "2027-01-01 00:00:00");
  await deploy();
  await history.append(transaction([recent], [recent.with(2, "2")]), "2027-01-01 00:00:15");

  // The tests' Spark has this off, for speed. It is what drops a scan whose join has turned out empty.
  await Promise.all([1, 2].map(() => lakehouse.query(sql`SET spark.sql.adaptive.enabled = true`)));
  const july = sql`month(time) = 7`;
  const total = async (where: Sql) =>
    (await lakehouse.query(sql`SELECT sum(cpu) AS total FROM ${qualified(output("all"))} WHERE ${where}`))[0].total;
  await hideFiles(lake, history.table, july);
  expect(await total(sql`TRUE`)).toBe("4");

  await history.append(transaction([old], [old.with(2, "5")]), "2027-01-01 00:00:30");
  await hideFiles(lake, output("archive"), july);
  expect(await total(sql`time < TIMESTAMP'2025-02-01 00:00:00Z'`)).toBe("5");
});

test("_all has each row once while MERGEs commit", async () => {
  const days = [1, 2, 3];
  const version = (round: number) => days.map((day) => reading(day, "d1", String(round)));
  const { lake, history, refresh } = await openArchive({ events: inserts(...version(0)) });
  let [delivered, isWriting] = [0, true];
  const write = async () => {
    for (const round of [1, 2, 3]) {
      await history.append(transaction(version(round - 1), version(round)));
      delivered = round;
      expect(await refresh()).toMatchObject({ outcome: "done", rowsAdded: 3, rowsRemoved: 3 });
    }
  };
  const seen: number[] = [];
  const read = async () => {
    while (isWriting) {
      const least = delivered;
      const rows = await rowsOf(lake, "metrics_all");
      const round = Number(rows[0]?.[2]);
      expect(rows).toEqual(await asPrinted(lake, version(round)));
      expect(round).toBeGreaterThanOrEqual(least);
      seen.push(round);
    }
  };
  await Promise.all([write().finally(() => (isWriting = false)), read(), read()]);
  expect(new Set(seen).size).toBeGreaterThan(1);
});

test("the archive is clustered by time, and a refresh compacts the log and rewrites no other rows", async () => {
  const { lake, lakehouse, history, output, refresh, expectRows } = await openArchive({ events: inserts(reading(1)) });
  expect((await detail(lake, output("archive"))).clusteringColumns).toBe('["time"]');
  // Delta compacts at 50 small files. Two, set on the session that the refresh will use, spare 48 refreshes.
  await history.append(inserts(reading(2)));
  await Promise.all([1, 2].map(() => lakehouse.query(sql`SET spark.databricks.delta.autoCompact.minNumFiles = 2`)));
  await refresh();
  expect((await detail(lake, output("refresh_log"))).numFiles).toBe("1");
  expect((await lakehouse.versions(output("archive"))).map(({ operation }) => operation)).not.toContain("OPTIMIZE");
  await expectRows([reading(1), reading(2)]);
});

test("a time column past the 32 with statistics moves to the front, to be clustered by", async () => {
  const filler = Object.fromEntries(Array.from({ length: 32 }, (_, index) => [`c${index}`, "INT" as const]));
  const columns = { sent: "TIMESTAMP", ...filler, seen: "TIMESTAMP" } as const;
  const { lake, lakehouse, output, settings, deploy } = await openArchive({ columns, settings: { time: "sent" } });
  settings.time = "seen";
  expect((await deploy()).problem).toBeUndefined();
  expect((await lakehouse.columns(output("archive")))[0].name).toBe("seen");
  expect((await detail(lake, output("archive"))).clusteringColumns).toBe('["seen"]');
});

test("drains the versions before two overwrites, widens and retypes, and alters the view in place", async () => {
  const [t1, t2, t3] = [1, 2, 3].map((day) => reading(day)[0]);
  const before = { time: "TIMESTAMP", n: "INT", note: "INT" } as const;
  const archive = await openArchive({ columns: before, events: inserts([t1, "1", "1"]) });
  const { lakehouse, history, output, project } = archive;
  // Open-source Spark has no grants. Like them, a property outlives ALTER VIEW and not CREATE OR REPLACE.
  await lakehouse.query(sql`ALTER VIEW ${qualified(output("current"))} SET TBLPROPERTIES ('granted' = 'yes')`);
  await history.append(inserts([t2, "2", "2"]));
  await history.overwrite(inserts([t3, "3", "3"]), { ...before, n: "BIGINT" });
  const after = { time: "TIMESTAMP", n: "BIGINT", note: "STRING" } as const;
  await history.overwrite(inserts([t1, "1", "one"]), after);

  const until = /Time travel reaches .* until (\S+)\./.exec((await archive.refresh()).problem?.hint ?? "")?.[1];
  expect(Math.round((Date.parse(String(until)) - Date.now()) / 86_400_000)).toBe(7);

  expect((await archive.deploy()).steps.join("\n")).toMatch(
    /drain .* at version 1\n.*version 2.*\nwiden n from INT to BIGINT/,
  );
  expect(project.warnings()).toEqual([]);
  await archive.expectRows(
    [
      [t1, "1", "one", "1"],
      [t2, "2", null, "2"],
      [t3, "3", null, "3"],
    ],
    { ...after, note__v1: "INT" },
  );
  await archive.expectRows([[t1, "1", "one"]], after, "current");
  expect((await lakehouse.properties(output("current"))).granted).toBe("yes");
});

test("goes on with a warning when the version to drain has been vacuumed, and follows a retyped time and a new key", async () => {
  const archive = await openArchive({
    columns: { time: "TIMESTAMP", id: "INT" },
    events: inserts([reading(1)[0], "1"]),
  });
  const { lake, history, project } = archive;
  await history.append(inserts([reading(2)[0], "2"]));
  await hideFiles(lake, history.table, sql`TRUE`);
  await history.overwrite(inserts(["2026-01-01", "1"]), { time: "DATE", id: "INT" });
  archive.settings.key = ["time", "id"];
  expect((await archive.deploy()).problem).toBeUndefined();
  expect(project.warnings()).toEqual([expect.stringContaining("may be missing")]);
  await archive.expectRows([["2026-01-01", "1", reading(1)[0]]], { time: "DATE", id: "INT", time__v1: "TIMESTAMP" });
  expect((await detail(lake, archive.output("archive"))).clusteringColumns).toBe('["time"]');
});

test("of two refreshes whose MERGEs run at once, Delta lets one through", async () => {
  const { lake, history, expectRows } = await openArchive({ events: inserts(reading(1)) });
  await history.append(inserts(reading(2), reading(2)));

  const failures: string[] = [];
  let [arrive, release] = [() => {}, () => {}];
  const firstArrived = new Promise<void>((resolve) => (arrive = resolve));
  const bothArrived = new Promise<void>((resolve) => (release = resolve));
  const meeting = (onArrival: () => void) =>
    intercepted(lake, async ({ text, run }) => {
      if (!text.startsWith("MERGE")) return run();
      onArrival();
      await bothArrived;
      return run().catch((error) => {
        failures.push(error.code);
        throw error;
      });
    });
  const first = refresh(projectOn(meeting(arrive)));
  await firstArrived;
  await history.append(deletes(reading(2)));
  const results = await Promise.all([first, refresh(projectOn(meeting(release)))]);

  expect(failures).toContain("LAKEHOUSE_CONFLICT");
  expect(results.map(({ tables }) => tables[0].outcome)).toEqual(["done", "done"]);
  await expectRows([reading(1), reading(2)]);
});

test("a job's MERGE opens none of the archive's files outside its windows", async () => {
  const archive = await openArchive({ events: inserts(reading(1)) });
  const { lake, history, output } = archive;
  await history.append(inserts(reading(10)));
  await archive.refresh();
  await history.append(deletes(reading(10)));
  await history.append(inserts(reading(11)));
  const job = await jobOf(archive);
  await job(0, 2);
  const [ofArchive] = await filesOpened(lake, [output("archive")], () => job(2, 3));
  expect(ofArchive).toEqual({ opened: 1, of: 2 });
  await archive.expectRows([reading(1), reading(11)]);
});
