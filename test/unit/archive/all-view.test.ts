import { expect, test } from "vitest";
import { deployViews } from "../../../src/migrate/deploy.ts";
import { refresh } from "../../../src/refresh/refresh.ts";
import { paste } from "../../support/advice.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { intercepted, killedAfter, writes } from "../../support/faults.ts";
import { createHistory, METRICS, rowsOf } from "../../support/history.ts";
import { jobOf } from "../../support/job.ts";
import { type Lake, projectOn } from "../../support/lake.ts";
import { text } from "../../support/time-travel.ts";

const [A, B, C, D] = [1, 10, 20, 21].map((day) => reading(day));
const corrected = (row: (string | null)[]) => row.with(2, "9");

async function open(options: Parameters<typeof openArchive>[0] = {}) {
  const archive = await openArchive({ events: inserts(A, B, C), ...options });
  const run = (statement: string) => archive.lakehouse.query(text(statement));
  const onLake = (lake: typeof archive.lake) => projectOn(lake, { tables: { metrics: archive.settings } });
  const bound = async () =>
    JSON.parse((await archive.lakehouse.properties(archive.output("all")))["coldtier.written_for"]).bound;
  return { ...archive, run, onLake, bound };
}

/** What `look` finds before a command, after each of its writes and at its end: every state that a kill can leave. */
async function afterEachWrite<T>(
  lake: Lake,
  look: () => Promise<T>,
  command: (watched: Lake) => Promise<{ tables: { problem?: unknown }[] }>,
) {
  const seen = [await look()];
  const watched = intercepted(lake, async ({ text, run }) => {
    const rows = await run();
    if (writes(text)) seen.push(await look());
    return rows;
  });
  expect((await command(watched)).tables.map(({ problem }) => problem)).toEqual([undefined]);
  return [...seen, await look()];
}

test.for([{}, { key: ["time", "device"] }])(
  "it stays the same after each statement of a refresh (key: $key)",
  async ({ key }) => {
    const { lake, project, history, onLake, expectAll } = await open({ settings: { key } });
    await history.append([...transaction([A], [corrected(A), D]), ...deletes(B)]);
    let checks = 0;
    const watched = intercepted(lake, ({ run }) =>
      run().finally(() => expectAll([corrected(A), C, D]).then(() => checks++)),
    );
    expect((await refresh(onLake(watched))).tables[0]).toMatchObject({ outcome: "done", rowsRemoved: 2 });
    expect(checks).toBeGreaterThan(4);

    await history.append(transaction([C], [corrected(C)]));
    const job = await jobOf({ project });
    for (let statement = 0; statement < job.statements; statement++) {
      await job(statement, statement + 1);
      await expectAll([corrected(A), corrected(C), D]);
    }
  },
);

test.for([
  ["adds and removes", transaction([A], [D]), [B, C, D]],
  ["only removes", deletes(A), [B, C]],
] as const)("it is exact if log or archive is read from before a run that %s", async ([, events, rows]) => {
  for (const stale of ["archive", "refresh_log"]) {
    const { history, run, refresh, expectAll } = await open();
    await run(`CREATE TABLE lake.cold.earlier AS FROM lake.cold.metrics_${stale}`);
    await history.append(events);
    await refresh();
    await run(`DELETE FROM lake.cold.metrics_${stale}; INSERT INTO lake.cold.metrics_${stale} FROM lake.cold.earlier`);
    await expectAll(rows);
  }
});

test("it is the archive as it stands if log and history are both read from before a run", async () => {
  const { history, run, refresh, expectAll } = await open();
  await history.append(inserts(D));
  const tables = ["lake.cdf.lb__shadow_metrics_history", "lake.cold.metrics_refresh_log"];
  for (const table of tables) await run(`CREATE TABLE ${table}_earlier AS FROM ${table}`);
  await history.append(transaction([D], [reading(25)]));
  await refresh();
  for (const table of tables) await run(`DELETE FROM ${table}; INSERT INTO ${table} FROM ${table}_earlier`);
  await expectAll([A, B, C, reading(25)]);
});

test("the guard counts a transaction whole, also the part of it behind the view's bound", async () => {
  const { history, deploy, refresh, expectAll, settings } = await open({ deploy: false, settings: { maxRemoved: 1 } });
  await history.append(transaction([], [D, D], 70_000));
  await deploy();
  await history.append(transaction([A, B], [], 70_000));
  await expectAll([C, D, D]);
  expect((await refresh()).outcome).toBe("done");

  await history.append(transaction([C], [], 70_001));
  await refresh();
  await history.append(transaction([D], [], 70_001));
  await expectAll([D, D]);
  settings.maxRemoved = 2;
  await deploy();
  await expectAll([D]);
});

test("it is the archive as it stands while the guard objects, or events have turned up behind the cursor", async () => {
  const old = await open({ settings: { retentionSeconds: 86_400 } });
  await old.history.append([...deletes(A), ...transaction([B], [corrected(B)]), ...inserts(D)]);
  await old.expectAll([A, B, C]);

  const late = await open({ system: "pg", settings: { maxRemoved: 1 } });
  await late.history.append(deletes(A, B), late.history.firstFlush());
  await late.expectAll([A, B, C]);
});

test("it is exact wherever a keep or a recovery is killed", async () => {
  const { lake, history, run, onLake, refresh: again, expectAll } = await open({ settings: { maxRemoved: 1 } });
  await history.append([...deletes(A, B), ...inserts(D)]);
  const days = async () => (await rowsOf(lake, "metrics_all")).map(([time]) => time?.slice(8, 10)).join(" ");
  const keeping = await afterEachWrite(lake, days, (watched) => refresh(onLake(watched), { removals: "keep" }));
  expect(keeping).toEqual(["01 10 20", "01 10 20", "01 10 20 21", "01 10 20 21", "01 10 20 21"]);

  await history.append(deletes(C));
  await again();
  const recovering = killedAfter(lake, 1);
  const [{ last }] = await run("SELECT max(run) AS last FROM lake.cold.metrics_refresh_log");
  await refresh(onLake(recovering), { tables: ["metrics"], recover: Number(last) }).catch(() => {});
  expect(recovering.died()).toBe(true);
  await expectAll([A, B, D]);
  await again();
  await expectAll([A, B, C, D]);
});

test("under a ledger that has lost entries, or an unreadable event, it is the archive as it stands", async () => {
  const lost = await open();
  await lost.history.append(deletes(A));
  await lost.refresh({ removals: "keep" });
  await lost.history.append(inserts(corrected(A)));
  await lost.run(
    "DELETE FROM lake.cold.metrics_ledger WHERE entry = (SELECT max(entry) FROM lake.cold.metrics_ledger)",
  );
  await lost.expectAll([A, B, C]);
  await lost.run("DELETE FROM lake.cold.metrics_ledger");
  await lost.expectAll([A, B, C]);

  const odd = await open();
  await odd.history.append([...deletes(A), ["upsert", 9e8, 9000, D]]);
  await odd.expectAll([A, B, C]);
});

test("a row that was inserted by hand is there once, also beside a waiting event", async () => {
  const { history, run, expectAll } = await open();
  await run(`INSERT INTO lake.cold.metrics_archive (time, device, cpu) VALUES ('${A[0]}', 'imported', 1.5)`);
  await history.append(deletes(A));
  await expectAll([reading(1, "imported"), B, C]);
});

test.for([{}, { key: ["id"] }])("it follows a plain table without a time (key: $key)", async ({ key }) => {
  const columns = { id: "INT", name: "STRING" } as const;
  const events = inserts(["1", "a"], ["2", "b"]);
  const { history, expectAll } = await open({ name: "lb_metrics_history", columns, events, settings: { key } });
  const [before, after] = transaction([["1", "a"]], [["1", "z"]]);
  await history.append([before.with(0, "update_preimage"), after.with(0, "update_postimage")]);
  await expectAll([
    ["1", "z"],
    ["2", "b"],
  ]);
});

test("wherever a migration is killed, it is right, or as the archive stands, or names the column", async () => {
  const columns = { time: "TIMESTAMP", device: "STRING", load: "DOUBLE" } as const;
  const { lake, lakehouse, history, onLake, output } = await open({ settings: { renamed: { cpu: "load" } } });
  await history.overwrite(inserts(C, D), columns);
  async function look() {
    const isRenamed = (await lakehouse.columns(output("all")).catch(() => [])).some(({ name }) => name === "load");
    return rowsOf(lake, "metrics_all", isRenamed ? columns : METRICS).then(
      (found) => found.map(([time, , value]) => `${time?.slice(8, 10)}=${value}`).join(" "),
      ({ message }) => (/"cpu"/.test(message) ? "no cpu" : message),
    );
  }
  const seen = await afterEachWrite(lake, look, (watched) => deployViews(onLake(watched)));
  expect([...new Set(seen)]).toEqual(["01=1.5 10=1.5 20=1.5", "no cpu", "01=1.5 10=1.5 20=1.5 21=1.5"]);
});

test("the bound moves to before the last transaction after many events or a week, and is no change to report", async () => {
  const { history, run, deploy, bound } = await open();
  expect(await bound()).toMatchObject({ position: "-1" });
  await history.append(inserts(D, ["2999-01-01 00:00:00Z", "a clock gone wrong", "1"]));
  await deploy();
  expect(await bound()).toMatchObject({ position: "-1" });

  await history.append(inserts(D), "2027-01-01 00:00:00");
  expect(await deploy()).toMatchObject({ outcome: "unchanged", steps: [] });
  expect(await bound()).toMatchObject({ position: "4" });

  await run(`
    INSERT INTO lake.cdf.lb__shadow_metrics_history
    SELECT 'insert', 1e9 + n, 80000 + n, '2027-01-01 00:01:00', 6 + n, '2026-02-01 00:00:00Z', 'd', n FROM range(10000) AS t (n)`);
  await deploy();
  expect(await bound()).toMatchObject({ position: "10004" });
});

test("someone's own metrics_all is left alone, with a warning whose advice makes the view", async () => {
  const { project, history, run, deploy, refresh, expectRows, expectAll } = await open({ deploy: false });
  await run("CREATE SCHEMA lake.cold; CREATE TABLE lake.cold.metrics_all AS SELECT 7 AS own");
  expect(await deploy()).toMatchObject({ outcome: "created", rowsAdded: 3 });
  await history.append(deletes(A));
  await refresh({ removals: "keep" });
  expect(await deploy()).toMatchObject({ outcome: "unchanged" });
  await expectRows([A, B, C]);
  expect(await run("FROM lake.cold.metrics_all")).toEqual([{ own: "7" }]);
  expect(
    (await run("SELECT comment FROM duckdb_tables() WHERE table_name = 'metrics_archive'"))[0].comment,
  ).not.toMatch(/_all/);

  const [, advice] = /metrics_all is not coldtier's.* run `(.*?)`/.exec(project.warnings().join()) ?? [];
  await run("ALTER TABLE lake.cold.metrics_all RENAME TO own");
  expect((await paste(project, advice)).code).toBe(0);
  await expectAll([A, B, C]);
});

test("an overwrite that the cursor and the count cannot show leaves it as the archive stands", async () => {
  const restarted = await open();
  await createHistory(restarted.lake, { events: inserts(C, D, D, corrected(A)) });
  await restarted.expectAll([A, B, C]);

  const empty = await open({ events: [] });
  await empty.history.overwrite(inserts(A), { time: "TIMESTAMP", device: "STRING", load: "DOUBLE" });
  await empty.expectAll([]);
});
