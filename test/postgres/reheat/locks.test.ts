import { expect, test } from "vitest";
import { evict } from "../../../src/index.ts";
import { actions, type Cold, openCold } from "../../support/cold.ts";
import { gate, openSession, until } from "../../support/sessions.ts";

const ONE_DAY = { to: "2024-03-02" };
const COLD_ROWS = "metrics WHERE time < '2025-01-01Z'";

/** Writes and reads until stopped. Postgres itself fails either if it waits long for a lock. */
async function startTraffic(cold: Cold) {
  const session = await openSession(cold.url);
  await session.query("SET lock_timeout = '1500ms'");
  const seen = new Set<number>();
  let running = true;
  let written = 0;
  const loop = (async () => {
    for (; running; written++) {
      await session.query("INSERT INTO metrics VALUES (now(), 'live', 1)");
      const { rows } = await session.query(`SELECT count(*)::int, pg_sleep(0.01) FROM ${COLD_ROWS}`);
      seen.add(rows[0].count);
    }
  })();
  loop.catch(() => {});
  return {
    async stop() {
      running = false;
      await loop;
      expect(await cold.count("metrics WHERE device = 'live'")).toBe(written);
      expect(written).toBeGreaterThan(0);
      return [...seen];
    },
  };
}

async function startLongRead(cold: Cold) {
  const reader = await openSession(cold.url);
  await reader.query("BEGIN; SELECT count(*) FROM metrics");
  return reader;
}

test("a writer goes on through a load, a reload and an eviction, even behind a long reader", async () => {
  const cold = await openCold();
  const traffic = await startTraffic(cold);
  const reader = await startLongRead(cold);

  expect(actions(await cold.reheat({ to: "2024-03-01T06:00" }))).toEqual(["load 12"]);
  expect(actions(await cold.reheat({ ...ONE_DAY, wait: "2s" }))).toEqual(["reload 48"]);
  expect([await cold.count(COLD_ROWS), await cold.strays()]).toEqual([48, 0]);

  await reader.query("COMMIT");
  await evict(cold.project, { all: true });
  expect([0, 12, 48]).toEqual(expect.arrayContaining(await traffic.stop()));
});

test("a load holds no lock on the ChronoTable, so LakeTS can create chunks meanwhile", async () => {
  const cold = await openCold();
  const { reached, open } = await gate(cold, "value = 0.1");
  const run = cold.reheat(ONE_DAY);
  await reached();
  await cold.run("SET lock_timeout = '1s'; SELECT lakets._ensure_partitions(1, 0, 6)");
  await open();
  expect(actions(await run)).toEqual(["load 48"]);
});

test("an attach that cannot get its lock gives up, and blocks nobody", async () => {
  const cold = await openCold();
  const holder = await openSession(cold.url);
  await holder.query("BEGIN; LOCK ONLY metrics IN SHARE UPDATE EXCLUSIVE MODE");
  const traffic = await startTraffic(cold);
  expect((await cold.reheat({ ...ONE_DAY, wait: "2s" })).chunks).toMatchObject([
    { problem: { code: "LOCK_TIMEOUT", message: expect.stringContaining(`${holder.processID}`) } },
  ]);
  expect([await traffic.stop(), await cold.strays()]).toEqual([[0], 0]);
  await holder.query("COMMIT");
  expect(actions(await cold.reheat(ONE_DAY))).toEqual(["load 48"]);
});

test("a reload gets through on a table that is never free of readers", async () => {
  const cold = await openCold();
  await cold.reheat({ to: "2024-03-01T06:00" });
  let running = true;
  const readers = [0, 0.2].map(async (delay) => {
    const session = await openSession(cold.url);
    await session.query(`SELECT pg_sleep(${delay})`);
    while (running) await session.query("SELECT count(*), pg_sleep(0.4) FROM metrics");
  });
  const result = await cold.reheat(ONE_DAY);
  running = false;
  await Promise.all(readers);
  expect(actions(result)).toEqual(["reload 48"]);
  await cold.expectRows(48, "time < '2024-03-02Z'");
});

test.each(["evict", "reheat"])("an interrupted detach is finished by the next %s", async (next) => {
  const cold = await openCold();
  await cold.reheat(ONE_DAY);
  const traffic = await startTraffic(cold);
  const reader = await startLongRead(cold);
  const run = evict(cold.project, { all: true });
  await until(() => cold.count("pg_inherits WHERE inhdetachpending"));
  await cold.run(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND query ~ '^ALTER.*CONCURRENTLY'",
  );
  expect((await run).tables.flatMap(actions)).toEqual(["LAKEBASE_UNREACHABLE"]);
  await traffic.stop();
  await reader.query("COMMIT");

  if (next === "evict") await evict(cold.project);
  else expect(actions(await cold.reheat(ONE_DAY))).toEqual(["reload 48"]);
  expect(await cold.count(COLD_ROWS)).toBe(next === "evict" ? 0 : 48);
  expect([await cold.count("pg_inherits WHERE inhdetachpending"), await cold.strays()]).toEqual([0, 0]);
});
