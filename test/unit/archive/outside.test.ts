import { rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { refresh } from "../../../src/refresh/refresh.ts";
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
    (await run(sql`SELECT detail FROM ${logTable} WHERE found_edit`)).map(({ detail }) => detail);
  return { ...archive, run, table, logTable, details, job: await jobOf(archive) };
}

test.for(KEYS)(
  "rows that the history holds and the archive lacks stop the CLI until mended, also after a job has gone on (key: $key)",
  async (settings) => {
    const { project, history, run, table, job, refresh, expectRows } = await openEdited(settings);
    // As many rows come as go, and one of those that go has an event pending.
    await run(sql`DELETE FROM ${table} WHERE day(time) >= 3`);
    await run(sql`INSERT INTO ${table} (time, device, cpu) SELECT time + INTERVAL 7 DAY, device, cpu FROM ${table}`);
    await history.append(deletes(reading(4)));
    await job();
    for (const dryRun of [true, false, false]) {
      expect((await refresh({ dryRun })).problem).toMatchObject({ code: "ARCHIVE_CHANGED", kind: "check" });
    }
    await takeAdvice(project, (await refresh()).problem?.hint, "metrics");
    await job();
    await expectRows(days(1, 2, 3, 8, 9));
  },
);

test.for(["cli", "job"])(
  "an edit that the history has no say in is logged once, and the %s goes on unless it has to ask the history",
  async (runner) => {
    const { project, history, run, table, job, refresh, details, expectRows } = await openEdited();
    const go = runner === "job" ? job : async () => expect((await refresh()).outcome).toBe("done");
    await run(sql`DELETE FROM ${table} WHERE day(time) IN (1, 4)`);
    await history.append(deletes(reading(4)));
    if (runner === "job") await expect(job()).rejects.toThrow(/has 2 row.*`coldtier refresh metrics --target prod`/);
    expect((await refresh()).outcome).toBe("done");
    await run(sql`INSERT INTO ${table} (time, device, cpu) VALUES ('2026-01-09 00:00:00Z', 'd1', 1.5)`);
    await go();
    await go();
    const noticed = ["2 row(s) where the last refresh left 4.", "3 row(s) where the last refresh left 2."];
    expect((await details()).sort()).toEqual(noticed.map((text) => expect.stringContaining(text)));
    if (runner === "cli") expect(project.warnings()).toEqual(noticed.map((text) => expect.stringContaining(text)));
    await expectRows(days(2, 3, 9));
  },
);

test("an earlier state of the archive has its own cursor, and catches up", async () => {
  const { history, run, table, refresh, expectRows } = await openEdited();
  const putBack = async (events: ReturnType<typeof inserts>) => {
    await run(sql`CREATE OR REPLACE TEMP TABLE earlier AS SELECT * FROM ${table}`);
    await history.append(events);
    await refresh();
    await run(sql`DELETE FROM ${table}; INSERT INTO ${table} SELECT * FROM earlier`);
    return refresh();
  };
  expect((await putBack(transaction(days(4), days(5)))).outcome).toBe("done");
  await expectRows(days(1, 2, 3, 5));

  expect((await putBack(deletes(reading(2)))).outcome).toBe("done");
  await expectRows(days(1, 3, 5));
});

test("a delete is noticed after a run that was cut short", async () => {
  const { lake, history, run, table, job, refresh: again } = await openEdited();
  await history.append(inserts(...days(5, 6)));
  await refresh(projectOn(killedAfter(lake, 1)));
  await run(sql`DELETE FROM ${table} WHERE day(time) = 3`);
  await job();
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

const LOG_LOSSES = {
  emptied: (log: Sql) => sql`DELETE FROM ${log}`,
  "rolled back": (log: Sql) => sql`DELETE FROM ${log} WHERE entry > 1`,
};

test.for(Object.keys(LOG_LOSSES).map((loss, index) => ({ loss, ...KEYS[index % 2] })))(
  "a log that is $loss stops nothing, and no id is given twice (key: $key)",
  async ({ loss, key }) => {
    const { run, table, logTable, job, refresh, expectRows, kept } = await openKept({ key });
    await run(LOG_LOSSES[loss](logTable));
    await job();
    await expectRows(kept);
    expect((await refresh({ full: true })).outcome).toBe("done");
    await expectRows(kept);
    expect(await run(sql`SELECT count(DISTINCT (_coldtier_run, _coldtier_row)) AS ids FROM ${table}`)).toEqual([
      { ids: "4" },
    ]);
  },
);

const LOSSES = {
  "the log dropped": "DROP TABLE lake.cold.metrics_refresh_log",
  "the ledger dropped": "DROP TABLE lake.cold.metrics_ledger",
  "the ledger rolled back past a keep":
    "DELETE FROM lake.cold.metrics_ledger WHERE entry = (SELECT max(entry) FROM lake.cold.metrics_ledger)",
  "both rolled back past a migration":
    "DELETE FROM lake.cold.metrics_ledger WHERE generation = 2; DELETE FROM lake.cold.metrics_refresh_log WHERE generation = 2",
  "both dropped": "DROP TABLE lake.cold.metrics_ledger; DROP TABLE lake.cold.metrics_refresh_log",
};

test.for(Object.keys(LOSSES).map((loss, index) => ({ loss, ...KEYS[index % 2] })))(
  "with $loss, kept rows stay and deleted ones do not come back (key: $key)",
  async ({ loss, key }) => {
    const { project, run, job, refresh, expectRows, kept } = await openKept({ key });
    await run({ render: () => LOSSES[loss] } as never);
    rmSync(join(dirname(project.config.path), "coldtier.lock.json"));
    await expect(job()).rejects.toThrow(/LOG_DAMAGED|REDEPLOYED|does not exist/);
    const { problem } = await refresh();
    expect(problem?.code).toBe("LOG_DAMAGED");
    await takeAdvice(project, problem?.hint, "metrics");
    await job();
    await expectRows(kept);
    await refresh({ full: true });
    await expectRows(kept);
  },
);

test("with the ledger dropped, the rest of a backfill still takes over rows that predate a column", async () => {
  const archive = await openArchive({ events: inserts(...days(1, 2)) });
  const columns = { ...METRICS, site: "STRING" } as const;
  const [first, second] = days(1, 2).map((row) => [...row, "north"]);
  await archive.history.overwrite(inserts(first), columns);
  await archive.deploy();
  await archive.lakehouse.query(sql`DROP TABLE ${qualified(archive.output("ledger"))}`);
  expect((await archive.deploy()).problem).toBeUndefined();
  await archive.history.append(inserts(second));
  await archive.refresh();
  await archive.expectRows([first, second], columns);
});
