import { expect } from "vitest";
import { disableSync, enableSync } from "../../../../src/index.ts";
import { WITH_VIRTUAL_COLUMNS } from "../../../support/engines.ts";
import { DAILY_ROLLUP, unmirrored } from "../../../support/synced.ts";
import { READINGS } from "../../../support/world.ts";
import { type Case, type Clinic, hours } from "./clinic.ts";

/** An insert, an update and a delete, all on 3 March. */
export const writes = (table = "metrics") => `
  INSERT INTO ${table} VALUES ('2024-03-03Z', 'x', 1000);
  UPDATE ${table} SET value = 2000 WHERE value = 50.1;
  DELETE FROM ${table} WHERE value = 51.1`;

const SHADOW = "lakets_cdf._shadow_metrics";
export const inBoth = (change: string) => `ALTER TABLE metrics ${change}; ALTER TABLE ${SHADOW} ${change}`;

/** A later write gets through, which shows that the mirror works again. */
const mirrorsAgain = async (clinic: Clinic) => {
  await clinic.run("UPDATE metrics SET value = -value WHERE value > 47");
  expect(await clinic.refresh()).toBeUndefined();
  expect((await clinic.archivedValues("metrics")).filter((value) => value > 47)).toEqual([]);
};

const notMirroring = (name: string, cause: string, more: Partial<Case> = {}): Case => ({
  code: "NOT_MIRRORING",
  name,
  cause: `${cause}; ${writes()}`,
  also: ["UNMIRRORED_ROWS"],
  monitor: 3,
  after: mirrorsAgain,
  ...more,
});

const outOfStep = (name: string, change: string, more: Partial<Case> = {}): Case => ({
  code: "SHADOW_OUT_OF_STEP",
  name,
  cause: unmirrored(`ALTER TABLE metrics ${change}`),
  monitor: 3,
  after: mirrorsAgain,
  ...more,
});

const asRole = (grants: string) => async (clinic: Clinic) => {
  const lakebase = await clinic.createRole(grants);
  clinic.project.lakebase = async () => lakebase;
};

async function createAgain(clinic: Clinic) {
  await clinic.run("SELECT lakets.drop_chronotable('metrics')");
  await clinic.createTable({ from: "2024-03-05", to: "2024-03-05", sync: false });
  await clinic.run("INSERT INTO metrics VALUES ('2024-03-05Z', 'x', 1000)");
}

export const MIRROR_CASES: Case[] = [
  {
    code: "SYNC_OFF",
    name: "with writes since",
    async cause(clinic) {
      await disableSync(clinic.project, { table: "metrics" });
      await clinic.run(writes());
    },
    monitor: 3,
  },
  notMirroring("disabled", "ALTER TABLE metrics DISABLE TRIGGER trg_lakets_sync"),
  notMirroring("disabled on one partition", "ALTER TABLE metrics_20240303_000000 DISABLE TRIGGER trg_lakets_sync", {
    says: /for public\.metrics_20240303_000000\./,
  }),
  notMirroring("replica-only", "ALTER TABLE metrics ENABLE REPLICA TRIGGER trg_lakets_sync"),
  notMirroring("dropped", "DROP TRIGGER trg_lakets_sync ON metrics"),
  notMirroring(
    "a partition in another schema",
    "CREATE SCHEMA away; ALTER TABLE metrics_20240303_000000 SET SCHEMA away",
  ),
  { code: "NOT_MIRRORING", name: "the shadow is gone", cause: `DROP TABLE ${SHADOW}`, monitor: 3, after: mirrorsAgain },
  {
    code: "TABLE_RENAMED",
    name: "a ChronoTable",
    cause: `ALTER TABLE metrics RENAME TO "New name"; ${writes('"New name"')}`,
    says: /public\."New name"/,
    monitor: 3,
    after: mirrorsAgain,
  },
  {
    code: "TABLE_RENAMED",
    name: "moved to another schema",
    cause: "CREATE SCHEMA away; ALTER TABLE metrics SET SCHEMA away",
    monitor: 3,
  },
  {
    code: "TABLE_RENAMED",
    name: "a RollUp",
    patient: "rollup_daily",
    async cause(clinic) {
      await clinic.run(`${DAILY_ROLLUP.replace("AS n", "AS value")}; SELECT lakets.enable_sync('daily')`);
      await clinic.run("INSERT INTO lakets_cdf._shadow_rollup_daily TABLE _rollup_daily");
      await clinic.deploy("rollup_daily");
      await clinic.run("ALTER TABLE _rollup_daily RENAME TO days; UPDATE days SET value = 25");
    },
    monitor: 3,
    values: Array(6).fill(25),
  },
  {
    code: "TIME_RENAMED",
    name: "under a tiering policy",
    async cause(clinic) {
      await clinic.run(`SELECT lakets.add_tiering_policy('metrics', '7 days'); ${inBoth("RENAME time TO at")}`);
      await clinic.deploy("metrics");
    },
    values: hours(0, 96),
    after: mirrorsAgain,
  },
  {
    code: "NO_SOURCE",
    name: "a dropped table",
    cause: "SELECT lakets.drop_chronotable('metrics')",
    monitor: 3,
    values: hours(0, 96),
  },
  {
    code: "OLD_SHADOW",
    name: "after drop_chronotable",
    cause: createAgain,
    also: ["SYNC_OFF"],
    monitor: [3, "SYNC_OFF"],
    values: [...hours(0, 96), 1000],
  },
  {
    code: "ROWS_LOST",
    name: "a truncated chunk",
    cause: "TRUNCATE metrics_20240303_000000",
    says: /48 rows .* 1 hot chunk/,
    values: hours(0, 96),
    after: async (clinic) => expect(await clinic.hotValues("metrics")).toEqual(hours(24, 96)),
  },
  {
    code: "SHARED_SHADOW",
    name: "one name in two schemas",
    async cause(clinic) {
      await clinic.createTable({ schema: "other" });
      await clinic.run("INSERT INTO other.metrics VALUES ('2024-03-01Z', 'x', 1000)");
    },
    monitor: 3,
    values: [...hours(0, 96), 1000],
    after: async (clinic) => expect(await clinic.archivedValues("other_metrics")).toEqual([1000]),
  },
  {
    code: "UNMIRRORED_ROWS",
    name: "inserted, with the day when retention takes them",
    fill: `SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '36500 days'); ${READINGS}`,
    tables: { metrics: { retentionSeconds: 36_500 * 86_400 } },
    cause: unmirrored("INSERT INTO metrics VALUES ('2024-03-02Z', 'x', 1000), ('2024-03-03Z', 'x', 1001)"),
    says: /2 rows .* 2 chunks .*2024-03-02 to 2024-03-03.* from 2124-02-08/,
  },
  { code: "UNMIRRORED_ROWS", name: "every row updated", cause: unmirrored("UPDATE metrics SET value = value + 1000") },
  {
    code: "UNMIRRORED_ROWS",
    name: "a volatile default in both tables",
    cause: inBoth("ADD id uuid DEFAULT gen_random_uuid()"),
    also: ["SNAPSHOT_PENDING"],
  },
  {
    code: "UNMIRRORED_ROWS",
    name: "sync restarted without a backfill, after an update",
    cause: `SELECT lakets.disable_sync('metrics'); ${writes()}; SELECT lakets.enable_sync('metrics')`,
    also: ["OTHER_FEEDER"],
    monitor: [3, "OTHER_FEEDER"],
  },
  outOfStep("added", "ADD site text[] DEFAULT '{a,\"it''s\"}', ADD seen timestamptz DEFAULT now()", {
    after: (clinic) => clinic.expectMirrored(144, "value >= 24"),
  }),
  outOfStep(
    "added, and then rewritten",
    "ADD site text DEFAULT 'here'; ALTER TABLE metrics ALTER value TYPE float8 USING value + 0",
    {
      after: async (clinic) => expect(await clinic.count(`${SHADOW} WHERE site = 'here'`)).toBe(192),
    },
  ),
  outOfStep("added with a volatile default", "ADD id uuid DEFAULT gen_random_uuid()", {
    async after(clinic) {
      await clinic.expectMirrored(144, "value >= 24");
      expect(await clinic.count(`${SHADOW} WHERE value < 24 AND id IS NULL`)).toBe(48);
    },
  }),
  outOfStep("under our mirror, with writes since", "", {
    async cause(clinic) {
      await enableSync(clinic.project, { table: "metrics" });
      await clinic.run(`ALTER TABLE metrics ADD site text; ${writes()}`);
    },
  }),
  outOfStep("dropped", "DROP device"),
  outOfStep("renamed", "RENAME device TO sensor"),
  outOfStep("renamed beside an added one", "RENAME device TO sensor; ALTER TABLE metrics ADD site text", {
    after: async (clinic) =>
      expect(await clinic.count(`${SHADOW} WHERE sensor IS NOT NULL AND site IS NULL`)).toBe(192),
  }),
  outOfStep("retyped", "ALTER device TYPE varchar"),
  outOfStep("moved", "DROP device, ADD device text; UPDATE metrics SET device = 'd' || round(value::numeric % 1 * 10)"),
  {
    code: "VIRTUAL_COLUMN",
    name: "on Postgres 18",
    postgres: WITH_VIRTUAL_COLUMNS,
    cause: `ALTER TABLE metrics ADD twice float8 GENERATED ALWAYS AS (value * 2) VIRTUAL; ALTER TABLE ${SHADOW} ADD twice float8`,
    also: ["SNAPSHOT_PENDING"],
    monitor: 3,
    after: mirrorsAgain,
  },
  ...(
    [
      ["UNMIRRORABLE_TYPE", "body json"],
      ["UNMIRRORABLE_TYPE", "spots point[] DEFAULT '{\"(1,2)\"}'"],
      ["DOUBTFUL_TYPE", "words tsvector DEFAULT 'a b'"],
      ["RESERVED_COLUMN", "_sort_by int"],
      ["RESERVED_COLUMN", '"Device" int, ADD "a;b" int'],
    ] as const
  ).map(([code, column]) => ({
    code,
    name: column,
    cause: inBoth(`ADD ${column}, ADD fine varchar[]`),
    tables: { metrics: { mirror: false } },
    also: ["SNAPSHOT_PENDING"],
    after: mirrorsAgain,
  })),
  {
    code: "WRITERS_DENIED",
    name: "a writer from after sync was switched on",
    async cause(clinic) {
      const writer = await clinic.createRole("GRANT SELECT, INSERT, UPDATE, DELETE ON metrics TO ROLE");
      const write = () => writer.withConnection((connection) => connection.script(writes()));
      await expect(write()).rejects.toThrow("permission denied");
      Object.assign(clinic, { write });
    },
    after: (clinic) => (clinic as Clinic & { write(): Promise<void> }).write(),
  },
  {
    code: "ROWS_HIDDEN",
    name: "forced on a chunk",
    async cause(clinic) {
      await clinic.run(`
        ALTER TABLE metrics_20240303_000000 ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY some_rows ON metrics_20240303_000000 USING (device = 'd1')`);
      await asRole("GRANT OWNER TO ROLE")(clinic);
    },
  },
  { code: "LAKETS_DENIED", name: "a new role", cause: asRole(""), monitor: 1 },
  {
    code: "LAKEBASE_DENIED",
    name: "a reader",
    cause: asRole("GRANT pg_read_all_data TO ROLE"),
  },
  {
    code: "FEED_STATUS_DENIED",
    name: "a feed that hides its state",
    async cause(clinic) {
      await asRole(`
        REVOKE USAGE ON SCHEMA wal2delta FROM PUBLIC; GRANT USAGE ON SCHEMA lakets, lakets_cdf TO ROLE;
        GRANT SELECT ON ALL TABLES IN SCHEMA lakets, lakets_cdf, public TO ROLE`)(clinic);
    },
    also: ["LAKEBASE_DENIED"],
    monitor: 1,
  },
  {
    code: "LAKETS_UNSUPPORTED",
    name: "from before its release",
    cause: "ALTER TABLE lakets._chronotable_registry ADD compression_enabled boolean",
    monitor: 1,
    byHand: (clinic) => clinic.run("ALTER TABLE lakets._chronotable_registry DROP compression_enabled"),
  },
];
