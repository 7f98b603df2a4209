import { expect, onTestFinished, test } from "vitest";
import { maintain } from "../../../src/maintain/maintain.ts";
import { connectTo, queryOn } from "../../support/database.ts";
import { openWorld } from "../../support/world.ts";

async function openPooled() {
  const world = await openWorld();
  const lakebase = await connectTo(String(world.url), 8);
  onTestFinished(lakebase.close);
  const backend = async () => (await queryOn(lakebase, "SELECT pg_backend_pid() AS pid"))[0].pid;
  return { world, lakebase, backend };
}

test("a session is used again, with nothing left of its last work", async () => {
  const { world, lakebase, backend } = await openPooled();
  const first = await backend();
  await lakebase.withConnection((connection) =>
    connection.script(`
      SET TimeZone = 'Asia/Tokyo'; SELECT pg_advisory_lock(1); CREATE TEMP TABLE scratch (); DECLARE rest CURSOR WITH HOLD FOR SELECT;
      COMMIT; BEGIN; CREATE TABLE unfinished ()`),
  );
  expect(await world.count(`pg_locks WHERE pid = ${first}`)).toBe(0);
  const left = `SELECT pg_backend_pid() AS pid, current_setting('TimeZone') AS zone, to_regclass('scratch') AS scratch,
    to_regclass('unfinished') AS unfinished, (SELECT count(*)::int FROM pg_cursors WHERE name = 'rest') AS cursors`;
  expect(await queryOn(lakebase, left)).toEqual([
    { pid: first, zone: "UTC", scratch: null, unfinished: null, cursors: 0 },
  ]);
});

test("a session that the server has ended meanwhile is replaced", async () => {
  const { world, backend } = await openPooled();
  const first = await backend();
  await world.run(`SELECT pg_terminate_backend(${first}, 5000)`);
  expect(await backend()).not.toBe(first);
});

// Each table has a lock, a statement, and at times a session that watches a slow statement.
test("an idle pass over two tables takes no more than the pool's sessions", async () => {
  const { world, lakebase } = await openPooled();
  for (const name of ["a", "b"]) {
    await world.createTable({ name });
    await world.run(`INSERT INTO ${name} VALUES ('2024-03-01Z', 'd1', 1)`);
  }
  await world.feed.flush();
  await maintain(world.project);
  const backends = new Set();
  const withConnection = (work) =>
    lakebase.withConnection(async (connection) => {
      backends.add((await connection.query("SELECT pg_backend_pid() AS pid"))[0].pid);
      return work(connection);
    });
  const { tables } = await maintain({ ...world.project, lakebase: async () => ({ ...lakebase, withConnection }) });
  expect(tables.map(({ outcome }) => outcome)).toEqual(["ok", "ok"]);
  expect(backends.size).toBeLessThanOrEqual(8);
});
