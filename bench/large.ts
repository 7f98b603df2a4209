import assert from "node:assert/strict";
import { timeColumnOf } from "../src/archive/definition.ts";
import { lastWholeRun } from "../src/archive/seals.ts";
import { amendState, readState } from "../src/archive/state.ts";
import { subjectOf } from "../src/archive/statements/subject.ts";
import { deployViews } from "../src/migrate/deploy.ts";
import type { Project } from "../src/project.ts";
import { qualified, sql } from "../src/sql/fragment.ts";
import { fullTime } from "../src/time.ts";
import { inRange } from "../src/values/ranges.ts";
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
  const keyed = () => archived(lake, "keyed", days / 10, blocksADay, ["time", "device"]);
  return { lake, blocksADay, small, keyed, big: await archived(lake, "big", days, blocksADay) };
}

async function archived(lake: Lake, table: string, days: number, blocksADay: number, key?: string[]) {
  const project = projectOn(lake, { tables: { [table]: { key } } });
  const readings = await createReadings(lake, table, blocksADay);
  await readings.addDays(days);
  const deploy = async () =>
    assert.equal((await deployViews(project, { tables: [table] })).tables[0].problem, undefined);
  const output = (suffix: string) => ({ ...lake.config.outputSchema, name: `${table}_${suffix}` });
  const firstLoad = { events: readings.events(), seconds: await seconds(deploy) };
  await age(project, table, (share) => new Date(readings.dayOf(Math.ceil(share * days)) * 1000).toISOString());
  await deploy();
  return {
    ...readings,
    project,
    table,
    days,
    firstLoad,
    archive: output("archive"),
    all: qualified(output("all")),
    view: qualified(output("current")),
  };
}

/** As a real table has them: the oldest fifth of the days is sealed, and the hundredth after that is held. */
async function age(project: Project, table: string, timeAt: (share: number) => string) {
  const [from, to, heldTo] = [0, 0.2, 0.21].map((share) => fullTime(timeAt(share)));
  const { definition } = await readState(project, table);
  const { archive } = subjectOf(project.config.lakehouse, definition);
  const isHeld = inRange(timeColumnOf(definition), { from: to, to: heldTo });
  await (await project.lakehouse()).query(sql`UPDATE ${archive} SET _coldtier_held = TRUE WHERE ${isHeld}`);
  await amendState(project, definition, (state) => ({
    ...state,
    sealing: { ranges: [{ from, to, run: lastWholeRun(state) }] },
  }));
}
