import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { evict, install, reheat } from "../../../src/index.ts";
import { listLeases } from "../../../src/lakets/leases.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { takeAdvice } from "../../support/advice.ts";
import { actions, openCold } from "../../support/cold.ts";
import { connectTo, openDatabase, queryOn } from "../../support/database.ts";
import { openFrozen } from "../../support/frozen.ts";
import { setting } from "../../support/lake.ts";
import { createRole } from "../../support/sessions.ts";

const LEASED = { table: "metrics", from: "2024-03-01", to: "2024-03-02" };

function runTool(name: string, args: string[], input?: string) {
  return execFileSync(join(setting("COLDTIER_TEST_POSTGRES_BIN"), name), args, { encoding: "utf8", input });
}

test("a role that owns the table and not the schema lists leases on the first revision, and evicts once it is upgraded", async () => {
  const frozen = await openFrozen({ lake: "embedded" });
  const role = await createRole(frozen);
  await role.asAdmin(`
    GRANT USAGE ON SCHEMA lakets TO ${role.name}; GRANT SELECT ON ALL TABLES IN SCHEMA lakets TO ${role.name};
    GRANT CREATE ON SCHEMA public TO ${role.name}; ALTER ROLE ${role.name} SET row_security = off;
    ALTER TABLE metrics OWNER TO ${role.name}; ALTER TABLE metrics_20240301_000000 OWNER TO ${role.name};
    GRANT SELECT ON metrics TO PUBLIC`);
  const lakebase = await connectTo(role.url);
  const config = { ...frozen.project.config, target: "prod" };
  const project = { ...frozen.project, config, lakebase: async () => lakebase };

  await lakebase.withConnection(async (connection) => {
    await connection.script("BEGIN");
    expect(await listLeases(connection)).toMatchObject([{ rows: 3 }]);
    expect(await connection.query("SHOW row_security")).toEqual([{ row_security: "off" }]);
  });
  const refusal = { hint: expect.stringContaining("`coldtier install --target prod` as the role owner") };
  await expect(reheat(project, LEASED)).rejects.toMatchObject(refusal);
  await expect(evict(project, { all: true })).rejects.toMatchObject(refusal);
  expect(await frozen.count("metrics")).toBe(5);

  await install(frozen.project);
  await frozen.lakehouse.query(sql`UPDATE lake.cold.metrics_archive SET value = 9 WHERE value = 1.5`);
  const [kept] = (await evict(project, { all: true })).tables;
  expect([actions(kept), await frozen.count("metrics")]).toEqual([["ARCHIVE_LACKS_ROWS"], 5]);
  await takeAdvice(project, kept.chunks[0]?.problem?.hint, "metrics", "--force");
  expect(await frozen.count("metrics")).toBe(2);
});

test("after an upgrade, a reader can dump the database and cannot change a lease", async () => {
  const frozen = await openFrozen({ lake: "embedded" });
  const [reader, member] = [await createRole(frozen), await createRole(frozen)];
  await reader.asAdmin(`GRANT pg_read_all_data TO ${reader.name}; GRANT owner TO ${member.name}`);
  expect(() => runTool("pg_dump", ["--schema=coldtier", reader.url])).toThrow(/row-level security/);

  await install({ ...frozen.project, lakebase: () => connectTo(member.url) });
  expect(
    await frozen.count("pg_proc WHERE pronamespace = 'coldtier'::regnamespace AND proowner <> 'owner'::regrole"),
  ).toBe(0);
  expect(runTool("pg_dump", [reader.url])).toMatch(/^COPY coldtier\.lease .*\n\w+\tmetrics\t/m);

  const before = await frozen.rows("coldtier.lease");
  const asReader = async (text: string) => queryOn(await connectTo(reader.url), text);
  await asReader("DELETE FROM coldtier.lease");
  await asReader("UPDATE coldtier.lease SET parent = 0, expires_at = now()");
  await expect(asReader("INSERT INTO coldtier.staging VALUES ('1', 'metrics', 'metrics', 0)")).rejects.toThrow(
    /only the owners/,
  );
  await expect(asReader("TRUNCATE coldtier.lease")).rejects.toThrow(/permission denied/);
  expect(await frozen.rows("coldtier.lease")).toEqual(before);
});

test("leases outlive a dump and restore, which gives tables and columns new numbers", async () => {
  const cold = await openCold({
    table: { columns: "time timestamptz NOT NULL, spare int, device text, value float8" },
    fill: "INSERT INTO metrics SELECT timestamptz '2024-03-01Z' + n * interval '12 hours', NULL, 'd1', n FROM generate_series(0, 3) AS n",
  });
  await cold.alter("DROP spare");
  await cold.archive();
  await cold.reheat({ to: "2024-03-02T06:00" });

  const copy = await openDatabase();
  onTestFinished(copy.close);
  const dump = runTool("pg_dump", ["--exclude-schema=wal2delta", String(cold.url)]);
  runTool("psql", ["--set=ON_ERROR_STOP=1", String(copy.url)], dump);
  const project = { ...cold.project, lakebase: async () => copy.lakebase };
  const values = async () =>
    (await queryOn(copy.lakebase, "SELECT value FROM metrics ORDER BY 1")).map(({ value }) => value);

  expect(actions(await cold.reheat({ to: "2024-03-03" }, project))).toEqual(["renew 2", "reload 2"]);
  expect(await values()).toEqual([0, 1, 2, 3]);
  await expect(queryOn(copy.lakebase, "DELETE FROM metrics")).rejects.toThrow(/read-only/);
  await cold.lakehouse.query(sql`UPDATE lake.cold.metrics_archive SET value = 9 WHERE value = 1`);
  expect((await evict(project, { all: true })).tables.flatMap(actions)).toEqual(["ARCHIVE_LACKS_ROWS", "evict 2"]);
  expect(await values()).toEqual([0, 1]);
});
