// LakeTS' own jobs, and the people who do things to a shadow.
import { DAILY_ROLLUP } from "../support/synced.ts";
import { refreshRollup, type World } from "../support/world.ts";
import { dateOf } from "./application.ts";
import type { Held, Model } from "./model.ts";
import { DAYS, type Setting, type StepOf } from "./story.ts";
import { exists, readingsOf, SHADOW } from "./tiers.ts";

const ABOUT_NOW = `
  DO $$ DECLARE name text; BEGIN
    FOR name IN DELETE FROM lakets._chunk_metadata WHERE range_start > '2025-01-01' RETURNING chunk_name LOOP
      EXECUTE 'DROP TABLE ' || name;
    END LOOP;
  END $$`;

const POLICIES = {
  tiered: "SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '36500 days')",
  plain: "SELECT lakets.add_retention_policy('metrics', '36500 days'), lakets.add_tiering_policy('metrics', '1 day')",
};

export function createOthers(world: World, model: Model, setting: Setting) {
  /** Days pass by shortening the retention, so that the dates of a story are the same whenever it is played. */
  let passed = 0;
  const retentionSeconds = () => Math.floor((Date.now() - Date.parse(dateOf(passed))) / 1000) - 60;
  const setPolicy = () =>
    world.run(`
      UPDATE lakets._policy_registry SET config = config || '{"drop_after": "${retentionSeconds()} seconds"}'
      WHERE config ? 'drop_after'`);

  return {
    retentionSeconds,
    daysPassed: () => passed,
    async install() {
      await world.run(`${ABOUT_NOW}; ${POLICIES[setting.policy]}`);
      await setPolicy();
    },
    createRollup: () => world.run(DAILY_ROLLUP),
    refreshRollup: () => setting.rollup !== "none" && world.run(refreshRollup("daily")),

    async passDay({ drops }: Pick<StepOf<"a day passes">, "drops">) {
      // The last day stays hot.
      passed = Math.min(passed + 1, DAYS - 1);
      await setPolicy();
      if (drops === "by policy") await world.run("SELECT lakets.execute_retention('metrics')");
      if (drops === "without the gate") await world.dropChunks(`${dateOf(passed)} 00:01Z`);
    },

    async prune({ what }: StepOf<"prune">) {
      if (!(await exists(world, SHADOW))) return;
      const isDropped = `EXISTS (
        SELECT FROM lakets._chunk_metadata WHERE status = 'dropped' AND at_ >= range_start AND at_ < range_end)`;
      const isOld = `at_ < '${dateOf(passed)}Z'`;
      const where = { "dropped chunks": isDropped, "by reload": "true", "everything old": isOld }[what];
      await world.lakebase.withConnection(async (connection) => {
        await connection.script(`
          BEGIN;
          CREATE TEMP TABLE gone ON COMMIT DROP AS SELECT * FROM ${SHADOW} LIMIT 0;
          WITH deleted AS (
            DELETE FROM ${SHADOW} WHERE ctid IN (SELECT ctid FROM ${SHADOW} AS t (at_) WHERE ${where}) RETURNING *)
          INSERT INTO gone TABLE deleted;
          INSERT INTO ${SHADOW} SELECT * FROM gone AS t (at_) WHERE ${what === "by reload"} AND NOT ${isDropped}`);
        const gone = await connection.query<Held>(readingsOf("gone"));
        const [{ xid }] = await connection.query<{ xid: string }>("SELECT txid_current()::text AS xid");
        await connection.script("COMMIT");
        if (gone.length > 0) model.prune(xid, gone);
      });
    },

    async mirror({ is }: StepOf<"mirror">) {
      if (await exists(world, SHADOW))
        await world.run(`ALTER TABLE metrics ${is === "enabled" ? "ENABLE" : "DISABLE"} TRIGGER trg_lakets_sync`);
    },

    /** Without a backfill. Done slowly, it takes two such steps. */
    async restartSync(slowly: boolean) {
      const wasOn = await exists(world, SHADOW);
      await world.run("SELECT lakets.disable_sync('metrics')");
      if (!slowly || !wasOn) await world.run("SELECT lakets.enable_sync('metrics')");
    },
  };
}
