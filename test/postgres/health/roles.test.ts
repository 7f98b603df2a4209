import { expect, test } from "vitest";
import { doctor, enableSync, evict, reheat, verify } from "../../../src/index.ts";
import { connectTo } from "../../support/database.ts";
import { createRole, openSession } from "../../support/sessions.ts";
import { openArchived, openFilled } from "../../support/synced.ts";

test("the server is the one that this run is for", async ({ task }) => {
  const [{ server_version }] = await (await openFilled()).query("SHOW server_version");
  expect(server_version).toMatch(task.file.projectName === "postgres-17" ? /^17\./ : /^18\./);
});

test("a role's time limits fail no command", async () => {
  const world = await openFilled({ table: { sync: false } });
  const { name, url, asAdmin } = await createRole(world);
  // Each row takes 2 ms to enter a table, so every copy outlasts the limits.
  await world.run("ALTER TABLE metrics ADD CHECK (pg_sleep(0.002) IS NOT NULL) NOT VALID");
  await world.run("CREATE TABLE lakets_cdf._shadow_metrics (LIKE metrics INCLUDING CONSTRAINTS)");
  await asAdmin(`GRANT owner TO ${name};
    ALTER ROLE ${name} SET statement_timeout = '60ms'; ALTER ROLE ${name} SET transaction_timeout = '80ms'`);
  const plain = await openSession(url);
  await expect(plain.query("SELECT pg_sleep(1)")).rejects.toThrow(/timeout/);

  const lakebase = await connectTo(url);
  const project = { ...world.project, lakebase: async () => lakebase };
  expect((await enableSync(project, { table: "metrics" })).rows).toBe(192);
  await world.deploy();
  await world.dropChunks("2024-03-02");
  expect((await reheat(project, { table: "metrics", from: "2024-03-01", to: "2024-03-02" })).rows).toBe(48);
  expect((await verify(project)).tables[0].problem).toBeUndefined();
  expect((await doctor(project, { wait: "0s" })).problems).toEqual([]);
  await evict(project, { all: true });
  expect(await world.count("metrics")).toBe(144);
});

test("a role with only SELECT can verify, a lease included, and is told what differs", async () => {
  const world = await openArchived();
  await world.dropChunks("2024-03-02");
  await reheat(world.project, { table: "metrics", from: "2024-03-01", to: "2024-03-02" });
  const { name, url, asAdmin } = await createRole(world);
  await asAdmin(`
    GRANT USAGE ON SCHEMA lakets, lakets_cdf TO ${name}; ALTER ROLE ${name} SET default_transaction_read_only = on;
    GRANT SELECT ON ALL TABLES IN SCHEMA lakets, lakets_cdf TO ${name}; GRANT SELECT ON metrics TO ${name}`);
  const lakebase = await connectTo(url);
  const check = async () => (await verify({ ...world.project, lakebase: async () => lakebase })).tables[0];
  expect(await check()).toEqual(await world.verify());
  expect((await check()).problem).toBeUndefined();

  await world.run("TRUNCATE metrics_20240303_000000");
  expect((await check()).chunks.map(({ lost }) => lost).filter(Boolean)).toEqual([48]);
});
