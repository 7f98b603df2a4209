import { expect, test } from "vitest";
import { disableSync, maintain, restore } from "../../../src/index.ts";
import { paste } from "../../support/advice.ts";
import { connectTo } from "../../support/database.ts";
import { intercepted } from "../../support/faults.ts";
import { createRole, openSession, until } from "../../support/sessions.ts";
import { days, openTended, SHADOW } from "../../support/tended.ts";

const HERE = "datname = current_database()";

test("a writer that commits while sync disable waits for its lock keeps sync on", async () => {
  const world = await openTended();
  await world.pass();
  const writer = await openSession(world.url);
  await writer.query("BEGIN; INSERT INTO metrics VALUES ('2024-03-04Z', 'new', 100)");
  const disabling = disableSync(world.project, { table: "metrics" }).catch((error) => error);
  await until(() => world.count(`pg_stat_activity WHERE ${HERE} AND wait_event_type = 'Lock'`));
  await writer.query("COMMIT");
  const { code, hint } = await disabling;
  expect([code, await world.count(SHADOW)]).toEqual(["NOT_ARCHIVED", 193]);
  await world.paste(hint);
  expect(await world.values()).toEqual([...days(0, 4), 100]);
});

test.for([
  ["seals", /^INSERT.*'seal', 'clearance'/s],
  ["prunes", /AS checksum\s+FROM.*WHERE.*_coldtier_run", 0\) <=/s],
] as const)("a pass that loses its lock before it %s leaves a restored chunk alone", async ([, statement]) => {
  const world = await openTended();
  await world.pass();
  await world.retain(2);
  let restored: Promise<unknown> | undefined;
  const { lakehouse } = intercepted(world.lake, async ({ text, run }) => {
    if (restored || !statement.test(text)) return run();
    await world.run(
      `SELECT pg_terminate_backend(pid, 5000) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND ${HERE}`,
    );
    restored = restore(world.project, { table: "metrics", from: "2024-03-01", to: "2024-03-02" });
    return restored.then(run);
  });
  const [{ problems, pruned }] = (await maintain({ ...world.project, lakehouse: async () => lakehouse })).tables;
  expect([await restored, pruned, problems[0].message]).toMatchObject([
    { rows: 48 },
    0,
    expect.stringContaining("lock was lost"),
  ]);

  await world.run("UPDATE metrics SET value = 100 WHERE value = 0.1");
  await world.pass();
  const rows = [...days(0, 4).slice(1), 100];
  expect([await world.values(), await world.valuesIn(SHADOW), await world.valuesIn("metrics")]).toEqual([
    rows,
    rows,
    rows,
  ]);
});

test("under a role that may not install the gate, deploy-views says what is unprotected, and how to protect it", async () => {
  const world = await openTended();
  const role = await createRole(world);
  await role.asAdmin(
    `GRANT USAGE ON SCHEMA lakets TO ${role.name}; GRANT SELECT ON ALL TABLES IN SCHEMA lakets TO ${role.name}`,
  );
  const project = { ...world.project, lakebase: () => connectTo(role.url) };
  const { code, output } = await paste(project, "coldtier deploy-views");
  expect([code, output]).toEqual([0, expect.stringContaining("It has no gate, so retention may drop rows")]);
  expect([await world.archived(), await world.count("pg_namespace WHERE nspname = 'coldtier'")]).toEqual([192, 0]);

  await role.asAdmin(String(output.match(/GRANT .*/g)?.join("")));
  expect((await paste(project, "coldtier deploy-views")).output).toContain("installed the gate");
  expect(await world.retain(2, true)).toBe(0);
});
