import { expect } from "vitest";
import { HOURLY } from "../../../../src/config/schedule.ts";
import { deployJobs, disableSync, enableSync, erase, maintain } from "../../../../src/index.ts";
import { lakehouseFailure } from "../../../../src/lakehouse/failure.ts";
import { literal, qualified, sql } from "../../../../src/sql/fragment.ts";
import { takeAdvice } from "../../../support/advice.ts";
import { intercepted } from "../../../support/faults.ts";
import { jobWithKey, openMock } from "../../../support/jobs.ts";
import { unmirrored } from "../../../support/synced.ts";
import { WAREHOUSE_ID } from "../../../support/workspace/mock.ts";
import { READINGS } from "../../../support/world.ts";
import { type Case, type Clinic, hours } from "./clinic.ts";
import { inBoth, writes } from "./mirror.ts";

const metrics = { table: "metrics" };
const FIRST_HISTORY = "lb__shadow_metrics_history";
const flushed = (text: string) => (clinic: Clinic) => clinic.run(text).then(() => clinic.feed.flush());
const inSchema = ({ lake }: Clinic, schema: "historySchema" | "outputSchema", name: string) =>
  qualified({ ...lake.config[schema], name });

function outputTo({ project: { config } }: Clinic, schema: string) {
  config.lakehouse = { ...config.lakehouse, outputSchema: { ...config.lakehouse.outputSchema, schema } };
}

async function restart(clinic: Clinic) {
  await disableSync(clinic.project, metrics);
  await enableSync(clinic.project, metrics);
}

/** Makes the feed's last delivery an hour old. */
export const anHourPasses = (clinic: Pick<Clinic, "admin">) =>
  clinic.admin.withConnection((each) =>
    each.script("UPDATE wal2delta.tables SET last_write_time = now() - interval '1h'"),
  );

/** The project takes its DuckDB for a warehouse of the mock workspace. */
async function withWorkspace({ project, lake }: Clinic) {
  const mock = await openMock();
  const { historySchema, outputSchema } = lake.config;
  project.config.lakehouse = { historySchema, outputSchema, warehouseId: WAREHOUSE_ID };
  project.workspace = async () => mock.open();
  mock.runTask = async () => "";
  return mock;
}

async function withJob(clinic: Clinic) {
  const mock = await withWorkspace(clinic);
  await deployJobs(clinic.project);
  return { mock, job: jobWithKey(mock, "refresh") as NonNullable<ReturnType<typeof jobWithKey>> };
}

async function plainTable(clinic: Clinic) {
  await clinic.run(`
    CREATE TABLE lakets_cdf.orders (id int, value float8); ALTER TABLE lakets_cdf.orders REPLICA IDENTITY FULL;
    INSERT INTO lakets_cdf.orders VALUES (1, 1), (2, 2)`);
  clinic.configure("orders", {});
  await clinic.feed.flush();
}

export const ARCHIVE_CASES: Case[] = [
  {
    code: "FEED_NOT_STARTED",
    name: "in this database",
    fresh: true,
    cause: "SELECT",
    also: ["NO_HISTORY"],
    monitor: 3,
  },
  {
    code: "FEED_NOT_STARTED",
    name: "for this shadow",
    cause: (clinic) => clinic.asAdmin("DELETE FROM wal2delta.tables"),
    byHand: (clinic) => clinic.run(writes()),
    monitor: 3,
  },
  {
    code: "NO_HISTORY_YET",
    name: "an empty table",
    fresh: true,
    fill: "SELECT",
    cause: flushed("SELECT"),
    monitor: 3,
    byHand: (clinic) => clinic.run(READINGS),
  },
  {
    code: "NO_HISTORY_YET",
    name: "a new shadow of an empty table",
    async cause(clinic) {
      await clinic.dropChunks("2024-03-05");
      await restart(clinic);
      await clinic.feed.flush();
    },
    says: /stays on the earlier shadow's history/,
    monitor: 3,
    async byHand(clinic) {
      await clinic.deploy("metrics");
      expect(clinic.project.warnings().at(-1)).toContain("begins its history at its first row");
      await clinic.run("INSERT INTO metrics VALUES (now(), 'd1', 100)");
    },
    values: [...hours(0, 96), 100],
  },
  {
    code: "NO_HISTORY",
    name: "rows that have not arrived",
    fresh: true,
    fill: "SELECT",
    cause: (clinic) => clinic.feed.flush().then(() => clinic.run(READINGS)),
    monitor: 3,
  },
  { code: "NOT_DEPLOYED", name: "a shadow's history", fresh: true, cause: flushed("SELECT"), monitor: [3, "LAGGING"] },
  {
    code: "NOT_DEPLOYED",
    name: "a plain table",
    patient: "orders",
    cause: plainTable,
    monitor: [3, "LAGGING"],
    values: [1, 2],
  },
  {
    code: "NO_REPLICA_IDENTITY",
    name: "with writes since",
    cause: flushed(
      `ALTER TABLE lakets_cdf._shadow_metrics REPLICA IDENTITY DEFAULT; INSERT INTO metrics VALUES (now(), 'x', 1000)`,
    ),
    monitor: [3, "LAGGING"],
  },
  {
    code: "FEED_SKIPPED",
    name: "a stale entry",
    cause: (clinic) => clinic.asAdmin("UPDATE wal2delta.tables SET status = 'SKIPPED'"),
    monitor: [3, "LAGGING"],
  },
  {
    code: "FEED_SKIPPED",
    name: "a plain table, with a delete since",
    patient: "orders",
    async cause(clinic) {
      await plainTable(clinic);
      await clinic.deploy("orders");
      await flushed("ALTER TABLE lakets_cdf.orders REPLICA IDENTITY DEFAULT")(clinic);
      await clinic.run(
        "DELETE FROM lakets_cdf.orders WHERE id = 1; ALTER TABLE lakets_cdf.orders REPLICA IDENTITY FULL",
      );
    },
    monitor: [3, "LAGGING"],
    values: [2],
  },
  {
    code: "FEED_STUCK",
    name: "with an update to deliver",
    async cause(clinic) {
      await anHourPasses(clinic);
      await clinic.run("SELECT lakets.add_tiering_policy('metrics', '7 days')");
      await clinic.run("UPDATE metrics SET value = 1000 WHERE value = 50.1");
    },
    says: /for 60m/,
  },
  { code: "SNAPSHOT_PENDING", name: "after a new column", cause: inBoth("ADD site text") },
  { code: "HISTORY_CHANGED", name: "overwritten", cause: flushed(inBoth("ADD site text")), monitor: 3 },
  {
    code: "HISTORY_CHANGED",
    name: "of a plain table",
    patient: "orders",
    async cause(clinic) {
      await plainTable(clinic);
      await clinic.deploy("orders");
      await flushed("ALTER TABLE lakets_cdf.orders ADD note text")(clinic);
    },
    monitor: 3,
    values: [1, 2],
  },
  {
    code: "NOT_CONVERTED",
    name: "a new unit",
    async cause(clinic) {
      await disableSync(clinic.project, metrics);
      await clinic.run("ALTER TABLE metrics ALTER device TYPE int USING substr(device, 2)::int * 10");
      await enableSync(clinic.project, metrics);
      await clinic.feed.flush();
      await clinic.deploy("metrics");
    },
    byHand: async (clinic) =>
      clinic.configure("metrics", { converted: { device: "CAST(substr(device__v1, 2) AS INT) * 10" } }),
  },
  {
    code: "HISTORY_SUPERSEDED",
    name: "a pinned one",
    async cause(clinic) {
      await restart(clinic);
      await clinic.feed.flush();
      clinic.configure("metrics", { history: FIRST_HISTORY });
    },
    also: ["OTHER_FEEDER"],
    monitor: [3, "OTHER_FEEDER"],
    byHand: async (clinic) => clinic.configure("metrics", {}),
  },
  {
    code: "HISTORY_MISSING",
    name: "dropped",
    cause: (clinic) => clinic.inLake(sql`DROP TABLE ${clinic.history}`),
    monitor: 3,
  },
  {
    code: "HISTORY_NOT_FOUND",
    name: "a misspelt pin",
    cause: async (clinic) => clinic.configure("metrics", { history: "lb_typo_history" }),
    monitor: 3,
    byHand: async (clinic) => clinic.configure("metrics", {}),
  },
  {
    code: "HISTORY_AMBIGUOUS",
    name: "two over one period",
    async cause(clinic) {
      const twin = inSchema(clinic, "historySchema", `${FIRST_HISTORY}_1`);
      await clinic.inLake(sql`CREATE TABLE ${twin} AS SELECT * FROM ${clinic.history}`);
      await flushed(writes())(clinic);
    },
    monitor: 3,
    byHand: async (clinic) => clinic.configure("metrics", { history: FIRST_HISTORY }),
  },
  {
    code: "HISTORY_CARRIED_ON",
    name: "after a restart of sync",
    async cause(clinic) {
      await restart(clinic);
      await clinic.feed.flush({ reuseHistory: true });
      await clinic.refresh();
    },
    monitor: 3,
  },
  {
    code: "OTHER_FEEDER",
    name: "a new shadow, before its history",
    cause: restart,
    also: ["FEED_NOT_STARTED"],
    monitor: [3, "FEED_NOT_STARTED"],
  },
  {
    code: "OTHER_FEEDER",
    name: "another endpoint",
    cause: async ({ project }) => Object.assign(project.config, { lakebase: { url: "postgres://a-branch" } }),
    monitor: 3,
    byHand: async ({ project }) =>
      Object.assign(project.config, { lakebase: { url: "postgres://opened-by-the-test" } }),
  },
  {
    code: "OTHER_ARCHIVE",
    name: "a second output schema",
    cause: async (clinic) => outputTo(clinic, "second"),
    monitor: 3,
    byHand: async (clinic) => outputTo(clinic, "cold"),
  },
  {
    code: "ROLLED_BACK",
    name: "Postgres has lost its record",
    cause: "DROP SCHEMA coldtier CASCADE",
    monitor: 3,
    byHand: ({ project }, fix) => takeAdvice(project, fix, "metrics", "--adopt"),
  },
  {
    code: "COPIES_REMAIN",
    name: "Postgres has seen an erasure that the archive has not",
    cause: "UPDATE coldtier.pairing SET erased_at = '2024-04-01Z'",
    says: /The erasure of 2024-04-01/,
    byHand: ({ project }) => erase(project, { tables: ["metrics"], match: { value: ["-1"] } }),
  },
  {
    code: "REFRESH_STOPPED",
    name: "by a pruned shadow",
    also: ["UNSEALED_PRUNE"],
    tables: { metrics: { maxRemoved: 1 } },
    cause: (clinic) =>
      clinic.run("DELETE FROM lakets_cdf._shadow_metrics WHERE value < 5").then(() => clinic.refresh()),
    monitor: 3,
  },
  {
    code: "ARCHIVE_CHANGED",
    name: "rows deleted, before any refresh has seen it",
    cause: (clinic) => clinic.inLake(sql`DELETE FROM ${clinic.archive} WHERE value BETWEEN 30 AND 60`),
    monitor: 3,
  },
  {
    code: "ARCHIVE_CHANGED",
    name: "a column dropped",
    cause: (clinic) => clinic.inLake(sql`ALTER TABLE ${clinic.archive} DROP COLUMN value`),
    monitor: 3,
  },
  {
    code: "ARCHIVE_MISSING",
    name: "dropped",
    cause: (clinic) => clinic.inLake(sql`DROP TABLE ${clinic.archive}`),
    monitor: 3,
    byHand: ({ project }, fix) => takeAdvice(project, fix, "metrics", "--adopt"),
  },
  {
    code: "WRITERS_MAY_RACE",
    name: "deletion vectors on the archive",
    async cause(clinic) {
      const present = await clinic.lakehouse.properties({
        ...clinic.lake.config.outputSchema,
        name: "metrics_archive",
      });
      const changed = JSON.stringify({ ...present, "delta.enableDeletionVectors": "true" });
      await clinic.inLake(sql`COMMENT ON TABLE ${clinic.archive} IS ${literal(changed)}`);
    },
  },
  {
    code: "LOG_DAMAGED",
    name: "dropped",
    cause: (clinic) => clinic.inLake(sql`DROP TABLE ${inSchema(clinic, "outputSchema", "metrics_refresh_log")}`),
    monitor: 3,
  },
  {
    code: "LOG_DAMAGED",
    name: "emptied ledger",
    cause: (clinic) => clinic.inLake(sql`DELETE FROM ${inSchema(clinic, "outputSchema", "metrics_ledger")}`),
    monitor: 3,
  },
  {
    code: "CHUNK_MISSING",
    name: "dropped before a refresh",
    async cause(clinic) {
      await flushed(
        `SELECT lakets._ensure_partitions(1, 0, 0, '2024-02-01', '2024-02-01'); INSERT INTO metrics VALUES ('2024-02-01Z', 'x', -1)`,
      )(clinic);
      await clinic.dropChunks("2024-03-02");
    },
    says: /1 dropped chunk .*2024-02-01 to 2024-02-02.* the history/,
    monitor: 3,
    values: [-1, ...hours(0, 96)],
  },
  {
    code: "CHUNK_MISSING",
    name: "dropped before the feed delivered",
    async cause(clinic) {
      await clinic.run(
        `SELECT lakets._ensure_partitions(1, 0, 0, '2024-02-01', '2024-02-01'); INSERT INTO metrics VALUES ('2024-02-01Z', 'x', -1)`,
      );
      await clinic.dropChunks("2024-03-02");
    },
    says: /the shadow has some/,
    monitor: 3,
    values: [-1, ...hours(0, 96)],
  },
  {
    code: "CHUNK_MISSING",
    name: "never mirrored, beside one that was never written to",
    async cause(clinic) {
      await clinic.run("SELECT lakets._ensure_partitions(1, 0, 0, '2024-02-01', '2024-02-02')");
      await clinic.run("SELECT lakets.add_tiering_policy('metrics', '7 days')");
      await clinic.run(unmirrored("INSERT INTO metrics VALUES ('2024-02-02Z', 'x', -1)"));
      await clinic.dropChunks("2024-03-02");
    },
    says: /1 dropped chunk .*2024-02-02 to 2024-02-03.* recorded writes/,
    monitor: 3,
  },
  { code: "NOT_SCHEDULED", name: "no job", cause: withWorkspace },
  {
    code: "NOT_SCHEDULED",
    name: "paused in the UI",
    cause: async (clinic) => Object.assign((await withJob(clinic)).job.settings.schedule, { pause_status: "PAUSED" }),
  },
  {
    code: "JOB_STOPPED",
    name: "it has missed two turns",
    cause: async (clinic) => Object.assign((await withJob(clinic)).job, { created_time: Date.now() - 3 * 3_600_000 }),
  },
  {
    code: "JOB_STOPPED",
    name: "paused in the UI, beside a maintenance job",
    async cause(clinic) {
      clinic.project.config.maintain = HOURLY;
      Object.assign((await withJob(clinic)).job.settings.schedule, { pause_status: "PAUSED" });
    },
  },
  {
    code: "NOT_MAINTAINED",
    name: "no pass for hours",
    async cause(clinic) {
      const pass = () => maintain(clinic.project, { tables: ["metrics"] });
      clinic.project.config.maintain = HOURLY;
      const { mock } = await withJob(clinic);
      mock.runTask = async ({ task_key }) => void (task_key === "maintain" && (await pass()));
      await pass();
      await clinic.inLake(sql`UPDATE lake.cold.metrics_refresh_log SET logged_at = logged_at - INTERVAL 9 HOUR`);
    },
  },
  {
    code: "JOB_FAILING",
    name: "its last run",
    async cause(clinic) {
      const { mock, job } = await withJob(clinic);
      mock.runTask = () => Promise.reject(new Error("no warehouse"));
      await mock.startRun(String(job.job_id)).ended;
      mock.runTask = async () => "";
    },
  },
  {
    // Open-source Spark has no privileges, so the refusal is Unity Catalog's words on DuckDB's statement.
    code: "LAKEHOUSE_DENIED",
    name: "to write the archive",
    async cause(clinic) {
      await withJob(clinic);
      const { lakehouse } = intercepted(clinic.lake, async ({ text, run }) => {
        if (/DELETE FROM/.test(text)) throw lakehouseFailure(new Error("[INSUFFICIENT_PERMISSIONS] Insufficient"));
        return run();
      });
      clinic.project.lakehouse = async () => lakehouse;
    },
    async byHand(clinic, fix) {
      expect(fix).toMatch(/^GRANT .*MODIFY ON SCHEMA `lake`\.`cold`/m);
      clinic.project.lakehouse = async () => clinic.lakehouse;
    },
  },
];
