import { expect } from "vitest";
import type { TableSettings } from "../../src/config/config.ts";
import { type MaintainOptions, maintain } from "../../src/maintain/maintain.ts";
import { qualified, sql } from "../../src/sql/fragment.ts";
import { commandsIn, paste } from "./advice.ts";
import { jobOf } from "./job.ts";
import { openFilled, type SyncedOptions } from "./synced.ts";
import { text } from "./time-travel.ts";
import { withLiveFeed } from "./world.ts";

export const SHADOW = "lakets_cdf._shadow_metrics";

/** The values that READINGS gives the days `from` up to `to`, counted from 0. */
export const days = (from: number, to: number) =>
  Array.from({ length: 24 * (to - from) }, (_, hour) =>
    [1, 2].map((device) => Number(`${24 * from + hour}.${device}`)),
  ).flat();

/** The `expire_after` under which the chunks are due that end by this day of March. */
export const until = (day: number) => `${Math.floor((Date.now() - Date.parse(`2024-03-0${day}Z`)) / 86_400_000)}d`;

/** LakeTS also makes chunks around now. Those that have ended, or soon will, would make the counts depend on the hour. */
const ONLY_FUTURE = `
  DO $$ DECLARE name text; BEGIN
    FOR name IN DELETE FROM lakets._chunk_metadata
      WHERE range_start > '2025-01-01' AND range_end < now() + interval '1 hour' RETURNING chunk_name
    LOOP EXECUTE 'DROP TABLE ' || name; END LOOP;
  END $$;
  SELECT lakets.add_tiered_retention_policy('metrics', '1 day', '36500 days')`;

/** Four days of readings under a target and a retention policy, delivered, with a gate and pruning unless `settings` differ. */
export async function openTended({ settings, ...options }: SyncedOptions & { settings?: TableSettings } = {}) {
  const world = await openFilled({ ...options, tables: { metrics: { prune: true, ...settings } } });
  const { project, feed, lakehouse } = world;
  Object.assign(project.config, { target: "prod", defaults: undefined });
  await world.run(ONLY_FUTURE);
  await feed.flush();
  const log = qualified({ ...world.lake.config.outputSchema, name: "metrics_refresh_log" });
  const ledger = qualified({ ...world.lake.config.outputSchema, name: "metrics_ledger" });

  /** One pass, which may end in any way. */
  const tryPass = async (asked: MaintainOptions = {}) =>
    (await maintain(project, { tables: ["metrics"], ...asked })).tables[0];

  /** The feed delivers, and a pass needs nobody. */
  async function pass(asked: MaintainOptions = {}) {
    await feed.flush();
    const result = await tryPass(asked);
    expect(result.problems).toEqual([]);
    return result;
  }

  /** Makes the chunks due that end by this day of March. */
  const makeDue = (day: number) =>
    world.run(`
      UPDATE lakets._policy_registry SET config = config || jsonb_build_object(
        'drop_after', floor(extract(epoch FROM now() - timestamptz '2024-03-${day}Z') - 1) || ' seconds')`);

  /** Runs retention on those, and returns how many it dropped. */
  async function retain(day: number, force = false) {
    await makeDue(day);
    return Number((await world.query("SELECT lakets.execute_retention('metrics', 'public', $1) AS n", [force]))[0].n);
  }

  return {
    ...world,
    log,
    ledger,
    tryPass,
    pass,
    makeDue,
    retain,
    /** The codes of what a pass objects to, once the feed has delivered. */
    async objections(asked: MaintainOptions = {}) {
      await feed.flush();
      return (await tryPass(asked)).problems.map(({ code }) => code);
    },
    coldtier: (line: string) => paste(withLiveFeed(project, feed), `coldtier ${line}`),
    configure(changes: TableSettings) {
      project.config.tables = new Map([["metrics", { ...project.config.tables.get("metrics"), ...changes }]]);
    },

    /** The first two days are dropped and sealed, and with `prune` gone from the shadow. The feed has yet to deliver that. */
    async seal() {
      await pass();
      expect(await retain(3)).toBe(2);
      expect((await pass()).sealed).toBe(2);
      project.notices.length = 0;
    },

    /** Creates the first day's partition again, and inserts these rows. */
    late: (rows: string) =>
      world
        .run("SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-01', '2024-03-01')")
        .then(() => world.run(`INSERT INTO metrics VALUES ${rows}`)),

    alter: (change: string) => world.run(`ALTER TABLE metrics ${change}; ALTER TABLE ${SHADOW} ${change}`),

    async values(column = sql`value`) {
      const rows = await world.inLake(sql`SELECT ${column} AS found FROM ${world.archive} ORDER BY 1`);
      return rows.map(({ found }) => Number(found));
    },

    /** The values that a relation in Postgres has. */
    async valuesIn(relation: string) {
      const rows = await world.query(`SELECT value FROM ${relation} ORDER BY 1`);
      return rows.map(({ value }) => Number(value));
    },

    /** The values of one of the views, once the feed has delivered. */
    async viewed(view = "all") {
      await feed.flush();
      const name = qualified({ ...world.lake.config.outputSchema, name: `metrics_${view}` });
      return (await world.inLake(sql`SELECT value FROM ${name} ORDER BY 1`)).map(({ value }) => Number(value));
    },

    /** The SQL job as it would be deployed now. Calling the result runs it, once the feed has delivered. */
    async job() {
      const run = await jobOf({ project }, project.config.tables.get("metrics"));
      return () => feed.flush().then(() => run());
    },

    /** Takes what stands on its own lines in a hint, in order. Each step must succeed. */
    async take(hint = "") {
      const steps = hint.match(/^(coldtier|MERGE) .*/gm) ?? [];
      expect(steps, hint).not.toEqual([]);
      for (const step of steps) {
        if (step.startsWith("MERGE")) await lakehouse.query(text(step.replace(/;$/, "")));
        else await this.paste(step);
      }
    },

    /** Runs one suggested command, or the one in the text that contains `pick`. */
    async paste(advice = "", pick = "") {
      const line = String(commandsIn(advice).find((each) => each.includes(pick)));
      expect(line).toMatch(/ metrics .*--target prod$/);
      await feed.flush();
      const { code, output } = await paste(withLiveFeed(project, feed), line);
      expect(code, `${line}\n${output}`).toBe(0);
    },
  };
}

export type Tended = Awaited<ReturnType<typeof openTended>>;
