// Someone who inserts rows into the archive, as the manual says to for data from before LakeTS.
import { text } from "../support/time-travel.ts";
import { float } from "./application.ts";
import type { Reading } from "./model.ts";
import type { Site } from "./site.ts";
import type { StepOf } from "./story.ts";
import { isInLake } from "./tiers.ts";

/** Names the columns that the archive has at present. */
async function insertIntoArchive({ world, application }: Site, readings: Reading[]) {
  const columns = await world.lakehouse.columns({ ...world.lake.config.outputSchema, name: "metrics_archive" });
  const has = (name: string) => columns.some((column) => column.name === name);
  const others = Object.entries({ ...application.others, tags: '{"n": 1}' }).filter(
    ([name, value]) => has(name) && value,
  );
  const names = [has("at") ? '"at"' : "time", "device", has("reading") ? "reading" : "value"];
  const tuples = readings.map(
    ({ time, device, value }) => `('${time}:00', '${device}', ${float(value)}, ${others.map(([, it]) => `'${it}'`)})`,
  );
  const target = `lake.cold.metrics_archive (${[...names, ...others.map(([name]) => name)]})`;
  await world.lakehouse.query(text(`INSERT INTO ${target} VALUES ${tuples}`));
  return Object.keys(application.others).filter((name) => !has(name));
}

export async function importRows(site: Site, { what, day }: StepOf<"import">) {
  const { application, model } = site;
  if (!(await isInLake(site.world))) return;
  // After a retype the rows would have to be in the unit and spelling that the archive has just now.
  if (["retype", "rescale", "respell"].some((change) => application.made.has(change as never))) return;

  if (what === "an earlier day") {
    // A range is loaded once, since rows that join a sealed chunk break its seal.
    const readings = application.newReadings(Math.min(0, ...model.all().map((each) => each.day)) - 1, 2);
    const lacked = await insertIntoArchive(site, readings);
    for (const reading of readings) {
      const account = model.insert(reading, 1, application.others);
      Object.assign(account, { place: "dropped", floor: 1, owed: 1 });
      for (const name of lacked) account.older[name] = null;
    }
    return site.checkArchive();
  }

  // The import overlaps with a live chunk: the application has each row once, and the import once or three times.
  const copies = what === "live rows, three times" && !model.hasKey ? 3 : 1;
  // A day that is past the retention may be sealed.
  if (day < site.others.daysPassed()) return;
  const accounts = await application.insert(day, application.newReadings(day, 1));
  if (accounts.length === 0) return;
  const lacked = await insertIntoArchive(site, Array(copies).fill(accounts).flat());
  for (const account of accounts) {
    Object.assign(account, { written: copies, imported: copies - 1, isUnmatched: true });
    for (const name of lacked) account.older[name] = null;
  }
  return site.checkArchive();
}
