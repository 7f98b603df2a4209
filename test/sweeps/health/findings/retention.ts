import { expect } from "vitest";
import { reheat } from "../../../../src/index.ts";
import { listSources } from "../../../../src/lakets/catalog.ts";
import { listPartitions } from "../../../../src/lakets/chunks.ts";
import { holdAll } from "../../../../src/lakets/holds.ts";
import { paste } from "../../../support/advice.ts";
import { DAILY_ROLLUP, RETENTION, unmirrored } from "../../../support/synced.ts";
import { READINGS, refreshRollup } from "../../../support/world.ts";
import { type Case, type Clinic, hours } from "./clinic.ts";

const tables = { metrics: { retentionSeconds: 30 * 86_400 } };
const PLAIN_RETENTION = "SELECT lakets.add_retention_policy('metrics', '30 days')";
const LATE_ROW = `
  SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-01', '2024-03-01');
  INSERT INTO metrics VALUES ('2024-03-01Z', 'late', -1)`;
const isEmptied = async (clinic: Clinic) => expect(await clinic.count("metrics")).toBe(0);

/** Retention has dropped all four days, and then the table gets a partition and a row. */
const afterRetention = (statements: string) => async (clinic: Clinic) => {
  await clinic.dropChunks("2024-03-05");
  await clinic.run(`${RETENTION}; ${statements}`);
};

/** A pass has installed the gate and cleared every chunk, and then these statements run. */
async function gated(clinic: Clinic, statements: string) {
  clinic.configure("metrics", { ...tables.metrics, gate: true });
  await paste(clinic.project, "coldtier maintain metrics");
  await clinic.run(statements);
}

const CENTURY = { tables: { metrics: { retentionSeconds: 36_500 * 86_400 } }, values: hours(0, 96) };

/** Retention now waits for a later write, and then drops the chunk. */
async function waitsForWrites(clinic: Clinic) {
  const retain = async () => (await clinic.query("SELECT lakets.execute_retention('metrics') AS n"))[0].n;
  await clinic.run(`
    UPDATE lakets._policy_registry SET config = config || '{"drop_after": "30 days"}' WHERE config ? 'drop_after';
    INSERT INTO metrics VALUES (now(), 'x', 1)`);
  await clinic.feed.flush();
  await clinic.run("INSERT INTO metrics VALUES ('2024-03-03Z', 'x', 2)");
  expect(await retain()).toBe(2);
  await clinic.feed.flush();
  expect(await retain()).toBe(1);
}

const DIRTY = `
  ${READINGS}; ${DAILY_ROLLUP}; UPDATE lakets._rollup_registry SET last_refreshed_at = now() - interval '1 minute';
  DELETE FROM metrics WHERE value IN (0.1, 24.1)`;
const countsOfD1 = async (clinic: Clinic) =>
  (await clinic.query("SELECT n::int FROM _rollup_daily WHERE device = 'd1' ORDER BY bucket")).map(({ n }) => n);

export const RETENTION_CASES: Case[] = [
  {
    code: "NO_WRITE_STAMPS",
    name: "long before a chunk is due, with a writer that may not stamp",
    ...CENTURY,
    cause: `
      UPDATE lakets._version SET version = '0.1.0'; SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '36500 days');
      UPDATE lakets._chunk_metadata SET last_write_lsn = '0/1' WHERE range_start = '2024-03-03Z';
      REVOKE ALL ON lakets._chunk_metadata FROM application`,
    after: waitsForWrites,
  },
  {
    code: "NO_WRITE_STAMPS",
    name: "a tiering policy that has lost a trigger",
    ...CENTURY,
    cause: `
      ${PLAIN_RETENTION.replace("30", "36500")}; SELECT lakets.add_tiering_policy('metrics', '7 days');
      ALTER TABLE metrics DISABLE TRIGGER trg_lakets_tier_lsn_insert`,
    after: waitsForWrites,
  },
  {
    code: "DIRTY_BUCKETS",
    name: "one in a dropped chunk, and one in a chunk that is due",
    tables,
    fill: `${RETENTION}; ${DIRTY}`,
    cause: "UPDATE lakets._policy_registry SET created_at = now() - interval '3 days'",
    also: ["RETENTION_STALLED"],
    says: /daily has 2 dirty buckets \(2024-03-01 to 2024-03-03\)/,
    async byHand(clinic) {
      const stalled = (await clinic.findings()).find(({ code }) => code === "RETENTION_STALLED");
      expect(stalled?.fix).not.toContain("execute_retention");
    },
    values: hours(0, 96).filter((value) => value !== 0.1 && value !== 24.1),
    async after(clinic) {
      await clinic.dropChunks("2024-03-03");
      await clinic.run(refreshRollup("daily"));
      expect(await countsOfD1(clinic)).toEqual([24, 23, 24, 24]);
    },
  },
  {
    code: "RETENTION_STALLED",
    name: "a gate that cannot open, an empty chunk included",
    tables,
    cause: `${PLAIN_RETENTION}; SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-05', '2024-03-05')`,
    also: ["NO_WRITE_STAMPS"],
    says: /4 chunks.*tiering policy/,
    values: hours(0, 96),
    after: isEmptied,
  },
  {
    code: "RETENTION_STALLED",
    name: "over a row that is not archived",
    tables,
    cause: `${PLAIN_RETENTION}; ${unmirrored("INSERT INTO metrics VALUES ('2024-03-03Z', 'x', 1000)")}`,
    also: ["NO_WRITE_STAMPS", "UNMIRRORED_ROWS"],
    async byHand(clinic, fix) {
      expect(fix).not.toContain("execute_retention");
      await clinic.feed.flush();
      expect((await paste(clinic.project, "coldtier sync backfill metrics")).code).toBe(0);
      await clinic.feed.flush();
    },
    rounds: 3,
    values: [...hours(0, 96), 1000],
    after: isEmptied,
  },
  {
    code: "RETENTION_STALLED",
    name: "nobody runs it",
    tables,
    fill: `${RETENTION}; ${READINGS}`,
    cause: "UPDATE lakets._policy_registry SET created_at = now() - interval '3 days'",
    values: hours(0, 96),
    after: isEmptied,
  },
  {
    code: "RETENTION_STALLED",
    name: "holds under other OIDs, as after a restore",
    tables,
    fill: `${RETENTION}; ${READINGS}`,
    cause: (clinic) =>
      clinic.lakebase.withConnection(async (connection) => {
        const source = (await listSources(connection)).find(({ table }) => table === "metrics");
        for (const round of [1, 2]) {
          const partitions = await listPartitions(connection, source as NonNullable<typeof source>);
          await holdAll(
            connection,
            source,
            partitions.map((each) => ({ ...each, held: false })),
            undefined,
          );
          for (const [index, { hold }] of partitions.entries())
            await connection.script(`ALTER VIEW ${hold} RENAME TO _coldtier_hold_${round}${index}`);
        }
      }),
    says: /A backfill holds them/,
    async after(clinic) {
      expect(await clinic.count("pg_views WHERE viewname ~ 'coldtier_hold'")).toBe(0);
      await clinic.run("SELECT lakets.execute_retention('metrics')");
      await isEmptied(clinic);
    },
  },
  {
    code: "NEVER_DROPPED",
    name: "a late row that is not archived yet",
    tables,
    cause: afterRetention(LATE_ROW),
    says: /metrics_20240301_000000: it holds late rows/,
    rounds: 2,
    values: [-1, ...hours(0, 96)],
    after: isEmptied,
  },
  {
    code: "NEVER_DROPPED",
    name: "a late chunk, which a repair must not take for the truth afterwards",
    cause: (clinic) =>
      clinic
        .run(`${LATE_ROW.replace(/VALUES.*/, "SELECT '2024-03-01Z', 'late', -1 FROM generate_series(1, 100)")}`)
        .then(() => clinic.refresh()),
    values: [...Array(100).fill(-1), ...hours(0, 96)],
    async after(clinic) {
      expect((await paste(clinic.project, "coldtier verify metrics --repair --allow-removals")).code).toBe(0);
      await clinic.refresh();
      expect([await clinic.archived(), await clinic.dropChunks("2024-03-02"), await clinic.count("metrics")]).toEqual([
        292, 1, 144,
      ]);
    },
  },
  {
    code: "NEVER_DROPPED",
    name: "partitions that LakeTS has no record of",
    tables,
    cause: afterRetention(`
      CREATE TABLE "Wide one" PARTITION OF metrics FOR VALUES FROM ('2024-03-02') TO ('2024-03-09');
      CREATE TABLE early PARTITION OF metrics FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
      INSERT INTO metrics VALUES ('2024-03-03Z', 'x', 1000), ('2024-03-08Z', 'x', 1001), ('2020-01-01Z', 'x', -1)`),
    rounds: 2,
    values: [-1, ...hours(0, 96), 1000, 1001],
    after: isEmptied,
  },
  {
    code: "NEVER_DROPPED",
    name: "old rows in a default partition",
    tables,
    cause: afterRetention(
      "CREATE TABLE rest PARTITION OF metrics DEFAULT; INSERT INTO metrics VALUES ('2024-04-01Z', 'x', 1000)",
    ),
    byHand: (clinic) =>
      clinic.run(`
        ALTER TABLE metrics DISABLE TRIGGER USER;
        CREATE TABLE moved AS TABLE rest; DELETE FROM rest;
        SELECT lakets._ensure_partitions(1, 0, 0, '2024-04-01', '2024-04-01');
        INSERT INTO metrics TABLE moved;
        ALTER TABLE metrics ENABLE TRIGGER USER`),
    values: [...hours(0, 96), 1000],
  },
  {
    code: "LEASE_OVERDUE",
    name: "by three days",
    async cause(clinic) {
      await reheat(clinic.project, { table: "metrics", from: "2024-03-01", to: "2024-03-02" });
      await clinic.run("UPDATE coldtier.lease SET expires_at = now() - interval '3 days'");
    },
    after: async (clinic) => expect(await clinic.hotValues("metrics")).toEqual(hours(24, 96)),
  },
  {
    code: "GATE_MISSING",
    name: "switched on since the last deployment",
    cause: async (clinic) => clinic.configure("metrics", { gate: true }),
    after: async (clinic) => expect(await clinic.count("coldtier.gate")).toBe(1),
  },
  {
    code: "GATE_MISSING",
    name: "with a trigger disabled",
    cause: (clinic) => gated(clinic, "ALTER TABLE lakets._chunk_metadata DISABLE TRIGGER coldtier_gate"),
    says: /dropped or disabled/,
  },
  {
    code: "GATE_SHUT",
    name: "with no pass for days",
    cause: (clinic) =>
      gated(
        clinic,
        `${RETENTION}; UPDATE metrics SET value = value WHERE value = 24.1; UPDATE coldtier.clearance SET since = since - interval '3 days'`,
      ),
    says: /The gate holds 2024-03-02 to 2024-03-03, due \d+d ago. No pass of maintain has cleared it/,
    after: async (clinic) => expect(await clinic.dropChunks("2024-03-03")).toBe(1),
  },
  {
    code: "UNSEALED_PRUNE",
    name: "that the archive has yet to apply",
    async cause(clinic) {
      await clinic.run("DELETE FROM lakets_cdf._shadow_metrics WHERE value < 2");
      await clinic.feed.flush();
    },
    says: /deleted 4 rows .* 2024-03-01 to 2024-03-02.*next refresh/,
  },
  {
    code: "UNSEALED_PRUNE",
    name: "that it has applied",
    async cause(clinic) {
      await clinic.run("DELETE FROM lakets_cdf._shadow_metrics WHERE value < 2");
      await clinic.refresh();
    },
    says: /The archive has followed/,
  },
  {
    code: "LARGE_SHADOW",
    name: "which pruning shrinks",
    fill: `${READINGS}, generate_series(1, 10)`,
    cause: (clinic) => clinic.dropChunks("2024-03-04"),
    says: /1,920 rows .* 480/,
    values: hours(0, 96).flatMap((value) => Array(10).fill(value)),
    after: async (clinic) => expect(await clinic.count("lakets_cdf._shadow_metrics")).toBe(480),
  },
];
