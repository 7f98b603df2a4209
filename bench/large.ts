import assert from "node:assert/strict";
import { deployViews } from "../src/migrate/deploy.ts";
import { qualified } from "../src/sql/fragment.ts";
import { type Lake, openLake, projectOn } from "../test/support/lake.ts";
import { isTiny, type Scale, seconds } from "./harness.ts";
import { BLOCKS_A_DAY, createReadings } from "./readings.ts";

export type Archived = Awaited<ReturnType<typeof archived>>;

let made: ReturnType<typeof make> | undefined;

/** A history of 500 days and one of 50, both archived. They take minutes to make, so the groups share them. */
export function largeTables(scale: Scale) {
  made ??= make(scale);
  return made;
}

export const closeLargeTables = async () => (await made)?.lake.close();

async function make(scale: Scale) {
  const lake = await openLake("real");
  const days = isTiny(scale) ? 50 : 500;
  const blocksADay = Math.max(10, (BLOCKS_A_DAY * scale.factor * 500) / days);
  const small = await archived(lake, "small", days / 10, blocksADay);
  return { lake, blocksADay, small, big: await archived(lake, "big", days, blocksADay) };
}

async function archived(lake: Lake, table: string, days: number, blocksADay: number) {
  const project = projectOn(lake);
  const readings = await createReadings(lake, table, blocksADay);
  await readings.addDays(days);
  const deploy = async () =>
    assert.equal((await deployViews(project, { tables: [table] })).tables[0].problem, undefined);
  const output = (suffix: string) => ({ ...lake.config.outputSchema, name: `${table}_${suffix}` });
  return {
    ...readings,
    project,
    table,
    days,
    firstLoad: { events: readings.events(), seconds: await seconds(deploy) },
    archive: output("archive"),
    all: qualified(output("all")),
    view: qualified(output("current")),
  };
}
