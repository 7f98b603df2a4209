import { expect } from "vitest";
import { holdAll } from "../../../../src/health/holds.ts";
import { reheat } from "../../../../src/index.ts";
import { listPartitions } from "../../../../src/lakebase/chunks.ts";
import { listSources } from "../../../../src/lakebase/lakets.ts";
import { paste } from "../../../support/advice.ts";
import { RETENTION, unmirrored } from "../../../support/synced.ts";
import { READINGS } from "../../../support/world.ts";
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

export const RETENTION_CASES: Case[] = [
  {
    code: "NO_RETENTION",
    name: "after which a small prune stops the refresh",
    fill: `${RETENTION}; ${READINGS}`,
    cause: "SELECT",
    says: /after 30d/,
    async after(clinic) {
      await clinic.run("DELETE FROM lakets_cdf._shadow_metrics WHERE value < 1");
      expect((await clinic.refresh())?.code).toBe("REMOVALS");
    },
  },
  {
    code: "RETENTION_STALLED",
    name: "a gate that cannot open, an empty chunk included",
    tables,
    cause: `${PLAIN_RETENTION}; SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-05', '2024-03-05')`,
    says: /4 chunks.*tiering policy/,
    values: hours(0, 96),
    after: isEmptied,
  },
  {
    code: "RETENTION_STALLED",
    name: "over a row that is not archived",
    tables,
    cause: `${PLAIN_RETENTION}; ${unmirrored("INSERT INTO metrics VALUES ('2024-03-03Z', 'x', 1000)")}`,
    also: ["UNMIRRORED_ROWS"],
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
    code: "LARGE_SHADOW",
    name: "which a restart of sync shrinks",
    fill: `${READINGS}, generate_series(1, 10)`,
    cause: (clinic) => clinic.dropChunks("2024-03-04"),
    says: /1,920 rows .* 480/,
    values: hours(0, 96).flatMap((value) => Array(10).fill(value)),
    after: async (clinic) => expect(await clinic.count("lakets_cdf._shadow_metrics")).toBe(480),
  },
];
