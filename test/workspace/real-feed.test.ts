// Trials of what only the real LakeTS and the real feed can tell. Each works on a ChronoTable of its own.

import { randomBytes } from "node:crypto";
import { expect, onTestFinished, test } from "vitest";
import { HOURLY } from "../../src/config/schedule.ts";
import { parseSchemaName } from "../../src/config/values.ts";
import { openWorkspace } from "../../src/databricks/workspace.ts";
import { status } from "../../src/health/status.ts";
import {
  deployJobs,
  deployViews,
  disableSync,
  doctor,
  enableSync,
  runMaintenanceJob,
  runRefreshJobs,
  verify,
} from "../../src/index.ts";
import { maintain } from "../../src/maintain/maintain.ts";
import { qualified, sql } from "../../src/sql/fragment.ts";
import { resnapshot } from "../../src/sync/resnapshot.ts";
import { openOwnLakebase } from "../engines/lakebase.ts";
import { queryOn } from "../support/database.ts";
import { openLake, projectOn, setting } from "../support/lake.ts";

const PATIENCE = { timeout: 600_000, interval: 5000 };

async function openTrial(columns: string) {
  // LakeTS leaves the schema out of a shadow's name, so the table's own name must be unique.
  const table = `coldtier_test_${randomBytes(4).toString("hex")}`;
  const relation = `${table}.${table}`;
  const historySchema = parseSchemaName(setting("COLDTIER_TEST_HISTORY_SCHEMA"));
  if (!historySchema) throw new Error("COLDTIER_TEST_HISTORY_SCHEMA must be catalog.schema.");
  const [lake, lakebase] = [await openLake(), await openOwnLakebase()];
  onTestFinished(lake.close);
  const project = projectOn({ ...lake, config: { ...lake.config, historySchema } }, { lakebase });
  const run = (text: string) => lakebase.withConnection((connection) => connection.script(text));
  const histories = async () =>
    ((await lake.lakehouse.list(historySchema)) ?? []).filter((name) => name.startsWith(`lb__shadow_${table}_history`));

  await run(`
    CREATE SCHEMA ${table};
    CREATE TABLE ${relation} (time timestamptz NOT NULL, ${columns});
    SELECT lakets._ensure_partitions(lakets.create_chronotable('${table}', 'time', '1 day', '${table}'), 0, 0, '2024-03-01Z', '2024-03-04Z')`);
  onTestFinished(async () => {
    const own = `SELECT id FROM lakets._chronotable_registry WHERE schema_name = '${table}'`;
    // A gate would keep the chunks' records from being deleted.
    project.config.defaults = { gate: false };
    await maintain(project, { tables: [table] });
    await run(`
      SELECT lakets.disable_sync(table_name, schema_name) FROM lakets._chronotable_registry WHERE id IN (${own}) AND sync_enabled;
      DELETE FROM lakets._chunk_metadata WHERE chronotable_id IN (${own});
      DELETE FROM lakets._chronotable_registry WHERE id IN (${own});
      DROP SCHEMA ${table} CASCADE`);
    for (const name of await histories())
      await lake.lakehouse.query(sql`DROP TABLE ${qualified({ ...historySchema, name })}`);
  });

  const tables = [table];
  return {
    table,
    relation,
    project,
    run,
    histories,
    async dropFirstTwoDays() {
      await queryOn(
        lakebase,
        "SELECT lakets.drop_chunks($1, make_interval(secs => extract(epoch FROM now() - '2024-03-03Z')), $1)",
        tables,
      );
    },
    /** Deploys until the feed has delivered everything and the tiers agree. */
    async settle() {
      const look = async () => {
        if ((await histories()).length === 0) return "no history";
        const deployed = await deployViews(project, { tables });
        const [{ outcome, problem, differences }] = (await verify(project, { tables })).tables;
        return outcome === "ok" ? outcome : JSON.stringify([outcome, deployed.tables[0].problem, problem, differences]);
      };
      await expect.poll(look, PATIENCE).toBe("ok");
    },
    async archived() {
      const archive = qualified({ ...lake.config.outputSchema, name: `${table}_archive` });
      return Number((await lake.lakehouse.query(sql`SELECT count(*) AS n FROM ${archive}`))[0].n);
    },
  };
}

const hourly = (relation: string) =>
  `INSERT INTO ${relation} SELECT timestamptz '2024-03-01Z' + n * interval '1 hour', n FROM generate_series(0, 95) AS n`;

test("after sync is switched off and on, the feed starts a new history, and the archive keeps every cold row", async () => {
  const trial = await openTrial("value float8");
  const { table, project } = trial;
  await trial.run(hourly(trial.relation));
  await enableSync(project, { table });
  await trial.settle();
  await trial.dropFirstTwoDays();
  await disableSync(project, { table });
  expect((await enableSync(project, { table })).rows).toBe(48);

  const reaction = async () => {
    if ((await trial.histories()).length > 1) return "a new history";
    const codes = (await doctor(project, { tables: [table] })).findings.map((finding) => finding.code);
    return codes.find((code) => code.startsWith("HISTORY_"));
  };
  await expect.poll(reaction, PATIENCE).toBeDefined();
  expect(await reaction()).toBe("a new history");
  await trial.settle();
  expect(await trial.archived()).toBe(96);
});

test("a new column overwrites the history, and the archive keeps every row", async () => {
  const trial = await openTrial("value float8");
  await trial.run(hourly(trial.relation));
  await enableSync(trial.project, { table: trial.table });
  await trial.settle();
  await trial.dropFirstTwoDays();
  await trial.run(
    `ALTER TABLE ${trial.relation} ADD site text; ALTER TABLE lakets_cdf._shadow_${trial.table} ADD site text`,
  );
  await trial.settle();
  expect(await trial.archived()).toBe(96);
});

test("the feed carries awkward values exactly, in a snapshot, an insert, an update and a delete", async () => {
  const trial = await openTrial(
    "n int, f float8, d numeric, u uuid, b bytea, i interval, j jsonb, a text[], z timestamp, big text",
  );
  const insert = (n: number) => String.raw`
    INSERT INTO ${trial.relation} VALUES
      ('2024-03-01 00:00:00.000001Z', ${n}, 'NaN', 1.500, gen_random_uuid(), '\x00ff', '1 year -2 days', '{"a": [1, 2.50]}',
        '{a,"b c",NULL}', '2024-03-10 02:30:00.000001', (SELECT string_agg(md5(k::text), '') FROM generate_series(1, 2000) AS k)),
      ('2024-03-01Z', ${n}, '-Infinity', NULL, NULL, NULL, NULL, NULL, NULL, NULL, '')`;
  await trial.run(insert(1));
  await enableSync(trial.project, { table: trial.table });
  await trial.settle();
  await trial.run(
    `${insert(2)}; ${insert(3)}; UPDATE ${trial.relation} SET n = 4 WHERE n = 2; DELETE FROM ${trial.relation} WHERE n = 3`,
  );
  await trial.settle();
  expect(await trial.archived()).toBe(4);
});

/** The first two days are cleared, dropped, sealed and pruned, and the feed has delivered that. */
async function openPruned() {
  const trial = await openTrial("value float8");
  const { table, project } = trial;
  project.config.defaults = { gate: true, prune: true };
  await trial.run(hourly(trial.relation));
  await enableSync(project, { table });
  await trial.settle();
  const pass = async () => (await maintain(project, { tables: [table], wait: "5m" })).tables[0];
  expect(await pass()).toMatchObject({ outcome: "ok", gate: "installed" });
  await trial.run(`UPDATE ${trial.relation} SET value = value WHERE value = 0`);
  await trial.dropFirstTwoDays();
  expect(await pass()).toMatchObject({ outcome: "ok", cleared: 1, sealed: 1, pruned: 24 });
  await trial.dropFirstTwoDays();
  await expect.poll(async () => (await pass()).outcome, PATIENCE).toBe("ok");
  return trial;
}

test("the gate holds LakeTS' own drop_chunks, and the feed's position passes a prune's deletes", async () => {
  const trial = await openPruned();
  await trial.settle();
  const [{ shadow, sealed }] = (await status(trial.project, { tables: [trial.table] })).tables;
  expect([shadow?.rows, sealed.length, await trial.archived()]).toEqual([48, 1, 96]);
});

test("the feed snapshots an idle shadow when a column comes and when it goes, and then has only its rows", async () => {
  const trial = await openPruned();
  expect(await resnapshot(trial.project, { table: trial.table })).toMatchObject({ eventsAfter: 48 });
  expect([await trial.histories(), await trial.archived()]).toEqual([[`lb__shadow_${trial.table}_history`], 96]);
});

test("the maintenance job starts Node on serverless compute, and follows a new column for the refresh job", async () => {
  const trial = await openTrial("value float8");
  const { table, project } = trial;
  const endpoint = setting("COLDTIER_TEST_LAKEBASE");
  // No password goes into a job, so with a URL the pass has the lakehouse alone.
  const lakebase = endpoint.startsWith("projects/")
    ? { endpoint, database: process.env.COLDTIER_TEST_DATABASE }
    : undefined;
  const workspace = openWorkspace();
  const paused = { ...HOURLY, paused: true };
  const config = {
    ...project.config,
    lakebase,
    schedule: { ...paused, onUpdate: true },
    maintain: paused,
    jobs: { name: table, evict: paused, retries: 0 },
  };
  const deployed = { ...project, config, workspace: async () => workspace };
  if (lakebase) project.config.lakebase = lakebase;
  await trial.run(hourly(trial.relation));
  await enableSync(project, { table });
  await trial.settle();
  onTestFinished(async () => void (await deployJobs(deployed, { remove: true })));
  await deployJobs(deployed);

  await trial.run(`ALTER TABLE ${trial.relation} ADD site text; ALTER TABLE lakets_cdf._shadow_${table} ADD site text`);
  await expect
    .poll(async () => (await status(project, { tables: [table] })).tables[0].archive, PATIENCE)
    .toBe("blocked");
  const [pass] = (await runMaintenanceJob(deployed, { tables: [table], wait: "5m" })).runs[0].tasks;
  expect(pass, pass.output).toMatchObject({ state: "SUCCESS", result: { tables: [{ deployment: "migrated" }] } });
  expect([(await runRefreshJobs(deployed)).runs[0].state, await trial.archived()]).toEqual(["SUCCESS", 96]);
});
