import { expect, test } from "vitest";
import { maintain } from "../../../src/maintain/maintain.ts";
import { connectTo } from "../../support/database.ts";
import { createRole, openSession, until } from "../../support/sessions.ts";
import { days, openTended, SHADOW } from "../../support/tended.ts";

const LATE = "INSERT INTO metrics_20240301_000000 VALUES ('2024-03-01Z', 'late', 100)";

test("a writer that is in flight when its chunk is cleared keeps it from being dropped", async () => {
  const world = await openTended();
  await world.pass();
  await world.run("UPDATE metrics SET value = value WHERE value = 0.1");
  const writer = await openSession(world.url);
  await writer.query(`BEGIN; ${LATE}`);
  expect(await world.pass()).toMatchObject({ cleared: 1 });

  const dropping = world.retain(2, true);
  await until(() => world.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"));
  await writer.query("COMMIT");
  expect([await dropping, await world.count("metrics")]).toEqual([0, 193]);
});

test("so does one whose snapshot is older than the gate, and it does not fail", async () => {
  const world = await openTended();
  const writer = await openSession(world.url);
  await writer.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
  expect(await world.pass()).toMatchObject({ cleared: 4 });
  await writer.query(`${LATE}; COMMIT`);
  expect(await world.retain(2, true)).toBe(0);
});

test("ordinary retention asks for no lock on a table whose due chunks are shut", async () => {
  const world = await openTended();
  await world.pass();
  await world.run("UPDATE metrics SET value = 0 WHERE value = 0.1");
  await world.feed.flush();
  await world.makeDue(2);
  const [reader, retention] = [await openSession(world.url), await openSession(world.url)];
  await reader.query("BEGIN; SELECT count(*) FROM metrics");
  const warnings: unknown[] = [];
  retention.on("notice", ({ message }) => warnings.push(message));
  await retention.query("SET lock_timeout = '100ms'; SELECT lakets.execute_retention('metrics')");
  expect(warnings).toEqual([]);
});

test("two passes at once do the work once", async () => {
  const world = await openTended();
  const both = async () =>
    (await Promise.all([world.tryPass(), world.tryPass()])).sort((a, b) => b.cleared + b.sealed - a.cleared - a.sealed);
  await world.deploy();
  expect(await both()).toMatchObject([
    { cleared: 4, problems: [] },
    { cleared: 0, problems: [] },
  ]);
  await world.retain(3);
  expect(await both()).toMatchObject([
    { sealed: 2, pruned: 96, problems: [] },
    { sealed: 0, pruned: 0, problems: [] },
  ]);
  await world.pass();
  expect([await world.values(), await world.count(SHADOW)]).toEqual([days(0, 4), 96]);
});

test("a role that may not install the gate is told what to be granted", async () => {
  const world = await openTended({ settings: { gate: false } });
  await world.deploy();
  world.configure({ gate: undefined });
  const role = await createRole(world);
  await role.asAdmin(
    `GRANT USAGE ON SCHEMA lakets TO ${role.name}; GRANT SELECT ON ALL TABLES IN SCHEMA lakets TO ${role.name}`,
  );
  await world.coldtier("install");
  const lakebase = await connectTo(role.url);
  const pass = async () => (await maintain({ ...world.project, lakebase: async () => lakebase })).tables[0];
  const denied = (await pass()).problems.find(({ code }) => code === "GATE_DENIED");
  await role.asAdmin(String(denied?.hint?.match(/^GRANT .*/gm)?.join("")));
  expect(await pass()).toMatchObject({ gate: "installed", cleared: 4, problems: [] });
  await lakebase.close();
});
