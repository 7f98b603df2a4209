import { expect, test } from "vitest";
import { backfill, type ColdtierError, disableSync, enableSync, reheat } from "../../../src/index.ts";
import { openAdvised, VALUES } from "../../support/advised.ts";
import { connectTo, queryOn } from "../../support/database.ts";
import { createRole } from "../../support/sessions.ts";
import { openFilled, unmirrored } from "../../support/synced.ts";

const metrics = { table: "metrics" };
const SHADOW = "lakets_cdf._shadow_metrics";
const ROW = "VALUES ('2024-03-01Z', 'new', 1)";

test("whoever could write before sync was enabled can afterwards, with no right to the shadow", async () => {
  const world = await openFilled({ table: { sync: false } });
  await world.run("CREATE VIEW door AS SELECT * FROM metrics");
  const writers = [
    ["INSERT ON metrics", `INSERT INTO metrics ${ROW}`],
    ["INSERT ON metrics_20240301_000000", `INSERT INTO metrics_20240301_000000 ${ROW}`],
    ["INSERT ON door", `INSERT INTO door ${ROW}`],
    ["SELECT (device), UPDATE (value) ON metrics", "UPDATE metrics SET value = 2 WHERE device = 'new'"],
    ["SELECT, DELETE ON metrics", "DELETE FROM metrics WHERE value = 0.1"],
  ];
  const roles = [];
  for (const [grant, write] of writers) {
    const role = await createRole(world);
    await world.run(`GRANT ${grant} TO ${role.name}`);
    roles.push({ ...role, write });
  }
  await world.run(`ALTER DEFAULT PRIVILEGES IN SCHEMA lakets_cdf GRANT ALL ON TABLES TO ${roles[0].name}`);
  expect((await enableSync(world.project, metrics)).grants).toEqual([expect.stringMatching(/^REVOKE/)]);
  for (const { name, url, write } of roles) {
    await queryOn(await connectTo(url), write);
    const mayUse = "SELECT has_table_privilege($1, $2, 'SELECT, INSERT, DELETE') AS may";
    expect(await world.query(mayUse, [name, SHADOW])).toEqual([{ may: false }]);
  }
  await world.expectMirrored(194);

  // The same roles need grants for LakeTS' own trigger.
  world.project.config.defaults = { mirror: false };
  const { code, hint } = await enableSync(world.project, metrics).then(
    expect.unreachable,
    (error: ColdtierError) => error,
  );
  expect(code).toBe("WRITERS_DENIED");
  await world.run(String(hint?.replace(/^.*\n/, "")));
  await enableSync(world.project, metrics);
  for (const { url, write } of roles) await queryOn(await connectTo(url), write);
  await world.expectMirrored(197);
  expect(await world.count("pg_proc WHERE proname ~ '^_coldtier_mirror'")).toBe(0);
});

test("the mirror runs as the table's owner, whichever member makes it, and sync stays off while that role could not", async () => {
  const world = await openFilled({ table: { sync: false } });
  const { name, asAdmin } = await createRole(world);
  await asAdmin(`GRANT ${name} TO owner; ALTER TABLE metrics OWNER TO ${name}`);
  const { code, hint } = await enableSync(world.project, metrics).then(
    expect.unreachable,
    (error: ColdtierError) => error,
  );
  expect([code, await world.count("pg_class WHERE relname ~ '^_shadow_|_hold_'")]).toEqual(["LAKEBASE_DENIED", 0]);
  await asAdmin(String(hint?.replace(/^.*\n/, "")));
  await enableSync(world.project, metrics);
  expect(await world.count(`pg_proc WHERE proname ~ '^_coldtier_mirror' AND proowner = '${name}'::regrole`)).toBe(1);
  await world.run("DELETE FROM metrics WHERE value = 0.1; ALTER TABLE metrics RENAME time TO at");
  await world.run(`INSERT INTO metrics ${ROW}; SELECT coldtier.align('metrics')`);
  await world.expectMirrored(192);
});

const hide = (relation: string) => `
  ALTER TABLE ${relation} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
  CREATE POLICY some_rows ON ${relation} USING (device = 'd1')`;

test.for(["metrics_20240304_000000", SHADOW])("a policy that hides rows of %s is an error", async (relation) => {
  const world = await openAdvised();
  await world.run(`${unmirrored("INSERT INTO metrics VALUES ('2024-03-04Z', 'hidden', 1000)")}; ${hide(relation)}`);
  await expect(backfill(world.project, metrics)).rejects.toMatchObject({ code: "ROWS_HIDDEN" });
  await expect(disableSync(world.project, metrics)).rejects.toMatchObject({ code: "ROWS_HIDDEN" });
  const { problem } = await world.verify({ repair: true, allowRemovals: true });
  expect(problem).toMatchObject({ code: "ROWS_HIDDEN", kind: "failed" });
  await world.follow(problem?.hint);
  await backfill(world.project, metrics);
  expect(await world.archivedValues()).toEqual([...VALUES, 1000]);
});

test("a policy on the parent hides no row from a backfill, a verify or a re-heat", async () => {
  const world = await openAdvised();
  await world.dropChunks("2024-03-02");
  await world.run(`${unmirrored("INSERT INTO metrics VALUES ('2024-03-04Z', 'hidden', 1000)")}; ${hide("metrics")}`);
  await backfill(world.project, metrics);
  await reheat(world.project, { ...metrics, from: "2024-03-01", to: "2024-03-02" });
  expect([await world.archivedValues(), (await world.verify()).outcome]).toEqual([[...VALUES, 1000], "ok"]);
  await world.run("ALTER TABLE metrics NO FORCE ROW LEVEL SECURITY");
  expect(await world.count("metrics")).toBe(193);
});
