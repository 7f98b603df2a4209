import type { World } from "../support/world.ts";
import { createCalendar } from "./calendar.ts";
import { createDemands } from "./demands.ts";
import { demand, type Judge } from "./excuses.ts";
import { createModel } from "./model.ts";
import type { Setting } from "./story.ts";
import { readArchive, readRecorded, readShadow, readTable, readWritable } from "./tiers.ts";

export type Stage = ReturnType<typeof createStage>;

/** What everyone in a story shares: the engines, the model, and the checks of one against the other. */
export function createStage(engines: World, setting: Setting, judge: Judge, log: (line: string) => void) {
  // People and LakeTS' jobs write in the database's own zone. The tiers are read in UTC.
  const world: World = { ...engines, run: (script) => engines.run(`SET TimeZone = '${setting.zone}';${script}`) };
  const calendar = createCalendar(setting);
  const model = createModel(calendar, Boolean(setting.config.key));
  const demands = createDemands(model, judge);

  /** The days whose partition the application can write to. */
  async function writableDays() {
    const days = (await readWritable(world)).map(calendar.positionOf);
    const recorded = (await readRecorded(world)).map(
      (moment) => (moment - calendar.momentOf(0)) / calendar.seconds / 1000,
    );
    demand(
      [...days, ...recorded].every(Number.isInteger),
      `ASKEW: partitions begin on the days ${days}, and LakeTS' records on ${recorded}`,
    );
    return days;
  }

  async function checkPostgres() {
    demands.table(await readTable(world), await writableDays());
    demands.shadow(await readShadow(world));
  }

  const checkArchive = async () => demands.archive(await readArchive(world));

  return { world, setting, calendar, model, judge, demands, log, writableDays, checkPostgres, checkArchive };
}
