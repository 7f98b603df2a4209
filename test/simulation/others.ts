// LakeTS' retention, and the people who do things to a shadow.
import type { Held } from "./model.ts";
import type { Stage } from "./stage.ts";
import { DAYS, type StepOf } from "./story.ts";
import { exists, isGated, readArchive, readingsOf, SHADOW } from "./tiers.ts";

const NO_CHUNKS = `
  DO $$ DECLARE name text; BEGIN
    FOR name IN DELETE FROM lakets._chunk_metadata RETURNING chunk_name LOOP EXECUTE 'DROP TABLE ' || name; END LOOP;
  END $$`;

const POLICIES = {
  tiered: "SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '36500 days')",
  plain: "SELECT lakets.add_retention_policy('metrics', '36500 days'), lakets.add_tiering_policy('metrics', '1 day')",
};

export function createOthers({ world, model, demands, calendar, setting, checkPostgres }: Stage) {
  /** Days pass by shortening the retention, so that the dates of a story are the same whenever it is played. */
  let passed = 0;
  const retentionSeconds = () => Math.floor((Date.now() - calendar.momentOf(passed)) / 1000) - 60;

  /** What a database has besides its rows. A copy lacks the first, and is behind on the second. */
  async function setUpDatabase() {
    await world.run(`ALTER DATABASE ${new URL(String(world.url)).pathname.slice(1)} SET TimeZone = '${setting.zone}'`);
    // Only a new session has the new default.
    await world.lakebase.close();
    await setClock();
  }

  const setClock = () =>
    world.run(`
      UPDATE lakets._policy_registry SET config = config || '{"drop_after": "${retentionSeconds()} seconds"}'
      WHERE config ? 'drop_after'`);

  /** Returns whether there was a gate, and the hot rows whose chunks `work` has dropped. */
  async function noteDrops(work: () => Promise<void>) {
    const [hadGate, wereHot] = [await isGated(world), model.hot()];
    const wereLive = model.all().filter(({ place }) => place !== "dropped");
    await work();
    await checkPostgres();
    const dropped = wereLive.filter(({ place }) => place === "dropped");
    for (const { may } of hadGate ? [] : dropped) may.linger.add("drops without the gate");
    return [hadGate, dropped.filter((account) => wereHot.includes(account))] as const;
  }

  return {
    noteDrops,
    retentionSeconds,
    setUpDatabase,
    daysPassed: () => passed,

    /** A chunk for each day and no others, and a policy. */
    async install() {
      const range = `'${calendar.moment(0)}', '${calendar.moment(DAYS - 1)}'`;
      await world.run(`${NO_CHUNKS}; SELECT lakets._ensure_partitions(1, 0, 0, ${range}); ${POLICIES[setting.policy]}`);
      await setUpDatabase();
    },

    async passDay({ drops }: Pick<StepOf<"a day passes">, "drops">) {
      // The last day stays hot.
      passed = Math.min(passed + 1, DAYS - 1);
      await setClock();
      const [hadGate, dropped] = await noteDrops(async () => {
        if (drops === "by policy") await world.run("SELECT lakets.execute_retention('metrics')");
        if (drops === "by drop_chunks")
          await world.dropChunks(new Date(calendar.momentOf(passed) + 60_000).toISOString());
      });
      if (hadGate) demands.dropped(dropped, await readArchive(world));
    },

    async prune({ what }: StepOf<"prune">) {
      if (!(await exists(world, SHADOW))) return;
      const isDropped = `EXISTS (
        SELECT FROM lakets._chunk_metadata WHERE status = 'dropped' AND at_ >= range_start AND at_ < range_end)`;
      const isOld = `at_ < '${calendar.start(passed)}Z'`;
      const where = { "dropped chunks": isDropped, "by reload": "true", "everything old": isOld }[what];
      await world.lakebase.withConnection(async (connection) => {
        await connection.script(`
          BEGIN;
          SET LOCAL TimeZone = '${setting.zone}';
          CREATE TEMP TABLE gone ON COMMIT DROP AS SELECT * FROM ${SHADOW} LIMIT 0;
          WITH deleted AS (
            DELETE FROM ${SHADOW} WHERE ctid IN (SELECT ctid FROM ${SHADOW} AS t (at_) WHERE ${where}) RETURNING *)
          INSERT INTO gone TABLE deleted;
          INSERT INTO ${SHADOW} SELECT * FROM gone AS t (at_) WHERE ${what === "by reload"} AND NOT ${isDropped};
          SET LOCAL TimeZone = 'UTC'`);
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
