import { expect, test } from "vitest";
import { setProperties } from "../../../src/archive/statements/labels.ts";
import { installStandIn } from "../../../src/demo/stand-in.ts";
import { deployViews, maintain } from "../../../src/index.ts";
import type { Project } from "../../../src/project.ts";
import { literal, qualified, sql } from "../../../src/sql/fragment.ts";
import { commandsIn, paste } from "../../support/advice.ts";
import { intercepted, Killed } from "../../support/faults.ts";
import { ENGINES } from "../../support/lake.ts";
import { days, openTended, SHADOW, type Tended } from "../../support/tended.ts";

const MONITORS = ["maintain", "doctor --wait 0s", "status --max-lag 2h", "verify", "verify --strict"];

/** Each of these commands must exit 3 with this code. */
async function expectStopped(project: Project, code: string, lines = MONITORS) {
  for (const line of lines) {
    const { code: exit, output } = await paste(project, `coldtier ${line} --json`);
    expect([line, exit, output.includes(`"${code}"`)], output).toEqual([line, 3, true]);
  }
}

const ACTS = ["deploy-views", "erase --match device=d1 --yes", "sync resnapshot metrics", "sync disable metrics"];

test("an archive that was dropped with its schema is not created again, until a person says that it is lost", async () => {
  const world = await openTended();
  await world.seal();
  await world.createTable({ name: "newer", to: "2024-03-01" });
  await world.run("INSERT INTO newer VALUES ('2024-03-01Z', 'd1', 1)");
  await world.alter("ADD site text");
  await world.feed.flush();
  const { outputSchema } = world.lake.config;
  await world.inLake(sql`DROP SCHEMA ${qualified(outputSchema)} CASCADE`);

  await expectStopped(world.project, "ARCHIVE_MISSING", [...MONITORS, ...ACTS]);
  expect(await world.lakehouse.list(outputSchema)).toBeUndefined();
  expect([await world.retain(5, true), await world.count(SHADOW)]).toEqual([0, 96]);

  await world.paste((await world.tryPass()).problems[0].hint, "--adopt");
  expect(await world.tryPass()).toMatchObject({ cleared: 2, problems: [{ code: "CHUNK_MISSING" }] });
  await world.pass({ accept: true });
  expect(await world.values()).toEqual(days(2, 4));
});

function configured({ project }: Tended, { schema, url }: { schema?: string; url?: string }): Project {
  const { lakehouse, lakebase } = project.config;
  const outputSchema = { ...lakehouse.outputSchema, ...(schema && { schema }) };
  return {
    ...project,
    config: { ...project.config, lakehouse: { ...lakehouse, outputSchema }, lakebase: url ? { url } : lakebase },
  };
}

test("a second output_schema neither clears, prunes nor takes the gate away", async () => {
  const world = await openTended();
  await world.pass();
  await world.retain(2);
  const second = configured(world, { schema: "second" });
  second.config.tables = new Map([["metrics", { prune: true, gate: false }]]);
  await expectStopped(second, "OTHER_ARCHIVE", ["maintain", "doctor --wait 0s", "status --max-lag 2h", ...ACTS]);
  expect([await world.lakehouse.list(second.config.lakehouse.outputSchema), await world.count(SHADOW)]).toEqual([
    undefined,
    192,
  ]);
  expect(await world.pass()).toMatchObject({ gate: "kept", sealed: 1, pruned: 48, cleared: 0 });
  expect(await world.values()).toEqual(days(0, 4));
});

test("under --adopt it takes the first one's place, which then stops in turn", async () => {
  const world = await openTended();
  await world.pass();
  const second = configured(world, { schema: "second" });
  const [line] = commandsIn((await deployViews(second)).tables[0].problem?.hint);
  expect((await paste(second, line)).code).toBe(0);
  expect([await world.retain(2, true), await world.objections()]).toEqual([0, ["OTHER_ARCHIVE"]]);
  expect((await maintain(second)).tables[0]).toMatchObject({ cleared: 4, problems: [] });
});

test("nor does it give the shadow a queued write, which the first archive may have to wait for", async () => {
  const world = await openTended();
  await world.pass();
  await world.run("ALTER TABLE metrics ADD site text; DELETE FROM metrics WHERE value = 90.1");
  await world.run(`SELECT coldtier.reshape('metrics'::regclass, '${SHADOW}'::regclass)`);
  const [{ problem }] = (await deployViews(configured(world, { schema: "second" }))).tables;
  expect([problem?.code, await world.count(SHADOW)]).toEqual(["OTHER_ARCHIVE", 192]);
});

test("nor does a second archive that reaches the database by another address", async () => {
  const world = await openTended();
  await world.pass();
  await world.retain(3);
  const alias = configured(world, { schema: "second", url: "postgres://alias" });
  for (const _ of [1, 2]) expect((await maintain(alias)).tables[0]).toMatchObject({ cleared: 0, sealed: 0, pruned: 0 });
  await world.pass();
  expect(await world.values()).toEqual(days(0, 4));
});

test("OTHER_FEEDER advises --adopt, which works", async () => {
  const world = await openTended();
  await world.seal();
  const moved = configured(world, { url: "postgres://moved" });
  await expectStopped(moved, "OTHER_FEEDER", ["maintain", "doctor --wait 0s", "verify --strict", ...ACTS]);
  const [line] = commandsIn((await maintain(moved)).tables[0].problems[0].hint);
  expect((await paste(moved, line)).code).toBe(0);
  await world.feed.flush();
  await maintain(moved);
  await world.retain(4);
  expect((await maintain(moved)).tables[0]).toMatchObject({ sealed: 1, pruned: 48, audited: 3, problems: [] });
  expect(await world.values()).toEqual(days(0, 4));
});

/** Returns what puts archive, ledger and log back to how they are now. DuckDB has no versions, so there it copies them. */
async function backUp({ lakehouse, lake }: Tended) {
  const steps = [];
  for (const name of ["metrics_archive", "metrics_ledger", "metrics_refresh_log"]) {
    const table = { ...lake.config.outputSchema, name };
    const [own, copy] = [qualified(table), qualified({ ...table, name: `${name}_copy` })];
    const [newest] = await lakehouse.versions(table, 1);
    if (newest) steps.push(sql`RESTORE TABLE ${own} TO VERSION AS OF ${literal(newest.version)}`);
    else {
      await lakehouse.query(sql`CREATE TABLE ${copy} AS FROM ${own}`);
      const properties = setProperties(table, {}, await lakehouse.properties(table));
      steps.push(sql`DELETE FROM ${own}`, sql`INSERT INTO ${own} FROM ${copy}`, properties);
    }
  }
  return async () => {
    for (const step of steps) await lakehouse.query(step);
  };
}

test("an archive that was put back to before its seals stops, and loses no pruned row once adopted", async () => {
  const world = await openTended({ lake: ENGINES });
  await world.makeDue(3);
  await world.pass();
  const rollBack = await backUp(world);
  await world.seal();
  await rollBack();
  await expectStopped(world.project, "ROLLED_BACK", ["maintain"]);
  expect(await world.retain(5, true)).toBe(0);

  await world.makeDue(3);
  await world.feed.flush();
  const { output } = await world.coldtier("deploy-views metrics --adopt");
  await world.paste(output, "--keep-removed");
  expect(await world.pass()).toMatchObject({ sealed: 2 });
  expect(await world.values()).toEqual(days(0, 4));
});

test("one that was put back to before a restore follows the restored chunk again, once adopted", async () => {
  const world = await openTended({ settings: { prune: false } });
  await world.seal();
  await world.pass();
  const rollBack = await backUp(world);
  await world.coldtier("restore metrics --from 2024-03-01 --to 2024-03-02");
  await world.pass();
  await rollBack();
  await world.run("UPDATE metrics SET value = 100 WHERE value = 0.1");
  await world.run("DELETE FROM metrics WHERE value = 0.2");
  await world.feed.flush();
  expect((await world.coldtier("deploy-views metrics --adopt --allow-removals")).code).toBe(0);
  expect(await world.values()).toEqual([...days(0, 4).slice(2), 100]);
});

test("one that was put back to before an erasure stops too", async () => {
  const world = await openTended();
  await world.pass();
  const rollBack = await backUp(world);
  await world.coldtier("erase --match device=d1 --yes");
  await rollBack();
  await expectStopped(world.project, "ROLLED_BACK");
});

test.for(["before", "after"])(
  "a kill %s the archive takes its mark leaves the two a pair, and prunes nothing",
  async (when) => {
    const world = await openTended();
    await world.pass();
    await world.retain(3);
    let isDead = false;
    const { lakehouse } = intercepted(world.lake, async ({ text, run }) => {
      const marks = /coldtier\.mark":"2\//.test(text);
      if (marks && when === "after") await run();
      isDead ||= marks;
      return isDead ? Promise.reject(new Killed()) : run();
    });
    await maintain({ ...world.project, lakehouse: async () => lakehouse });
    expect([isDead, await world.count(SHADOW)]).toEqual([true, 192]);
    expect(await world.pass()).toMatchObject({ pruned: 96 });
  },
);

test("after LakeTS is installed afresh a pass stops, and its advice has the writes since reach the archive", async () => {
  const world = await openTended();
  await world.seal();
  await world.feed.flush();
  await world.run("DROP SCHEMA lakets CASCADE; ALTER SCHEMA lakets_cdf RENAME TO kept");
  await world.lakebase.withConnection(installStandIn);
  await world.run("DROP SCHEMA lakets_cdf; ALTER SCHEMA kept RENAME TO lakets_cdf");
  await world.run("INSERT INTO metrics_20240304_000000 VALUES ('2024-03-04Z', 'new', 100)");
  await expectStopped(world.project, "NO_SOURCE", [
    "maintain",
    "doctor --wait 0s",
    "status --max-lag 2h",
    "verify --strict",
  ]);

  const [{ hint }] = (await world.tryPass()).problems;
  await world.run(String(/^BEGIN;[\s\S]+COMMIT;/m.exec(String(hint))));
  expect(await world.objections()).toEqual(["SYNC_OFF"]);
  await world.take(hint);
  expect(await world.pass()).toMatchObject({ gate: "kept" });
  expect([await world.values(), await world.dropChunks("2024-03-05")]).toEqual([[...days(0, 4), 100], 2]);
});

test("a history that came and went is read only on a person's word", async () => {
  const world = await openTended({ lake: ENGINES });
  await world.pass();
  for (const value of [100, 101]) {
    await world.run(
      `SELECT lakets.disable_sync('metrics'); SELECT lakets.enable_sync('metrics'); INSERT INTO metrics VALUES ('2024-03-04Z', 'new', ${value})`,
    );
    await world.feed.flush();
  }
  const { problem } = (await deployViews(world.project)).tables[0];
  expect([problem?.code, await world.archived()]).toEqual(["OTHER_FEEDER", 192]);
  await world.paste(problem?.hint, "--skip-drain");
  expect(await world.values()).toEqual([...days(0, 4), 101]);
});
