// A RollUp that counts each kind of device's readings, in buckets of one day or two, and what its own archive must hold.
import { text } from "../support/time-travel.ts";
import { refreshRollup } from "../support/world.ts";
import { demand } from "./excuses.ts";
import type { Stage } from "./stage.ts";
import { DAYS } from "./story.ts";
import { isGated } from "./tiers.ts";

/** The totals of each bucket, by its first day, as in `a3,b2`. */
type Totals = Map<number, string>;

export function createRollup({ world, model, judge, calendar, setting }: Stage) {
  const width = setting.bucketDays;
  const interval = `${width * calendar.seconds} seconds`;
  const buckets = Array.from({ length: Math.ceil(DAYS / width) }, (_, index) => index * width);
  const dayAt = (epoch: unknown) => (Number(epoch) * 1000 - calendar.momentOf(0)) / 1000 / calendar.seconds;
  const rowsIn = (bucket: number) => model.all().filter(({ day }) => day >= bucket && day < bucket + width);
  /** What the RollUp had for a bucket when that lost a chunk. */
  const cold: Totals = new Map();
  /** Those that lost it without the gate, which alone can tell when that was. */
  const ungated = new Set<number>();

  const totalsOf = (relation: string) =>
    `SELECT extract(epoch FROM bucket) AS epoch, string_agg(device || n, ',' ORDER BY device, n) AS totals
     FROM ${relation} GROUP BY bucket`;
  const byDay = (rows: Record<string, unknown>[]): Totals =>
    new Map(rows.map(({ epoch, totals }) => [dayAt(epoch), String(totals)]));
  const readTable = async () => byDay(await world.query(totalsOf("_rollup_daily")));

  /** What the application had in a bucket. */
  function trueTotals(bucket: number) {
    const count = (kind: string) =>
      rowsIn(bucket).reduce((sum, { device, alive }) => sum + (device[0] === kind ? alive : 0), 0);
    return String(["a", "b"].flatMap((kind) => (count(kind) > 0 ? kind + count(kind) : [])));
  }

  return {
    create: () =>
      world.run(`
        SELECT lakets.create_rollup('daily', $$
          SELECT date_bin('${interval}', time::timestamptz, '2000-01-01') AS bucket, left(device, 1) AS device, count(*) AS n
          FROM metrics GROUP BY 1, 2$$, '${interval}', 'metrics');
        SELECT lakets.enable_rollup_invalidation('daily')`),

    refresh: async () => setting.rollup !== "none" && world.run(refreshRollup("daily")),

    /** Notes the buckets that have lost a chunk, and those that a restore or a backup has made whole. */
    async observe(isRolledBack = false) {
      if (setting.rollup === "none") return;
      const totals = await readTable();
      const isRestoring = model.licence.restores > 0;
      demand(
        [...totals.keys()].every((day) => day % width === 0),
        `ASKEW: buckets begin on the days ${[...totals.keys()]}`,
      );
      const dropped = await world.query(
        "SELECT extract(epoch FROM range_start) AS epoch FROM lakets._chunk_metadata WHERE status = 'dropped'",
      );
      for (const bucket of buckets) {
        const isWhole = dropped.every(({ epoch }) => Math.floor(dayAt(epoch) / width) * width !== bucket);
        // A late partition does not make it whole.
        const isRestored =
          isRestoring && rowsIn(bucket).every(({ place, alive }) => place !== "dropped" || alive === 0);
        if (isWhole && (isRestored || isRolledBack)) cold.delete(bucket);
        if (isWhole || cold.has(bucket)) continue;
        const [found, wanted] = [totals.get(bucket) ?? "", trueTotals(bucket)];
        cold.set(bucket, found);
        const unless = rowsIn(bucket).flatMap(({ may }) => [...may.linger]);
        ungated.delete(bucket);
        if (!(await isGated(world))) ungated.add(bucket);
        else judge.demand(found === wanted, `DIRTY: bucket ${bucket} went cold with ${found} of ${wanted}`, unless);
      }
    },

    /** Once all is delivered and applied, the archive has a whole bucket as the RollUp has it, and a cold one as it had. */
    async checkArchive() {
      const table = await readTable();
      const archive = byDay(await world.lakehouse.query(text(totalsOf("lake.cold.rollup_daily_archive"))));
      for (const bucket of new Set([...buckets, ...archive.keys()])) {
        const [found, now] = [archive.get(bucket) ?? "", table.get(bucket) ?? ""];
        const wanted = cold.get(bucket) ?? now;
        judge.demand(
          found === wanted,
          `ROLLUP: its archive has "${found}" in bucket ${bucket}, and must have "${wanted}"`,
          [ungated.has(bucket) && "drops without the gate"],
        );
      }
    },
  };
}
