import { expect, test } from "vitest";
import { evict } from "../../../src/index.ts";
import { actions, openCold, statementIn } from "../../support/cold.ts";
import { openSession, until } from "../../support/sessions.ts";

const ONE_DAY = { to: "2024-03-02" };
const DEVICES = `
  CREATE TABLE devices (id text PRIMARY KEY); INSERT INTO devices VALUES ('d1'), ('d2');
  ALTER TABLE metrics ADD CONSTRAINT known FOREIGN KEY (device) REFERENCES devices`;

test("writers to both tables go on while a foreign key is validated", async () => {
  const cold = await openCold();
  // The key compares through an operator that holds coldtier up.
  await cold.run(`${DEVICES};
    CREATE FUNCTION pass_gate() RETURNS boolean LANGUAGE sql SET lock_timeout = 0 AS $$
      SELECT current_setting('application_name') <> 'coldtier' OR pg_advisory_xact_lock_shared(7) IS NOT NULL $$`);
  await cold.admin.withConnection((connection) =>
    connection.script(`
      CREATE FUNCTION gated(text, text) RETURNS boolean LANGUAGE sql AS 'SELECT public.pass_gate() AND $1 OPERATOR(pg_catalog.=) $2';
      CREATE OPERATOR === (LEFTARG = text, RIGHTARG = text, FUNCTION = gated);
      CREATE OPERATOR CLASS gated_ops FOR TYPE text USING btree AS
        OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 ===, OPERATOR 4 >=, OPERATOR 5 >, FUNCTION 1 bttextcmp(text, text)`),
  );
  await cold.run(`
    ALTER TABLE devices DROP CONSTRAINT devices_pkey CASCADE; CREATE UNIQUE INDEX ON devices (id gated_ops);
    ALTER TABLE metrics ADD FOREIGN KEY (device) REFERENCES devices (id)`);
  const [writer, keeper] = [await openSession(cold.url), await openSession(cold.url)];
  await writer.query("SET lock_timeout = '1500ms'");
  await keeper.query("SELECT pg_advisory_lock(7)");

  const run = cold.reheat(ONE_DAY);
  await until(() => cold.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"));
  await writer.query("INSERT INTO devices VALUES ('d3'); INSERT INTO metrics VALUES (now(), 'd3', 1)");
  await writer.query("DELETE FROM metrics WHERE device = 'd3'");
  await keeper.query("SELECT pg_advisory_unlock(7)");
  expect(actions(await run)).toEqual(["load 48"]);
  await cold.expectRows(48, "time < '2024-03-02Z'");
  expect((await evict(cold.project, { all: true })).tables.flatMap(actions)).toEqual(["evict 48"]);
});

test("rows that point at a deleted one are refused with the key, until it is back", async () => {
  const cold = await openCold();
  await cold.run(`${DEVICES}; DELETE FROM devices WHERE id = 'd2'`);
  await cold.reheat({ ...ONE_DAY, match: { device: ["d1"] } });
  expect((await cold.reheat(ONE_DAY)).chunks[0]?.problem).toMatchObject({
    message: expect.stringMatching(/foreign key known .*\(device\)=\(d2\)/),
    hint: expect.stringContaining("back into public.devices"),
  });
  await cold.expectRows(24, "time < '2024-03-02Z' AND device = 'd1'");
  expect(await cold.strays()).toBe(0);
  await cold.run("INSERT INTO devices VALUES ('d2')");
  expect(actions(await cold.reheat(ONE_DAY))).toEqual(["reload 48"]);
  await cold.expectRows(48, "time < '2024-03-02Z'");
});

test("a table that a key points at is reloaded and evicted, and the rows that point at it stay", async () => {
  const cold = await openCold();
  await cold.run(`
    ALTER TABLE metrics ADD UNIQUE (time, device);
    CREATE TABLE notes (at timestamptz, device text, FOREIGN KEY (at, device) REFERENCES metrics (time, device) ON DELETE CASCADE)`);
  await cold.reheat({ from: "2024-03-01T18:00", to: "2024-03-02T06:00" });
  await cold.run("INSERT INTO notes VALUES ('2024-03-01 20:00Z', 'd1')");
  expect(actions(await cold.reheat({ to: "2024-03-03" }))).toEqual(["reload 48", "reload 48"]);
  await cold.expectRows(96, "time < '2024-03-03Z'");
  await expect(cold.run("DELETE FROM metrics WHERE value = 0.1")).rejects.toThrow(/read-only/);

  await cold.run(
    ["lakets_cdf._shadow_metrics", "original"]
      .map((name) => `UPDATE ${name} SET value = 0 WHERE value = 30.1`)
      .join(";"),
  );
  await cold.feed.flush();
  expect(actions(await cold.reheat({ to: "2024-03-03", force: true }))).toEqual(["renew 48", "reload 48"]);
  await cold.expectRows(96, "time < '2024-03-03Z'");

  const [evicted] = (await evict(cold.project, { all: true })).tables;
  expect(actions(evicted)).toEqual(["ROWS_REFERENCED", "evict 48"]);
  expect(await cold.query(statementIn(evicted.chunks[0]?.problem?.hint))).toMatchObject([{ device: "d1" }]);
  await cold.run("DELETE FROM notes");
  expect((await evict(cold.project, { all: true })).tables.flatMap(actions)).toEqual(["evict 48"]);
  expect([await cold.count("lakets_cdf._shadow_metrics"), await cold.strays()]).toEqual([192, 0]);
});

test("rows from before a constraint come back once it is NOT VALID, and it still holds for new ones", async () => {
  const fill =
    "INSERT INTO metrics VALUES ('2024-03-01Z', 'd1', -1), ('2024-03-02Z', NULL, 1), ('2024-03-03Z', 'd1', 1e6)";
  const cold = await openCold({ fill });
  await cold.run(`
    ALTER TABLE metrics ADD CONSTRAINT positive CHECK (value >= 0), ALTER device SET NOT NULL,
      ADD CONSTRAINT small CHECK (value < 100) NOT VALID`);
  const { chunks } = await cold.reheat({ to: "2024-03-04" });
  expect(actions({ chunks })).toEqual(["VALUE_REFUSED", "VALUE_REFUSED", "load 1"]);
  for (const { problem } of chunks.slice(0, 2)) await cold.run(statementIn(problem?.hint));
  await cold.reheat();
  await cold.expectRows(3);
  for (const values of ["'d1', -1", "NULL, 1", "'d1', 1e6"]) {
    await expect(cold.run(`INSERT INTO metrics VALUES (now(), ${values})`)).rejects.toThrow(/check constraint/);
  }
});

test("a late partition is not replaced under a writer whose row the archive lacks", async () => {
  const cold = await openCold();
  await cold.run("SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-01Z', '2024-03-01Z')");
  const writer = await openSession(cold.url);
  await writer.query("BEGIN; INSERT INTO metrics VALUES ('2024-03-01Z', 'late', 1)");
  const run = cold.reheat({ ...ONE_DAY, replaceLate: true });
  await until(() => cold.count("coldtier.staging WHERE is_checked"));
  await writer.query("COMMIT");
  expect(actions(await run)).toEqual(["ARCHIVE_LACKS_ROWS"]);
  expect(await cold.count("metrics WHERE device = 'late'")).toBe(1);
});
