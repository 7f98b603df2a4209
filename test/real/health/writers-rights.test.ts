import { expect, test } from "vitest";
import { backfill, type ColdtierError, disableSync, enableSync, reheat } from "../../../src/index.ts";
import { openAdvised, VALUES } from "../../support/advised.ts";
import { connectTo, queryOn } from "../../support/database.ts";
import { createRole } from "../../support/sessions.ts";
import { openFilled, unmirrored } from "../../support/synced.ts";

const metrics = { table: "metrics" };
const SHADOW = "lakets_cdf._shadow_metrics";
const ROW = "VALUES ('2024-03-01Z', 'new', 1)";

test("whoever could write before sync was enabled can afterwards, and gets no more than that takes", async () => {
  const world = await openFilled({ table: { sync: false } });
  await world.run("CREATE VIEW door AS SELECT * FROM metrics");
  const writers = [
    ["INSERT ON metrics", `INSERT INTO metrics ${ROW}`, "INSERT"],
    ["INSERT ON metrics_20240301_000000", `INSERT INTO metrics_20240301_000000 ${ROW}`, "INSERT"],
    ["INSERT ON door", `INSERT INTO door ${ROW}`, "INSERT"],
    [
      "SELECT (device), UPDATE (value) ON metrics",
      "UPDATE metrics SET value = 2 WHERE device = 'new'",
      "DELETE,INSERT,SELECT",
    ],
    ["SELECT, DELETE ON metrics", "DELETE FROM metrics WHERE value = 0.1", "DELETE,SELECT"],
    ["SELECT ON metrics", "SELECT FROM metrics", null],
  ];
  const roles = [];
  for (const [grant, write, onShadow] of writers) {
    const role = await createRole(world);
    await world.run(`GRANT ${grant} TO ${role.name}`);
    roles.push({ ...role, write: String(write), onShadow });
  }
  const { grants } = await enableSync(world.project, { ...metrics, dryRun: true });
  expect((await enableSync(world.project, metrics)).grants).toHaveLength(grants.length);
  for (const { name, url, write, onShadow } of roles) {
    await queryOn(await connectTo(url), write);
    const held = await world.query(
      `SELECT string_agg(privilege_type, ',' ORDER BY privilege_type) AS held FROM pg_class, aclexplode(relacl)
       WHERE oid = '${SHADOW}'::regclass AND grantee = '${name}'::regrole`,
    );
    expect(held).toEqual([{ held: onShadow }]);
  }
  await world.expectMirrored(194);
  expect(world.project.warnings()).toEqual([expect.stringContaining(`${roles[3].name} has to read the shadow`)]);

  await world.run("GRANT INSERT ON metrics TO PUBLIC");
  const anyone = await connectTo(roles[5].url);
  await expect(queryOn(anyone, `INSERT INTO metrics ${ROW}`)).rejects.toThrow("permission denied");
  await enableSync(world.project, metrics);
  await queryOn(anyone, `INSERT INTO metrics ${ROW}`);
  expect((await enableSync(world.project, metrics)).grants).toEqual([]);
});

test("sync stays off while a writer needs a grant that is not ours to give", async () => {
  const world = await openFilled({ table: { sync: false } });
  const { name, url, asAdmin } = await createRole(world);
  await world.run(`GRANT INSERT ON metrics TO ${name}`);
  await asAdmin("ALTER SCHEMA lakets_cdf OWNER TO CURRENT_USER; GRANT USAGE, CREATE ON SCHEMA lakets_cdf TO owner");
  const { code, hint } = await enableSync(world.project, metrics).then(
    expect.unreachable,
    (error: ColdtierError) => error,
  );
  expect([code, await world.count("pg_class WHERE relname ~ '^_shadow_|_hold_'")]).toEqual(["WRITERS_DENIED", 0]);
  await asAdmin(String(hint?.replace(/^.*\n/, "")));
  await enableSync(world.project, metrics);
  await queryOn(await connectTo(url), `INSERT INTO metrics ${ROW}`);
  await world.expectMirrored(193);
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
