import { expect, test } from "vitest";
import { disableSync, enableSync } from "../../../src/index.ts";
import { openMirrored } from "../../support/mirrored.ts";
import { openFilled } from "../../support/synced.ts";
import { openTended, SHADOW } from "../../support/tended.ts";

const metrics = { table: "metrics" };
const FUNCTIONS = "pg_proc WHERE proname ~ '^_coldtier_mirror_'";
const GRANTED = `pg_class, aclexplode(relacl) WHERE oid = '${SHADOW}'::regclass AND grantee <> relowner`;
const WRITES = "UPDATE metrics SET value = -1 WHERE value = 1.1; DELETE FROM metrics WHERE value = 2.1";

test("sync enable mirrors a table with a json column, and grants its writers nothing", async () => {
  const columns = "time timestamptz NOT NULL, device text, value float8, body json DEFAULT '{ }'";
  const world = await openFilled({ table: { columns, sync: false } });
  await enableSync(world.project, metrics);
  await world.run(WRITES);
  await world.expectMirrored(191);
  expect(await world.count(GRANTED)).toBe(0);

  await disableSync(world.project, { ...metrics, force: true });
  expect(await world.count(FUNCTIONS)).toBe(0);
  world.project.config.defaults = { mirror: false };
  await expect(enableSync(world.project, metrics)).rejects.toMatchObject({ code: "UNMIRRORABLE_TYPE" });
});

test("LakeTS gets its trigger back once the writers may use it, and a pass takes their rights away again", async () => {
  const world = await openMirrored();
  expect(await world.count(GRANTED)).toBe(0);
  world.configure({ mirror: false });
  const [problem] = (await world.tryPass()).problems;
  expect(problem.code).toBe("WRITERS_DENIED");
  await world.run(WRITES);

  await world.run(String(problem.hint?.replace(/^.*\n/, "")));
  expect((await world.pass({ dryRun: true })).mirror).toBe("removed");
  expect(await world.count(FUNCTIONS)).toBe(1);
  expect((await world.pass()).mirror).toBe("removed");
  expect(await world.count(FUNCTIONS)).toBe(0);
  await world.run("DELETE FROM metrics WHERE value = 3.1");
  await world.expectMirrored(190);

  world.configure({ mirror: true });
  expect((await world.pass()).mirror).toBe("installed");
  expect(await world.count(GRANTED)).toBe(0);

  // Writes go on without the schema coldtier, and doctor says that they are not mirrored.
  await world.run(`DROP SCHEMA coldtier CASCADE; ${WRITES.replaceAll(".1", ".2")}`);
  expect((await world.findings()).map(({ code }) => code)).toContain("NOT_MIRRORING");
});

test("a deployment that may not install the mirror goes on, and its advice lets the next one", async () => {
  const world = await openTended();
  await world.run("REVOKE CREATE ON SCHEMA public FROM pg_database_owner, owner, PUBLIC");
  await world.deploy();
  expect([await world.archived(), await world.count(FUNCTIONS)]).toEqual([192, 0]);
  const [warning] = world.project.warnings().filter((each) => each.startsWith("LakeTS' own trigger goes on"));
  await world.run(String(warning.match(/^GRANT .*/gm)?.join("")));
  await world.deploy();
  expect(await world.count(FUNCTIONS)).toBe(1);
});

test("a trigger of the application's own is left alone", async () => {
  const world = await openTended();
  await world.run(`
    CREATE FUNCTION own() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO ${SHADOW} SELECT NEW.*; RETURN NULL; END';
    CREATE OR REPLACE TRIGGER trg_lakets_sync AFTER INSERT OR UPDATE OR DELETE ON metrics FOR EACH ROW EXECUTE FUNCTION own()`);
  expect((await world.pass()).mirror).toBe("none");
  expect(await world.count("pg_trigger WHERE tgrelid = 'metrics'::regclass AND tgfoid = 'own'::regproc")).toBe(1);
});

test("a pass ends an outage under LakeTS' trigger, and mirrors a chunk that it passed over", async () => {
  const world = await openTended({ settings: { mirror: false } });
  await world.pass();
  await world.run(`
    CREATE TABLE parts PARTITION OF metrics FOR VALUES FROM ('2024-03-05Z') TO ('2024-03-06Z') PARTITION BY LIST (device);
    CREATE TABLE part PARTITION OF parts DEFAULT; INSERT INTO metrics VALUES ('2024-03-05Z', 'd1', 1000)`);
  expect(await world.count(`${SHADOW} WHERE value = 1000`)).toBe(0);
  expect((await world.findings()).map(({ code }) => code)).toContain("NOT_MIRRORING");
  await world.run("ALTER TABLE metrics ADD site text DEFAULT 'here'");
  const insert = "INSERT INTO metrics VALUES ('2024-03-04Z', 'd3', 1001, 'there')";
  await expect(world.run(insert)).rejects.toThrow();

  world.configure({ mirror: true });
  expect((await world.pass()).mirror).toBe("installed");
  await world.run(insert);
  for (let passes = 0; passes < 3; passes++) await world.pass();
  await world.expectMirrored(194);
  expect(await world.archived()).toBe(194);
});

test("no backfill, erasure or switching off goes by a shadow whose writes are queued", async () => {
  const world = await openMirrored();
  await world.run("ALTER TABLE metrics ADD site text; INSERT INTO metrics VALUES ('2024-03-04Z', 'gone', 1000)");
  await world.run("ALTER TABLE metrics DROP site");
  for (const line of ["sync backfill metrics", "sync disable metrics", "verify metrics --repair"])
    expect(await world.coldtier(line)).toMatchObject({ code: 3, output: expect.stringContaining("has yet to follow") });

  await world.coldtier("erase metrics --match device=gone --yes");
  expect([await world.queued(), await world.count(`${SHADOW} WHERE device = 'gone'`)]).toEqual([0, 0]);
  await world.expectMirrored(192);
});

test("an erasure does not pass over a row that only the queue has", async () => {
  const world = await openMirrored();
  await world.run(`ALTER TABLE metrics ADD site text;
    INSERT INTO metrics VALUES ('2024-03-04Z', 'gone', 1000); DELETE FROM metrics WHERE device = 'gone'`);
  const { code, output } = await world.coldtier("erase metrics --match device=gone --yes");
  expect([code, await world.queued()], output).toEqual([3, 2]);
});

test("a write that was queued before a column was added reaches the history with that column's default", async () => {
  const world = await openMirrored();
  await world.run(`
    ALTER TABLE metrics RENAME value TO reading;
    INSERT INTO metrics VALUES ('2024-03-04 23:30Z', 'queued', 1);
    ALTER TABLE metrics ADD site text DEFAULT 'here';
    CREATE TABLE seen (site text);
    CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.seen VALUES (NEW.site); RETURN NULL; END';
    CREATE TRIGGER see AFTER INSERT ON ${SHADOW} FOR EACH ROW EXECUTE FUNCTION see();
    SELECT coldtier.align('metrics')`);
  expect(await world.query("TABLE seen")).toEqual([{ site: "here" }]);
});
