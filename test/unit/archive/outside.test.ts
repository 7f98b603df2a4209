import { rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { refresh } from "../../../src/archive/refresh.ts";
import { qualified, type Sql, sql } from "../../../src/sql/fragment.ts";
import { takeAdvice } from "../../support/advice.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { killedAfter } from "../../support/faults.ts";
import { METRICS } from "../../support/history.ts";
import { jobOf } from "../../support/job.ts";
import { projectOn } from "../../support/lake.ts";

const days = (...numbers: number[]) => numbers.map((day) => reading(day));
const KEYS = [undefined, ["time", "device"]].map((key) => ({ key }));

/** Day 1 is inherited, and the history has days 2 to 4. */
async function openEdited(settings = {}) {
  const archive = await openArchive({ events: inserts(...days(1, 2)), settings });
  archive.project.config.target = "prod";
  await archive.history.overwrite(inserts(...days(2, 3, 4)));
  await archive.deploy();
  archive.project.notices.length = 0;
  const run = (statement: Sql) => archive.lakehouse.query(statement);
  const [table, logTable] = ["archive", "refresh_log"].map((suffix) => qualified(archive.output(suffix)));
  const details = async () =>
    (await run(sql`SELECT detail FROM ${logTable} WHERE outcome = 'done' AND detail IS NOT NULL`)).map(
      ({ detail }) => detail,
    );
  return { ...archive, run, table, logTable, details, job: await jobOf(archive) };
}

test.for(KEYS)(
  "rows that the history holds and the archive lacks stop CLI and job until mended (key: $key)",
  async (settings) => {
    const { project, history, run, table, job, refresh, expectRows } = await openEdited(settings);
    // As many rows come as go, and one of those that go has an event pending.
    await run(sql`DELETE FROM ${table} WHERE day(time) >= 3`);
    await run(sql`INSERT INTO ${table} (time, device, cpu) SELECT time + INTERVAL 7 DAY, device, cpu FROM ${table}`);
    await history.append(deletes(reading(4)));
    await expect(job()).rejects.toThrow(/lacks 1 row.*`coldtier refresh metrics --full --target prod`/);
    for (const dryRun of [true, false, false]) {
      expect((await refresh({ dryRun })).problem).toMatchObject({ code: "ARCHIVE_CHANGED", kind: "check" });
    }
    await takeAdvice(project, (await refresh()).problem?.hint, "metrics");
    await job();
    await expectRows(days(1, 2, 3, 8, 9));
  },
);

test.for(["cli", "job"])(
  "an edit that the history has no say in is logged once, and the %s goes on",
  async (runner) => {
    const { project, history, run, table, job, refresh, details, expectRows } = await openEdited();
    const go = runner === "job" ? job : async () => expect((await refresh()).outcome).toBe("done");
    await run(sql`DELETE FROM ${table} WHERE day(time) IN (1, 4)`);
    await history.append(deletes(reading(4)));
    await go();
    await run(sql`INSERT INTO ${table} (time, device, cpu) VALUES ('2026-01-09 00:00:00Z', 'd1', 1.5)`);
    await go();
    await go();
    const noticed = ["2 row(s), and the last refresh left 4.", "3 row(s), and the last refresh left 2."];
    expect((await details()).sort()).toEqual(noticed.map((text) => expect.stringContaining(text)));
    if (runner === "cli") expect(project.warnings()).toEqual(noticed.map((text) => expect.stringContaining(text)));
    await expectRows(days(2, 3, 9));
  },
);

test("an earlier state of the archive is noticed, though it has as many rows", async () => {
  const { project, history, run, table, refresh, expectRows } = await openEdited();
  const putBack = async (events: ReturnType<typeof inserts>) => {
    await run(sql`CREATE OR REPLACE TEMP TABLE earlier AS SELECT * FROM ${table}`);
    await history.append(events);
    await refresh();
    await run(sql`DELETE FROM ${table}; INSERT INTO ${table} SELECT * FROM earlier`);
    return refresh();
  };
  await takeAdvice(project, (await putBack(transaction(days(4), days(5)))).problem?.hint, "metrics");
  await expectRows(days(1, 2, 3, 5));

  expect((await putBack(deletes(reading(2)))).outcome).toBe("done");
  await takeAdvice(project, project.warnings().at(-1), "metrics");
  await expectRows(days(1, 3, 5));
});

test("a delete is noticed after a run that was cut short", async () => {
  const { lake, history, run, table, job, refresh: again } = await openEdited();
  await history.append(inserts(...days(5, 6)));
  await refresh(projectOn(killedAfter(lake, 2)));
  await run(sql`DELETE FROM ${table} WHERE day(time) = 3`);
  await expect(job()).rejects.toThrow("lacks 1 row");
  expect((await again()).problem?.message).toContain("lacks 1 row");
});

test("a drain has missing rows back before its history is left", async () => {
  const { history, lakehouse, run, table, deploy, expectRows } = await openEdited();
  await run(sql`DELETE FROM ${table} WHERE day(time) = 3`);
  const next = qualified({ ...history.table, name: `${history.table.name}_1` });
  await lakehouse.query(sql`
    CREATE TABLE ${next} AS SELECT * REPLACE (TIMESTAMP '2030-01-01' AS _timestamp) FROM ${qualified(history.table)} WHERE day(time) = 4`);
  expect((await deploy()).outcome).toBe("migrated");
  await expectRows(days(1, 2, 3, 4));
});

test("a dropped column, or a dropped archive, is filled again where the history has all its values", async () => {
  const archive = await openArchive({ events: inserts(...days(1, 2)) });
  const job = await jobOf(archive);
  await archive.lakehouse.query(sql`ALTER TABLE ${qualified(archive.output("archive"))} DROP COLUMN cpu`);
  await expect(job()).rejects.toThrow(/metrics: .*its column cpu is gone/);
  await takeAdvice(archive.project, (await archive.refresh()).problem?.hint, "metrics");
  await job();
  await archive.expectRows(days(1, 2));

  // The refresh has nothing to do, and still notices.
  await archive.lakehouse.query(sql`DROP TABLE ${qualified(archive.output("archive"))}`);
  const { problem } = await archive.refresh();
  expect(problem).toMatchObject({ code: "ARCHIVE_MISSING", kind: "check" });
  await takeAdvice(archive.project, problem?.hint, "metrics");
  await archive.expectRows(days(1, 2));
});

test("a dropped column of inherited rows is not blanked, even by --full, unless the user adds it again", async () => {
  const { project, run, table, refresh, deploy, expectRows } = await openEdited();
  await run(sql`ALTER TABLE ${table} RENAME COLUMN cpu TO load`);
  for (const { problem } of [await refresh({ full: true }), await deploy()])
    expect(problem?.code).toBe("ARCHIVE_CHANGED");
  const hint = String((await refresh()).problem?.hint);
  await run({ render: () => String(/^ALTER .*/m.exec(hint)) } as never);
  await takeAdvice(project, hint, "metrics");
  await expectRows([reading(1, "d1", null), ...days(2, 3, 4)]);
});

test("a column that is narrow again stops the refresh before it rounds a value", async () => {
  const precise = reading(2, "d1", "0.123456789012");
  const archive = await openArchive({ columns: { ...METRICS, cpu: "FLOAT" }, events: inserts(reading(1)) });
  await archive.history.overwrite([], METRICS);
  await archive.deploy();
  await archive.lakehouse.query(sql`ALTER TABLE ${qualified(archive.output("archive"))} ALTER cpu TYPE FLOAT`);
  await archive.history.append(inserts(precise));
  await expect((await jobOf(archive))()).rejects.toThrow("has another type");
  await takeAdvice(archive.project, (await archive.refresh()).problem?.hint, "metrics");
  await archive.expectRows([reading(1), precise], METRICS);
});

/** Days 2 and 3 are kept, by two keeps, and day 4 is deleted. An update of day 5 is pending. */
async function openKept(settings = {}) {
  const archive = await openEdited({ maxRemoved: 0, ...settings });
  await archive.history.append(inserts(reading(5)));
  for (const [day, removals] of [
    [2, "keep"],
    [4, "allow"],
    [3, "keep"],
  ] as const) {
    await archive.history.append(deletes(reading(day)));
    await archive.refresh({ removals });
  }
  await archive.history.append(transaction(days(5), [reading(5, "d1", "2")]));
  return { ...archive, kept: [...days(1, 2, 3), reading(5, "d1", "2")] };
}

const TRIMS = {
  "to its last entry": (log: Sql) => sql`entry < (SELECT max(entry) FROM ${log})`,
  "past one keep": (log: Sql) => sql`entry <= (SELECT min(entry) FROM ${log} WHERE kept IS NOT NULL)`,
};

test.for(Object.keys(TRIMS).map((trim, index) => ({ trim, ...KEYS[index % 2] })))(
  "a log trimmed $trim stops CLI and job, and is mended with its keeps (key: $key)",
  async ({ trim, key }) => {
    const { project, run, logTable, job, refresh, deploy, expectRows, kept } = await openKept({ key });
    await run(sql`DELETE FROM ${logTable} WHERE ${TRIMS[trim](logTable)}`);
    await expect(job()).rejects.toThrow("(LOG_DAMAGED)");
    expect((await deploy({ dryRun: true })).steps).toEqual([expect.stringContaining("go on keeping")]);
    await takeAdvice(project, (await refresh({ full: true })).problem?.hint, "metrics");
    await job();
    await refresh({ full: true });
    await expectRows(kept);
  },
);

test("a trimmed log without keeps does not stop the job", async () => {
  const { project, history, run, logTable, job, refresh, expectRows } = await openEdited();
  await run(sql`DELETE FROM ${logTable} WHERE ${TRIMS["to its last entry"](logTable)}`);
  await history.append(inserts(reading(5)));
  await job();
  await takeAdvice(project, (await refresh()).problem?.hint, "metrics");
  await job();
  await expectRows(days(1, 2, 3, 4, 5));
});

const LOSSES = {
  dropped: ({ run, logTable }) => run(sql`DROP TABLE ${logTable}`),
  emptied: ({ run, logTable }) => run(sql`DELETE FROM ${logTable}`),
  "trimmed, and the lock file gone": async ({ run, logTable, project }) => {
    await run(sql`DELETE FROM ${logTable} WHERE ${TRIMS["to its last entry"](logTable)}`);
    rmSync(join(dirname(project.config.path), "coldtier.lock.json"));
  },
};

test.for(Object.keys(LOSSES).map((loss, index) => ({ loss, ...KEYS[index % 2] })))(
  "with the log $loss, kept rows stay and deleted ones do not come back (key: $key)",
  async ({ loss, key }) => {
    const archive = await openKept({ key });
    const { project, refresh, deploy, expectRows, kept } = archive;
    await LOSSES[loss](archive);
    expect((await refresh()).problem?.code).toBe("LOG_DAMAGED");
    const { problem } = await deploy();
    expect(problem).toMatchObject({ code: "REMOVALS", message: expect.stringContaining("has 2 rows") });
    await takeAdvice(project, problem?.hint, "metrics");
    await refresh({ full: true });
    await expectRows(kept);
  },
);

test("a log that is rolled back behind its archive is started again, and no id is given twice", async () => {
  const { project, history, run, table, logTable, job, refresh, expectRows } = await openEdited();
  const [{ last }] = await run(sql`SELECT max(entry) AS last FROM ${logTable}`);
  await history.append(inserts(reading(5)));
  await refresh();
  await run({ render: () => `DELETE FROM lake.cold.metrics_refresh_log WHERE entry > ${last}` } as never);
  await history.append(inserts(reading(6)));
  await expect(job()).rejects.toThrow("(LOG_DAMAGED)");
  await takeAdvice(project, (await refresh()).problem?.hint, "metrics");
  await expectRows(days(1, 2, 3, 4, 5, 6));
  expect(await run(sql`SELECT count(DISTINCT (_coldtier_run, _coldtier_row)) AS ids FROM ${table}`)).toEqual([
    { ids: "6" },
  ]);
});

test("with the log dropped, the rest of a backfill still takes over rows that predate a column", async () => {
  const archive = await openArchive({ events: inserts(...days(1, 2)) });
  const columns = { ...METRICS, site: "STRING" } as const;
  const [first, second] = days(1, 2).map((row) => [...row, "north"]);
  await archive.history.overwrite(inserts(first), columns);
  await archive.deploy();
  await archive.lakehouse.query(sql`DROP TABLE ${qualified(archive.output("refresh_log"))}`);
  expect((await archive.deploy()).problem).toBeUndefined();
  await archive.history.append(inserts(second));
  await archive.refresh();
  await archive.expectRows([first, second], columns);
});
