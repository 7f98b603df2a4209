import { expect, test } from "vitest";
import { literal, qualified, sql } from "../../../src/sql/fragment.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";
import { refreshByJob } from "../../support/job.ts";

const [t1, t2, t3] = [1, 2, 3].map((day) => reading(day)[0]);

test("twins of three older forms meet an insert, a row is copied by hand, a column is retired, and an event is unreadable", async () => {
  const first = { time: "TIMESTAMP", device: "STRING" } as const;
  const archive = await openArchive({ columns: first, events: inserts([t1, "d"], [t1, "d"], [t1, "d"]) });
  const { lakehouse, project, history, deploy, refresh, expectRows } = archive;
  const table = qualified(archive.output("archive"));
  // An upgrade leaves a sealed import like this.
  await lakehouse.query(
    sql`INSERT INTO ${table} (time, device, _coldtier_run, _coldtier_row) VALUES (CAST(${literal(t3)} AS TIMESTAMP), 'old', 0, 1)`,
  );

  // Each snapshot has one more column, and one twin fewer.
  const columns = { ...first, a: "INT", b: "INT", c: "INT" } as const;
  const snapshots = [Array(2).fill([t1, "d", "1"]), [[t1, "d", "1", "2"]], [[t2, "d", "1", "2", "3"]]];
  for (const rows of snapshots) {
    await history.overwrite(inserts(...rows), Object.fromEntries(Object.entries(columns).slice(0, rows[0].length)));
    expect((await deploy()).problem).toBeUndefined();
  }
  const others = [
    [t1, "d", "1", null, null],
    [t1, "d", "1", "2", null],
    [t2, "d", "1", "2", "3"],
    [t3, "old", null, null, null],
  ];
  await expectRows([[t1, "d", null, null, null], ...others], columns);

  // Only the oldest form equals this insert.
  const newest = [t1, "d", "9", "9", "9"];
  await history.append(inserts(newest));
  await expect(refreshByJob(project).then(({ problem }) => problem?.code)).resolves.toBe("BEYOND_THE_JOB");
  await lakehouse.query(sql`INSERT INTO ${table} SELECT * FROM ${table} WHERE c = 3`);
  expect((await refresh({ full: true })).problem).toBeUndefined();
  await expectRows([newest, ...others], columns);

  // A backfill has the imported row in another spelling, which is said only afterwards.
  await history.append(inserts([t3, "OLD", "4", "5", "6"]));
  await refresh();
  expect((await deploy({ respelled: ["device"] })).problem).toBeUndefined();
  const ofThatDay = sql`SELECT device, device__v1, c FROM ${table} WHERE time = CAST(${literal(t3)} AS TIMESTAMP)`;
  expect(await lakehouse.query(ofThatDay)).toEqual([{ device: "OLD", device__v1: "old", c: "6" }]);

  await history.append(inserts(newest).map((event) => event.with(0, "upsert")));
  expect((await refresh()).problem?.message).toContain("the unknown change type upsert");
});
