import { expect, onTestFinished, test } from "vitest";
import { maintain } from "../../../src/index.ts";
import type { Connection } from "../../../src/lakebase/lakebase.ts";
import { yielding } from "../../../src/lakebase/yielding.ts";
import { openDatabase, queryOn } from "../../support/database.ts";
import { openSession, until } from "../../support/sessions.ts";
import { openTended } from "../../support/tended.ts";

const HELD_UP = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";

/** Makes a statement that calls `slow()` last until `finish`. The application's statements fail if they wait that long. */
async function openSlowness(url: string | undefined) {
  const [keeper, application] = [await openSession(url), await openSession(url)];
  await keeper.query(`
    CREATE FUNCTION slow() RETURNS boolean LANGUAGE sql SET lock_timeout = 0
      AS 'SELECT pg_advisory_xact_lock_shared(7) IS NOT NULL';
    SELECT pg_advisory_lock(7)`);
  await application.query("SET statement_timeout = '10s'");
  return {
    application,
    begun: () => until(async () => (await keeper.query(HELD_UP)).rowCount),
    finish: () => keeper.query("SELECT pg_advisory_unlock(7)"),
  };
}

async function openTable() {
  const database = await openDatabase();
  onTestFinished(database.close);
  await queryOn(database.lakebase, "CREATE TABLE readings AS SELECT 1 AS n");
  return { ...database, ...(await openSlowness(database.url)) };
}

const ADD = "UPDATE readings SET n = n + 1 WHERE slow()";

const WAYS: Record<string, (connection: Connection<string>) => Promise<unknown>> = {
  "a statement": (connection) => connection.query(ADD),
  "a script": (connection) => connection.script(`SELECT; ${ADD}`),
  "a transaction that yields": (connection) => yielding(connection, undefined, () => connection.query(ADD)),
};

test.for(Object.keys(WAYS))("%s gives way to a migration, and then takes effect once", async (way) => {
  const { lakebase, application, begun, finish } = await openTable();
  const ours = lakebase.withConnection(WAYS[way]);
  await begun();
  await application.query("ALTER TABLE readings ADD note text").finally(finish);
  await ours;
  expect(await queryOn(lakebase, "TABLE readings")).toEqual([{ n: 2, note: null }]);
});

test("a commit that gives way is not taken for done", async () => {
  const { lakebase, application, begun, finish } = await openTable();
  const ours = lakebase.withConnection(async (connection) => {
    await connection.script("BEGIN; DECLARE held CURSOR WITH HOLD FOR SELECT slow() FROM readings");
    return connection.query("COMMIT").catch((error) => error);
  });
  await begun();
  await application.query("ALTER TABLE readings ADD note text").finally(finish);
  expect(await ours).toMatchObject({ code: "55P03" });
});

test("a statement gives way neither to a writer of its rows nor to another of coldtier's", async () => {
  const { lakebase, application, begun, finish } = await openTable();
  const ours = lakebase.withConnection((connection) =>
    connection.script("BEGIN; UPDATE readings SET n = 2; SELECT slow(); COMMIT"),
  );
  await begun();
  const briefly = "SET lock_timeout = '1s';";
  await expect(application.query(`${briefly} DELETE FROM readings`)).rejects.toThrow(/lock timeout/);
  await expect(queryOn(lakebase, `${briefly} LOCK readings`)).rejects.toThrow(/lock timeout/);
  await finish();
  await ours;
});

test.for([
  ["locks the table", "LOCK metrics", "ok"],
  ["runs drop_chunks", "SELECT lakets.drop_chunks('metrics', now() - '2024-03-02Z')", "ok"],
  ["drops the partition", "DROP TABLE metrics_20240301_000000", "waiting"],
])("a pass does not hold up a session that %s under its scan", async ([, statement, outcome]) => {
  const world = await openTended();
  const { application, begun, finish } = await openSlowness(world.url);
  const slowed = (connection: Connection<string>): Connection<string> => ({
    ...connection,
    query: (text, values) =>
      connection.query(
        text.replace(/(?<=AS "line"\s+FROM public.metrics_20240301_000000 WHERE)/, " slow() AND"),
        values,
      ),
  });
  const withConnection = (work) => world.lakebase.withConnection((connection) => work(slowed(connection)));
  const pass = maintain({ ...world.project, lakebase: async () => ({ ...world.lakebase, withConnection }) });
  await begun();
  await application.query(`${statement}; INSERT INTO metrics VALUES (now() + '1 day', 'd1', 1)`).finally(finish);
  expect((await pass).tables).toMatchObject([{ outcome, problems: [] }]);
});
