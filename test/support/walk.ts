import { readFileSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { parse, stringify } from "yaml";
import { qualified, sql } from "../../src/sql/fragment.ts";
import { commandsIn } from "./advice.ts";
import { blocksOf, createOldMetrics, examplesOf, follow, manual, PAGES, type Run } from "./manual.ts";
import { days, SHADOW, type Tended } from "./tended.ts";

export interface Newcomer {
  world: Tended;
  /** Runs a command line in the folder of `configFile`, which `init` writes. */
  run: Run;
  configFile: string;
  /** From then on the feed delivers, and never at once. */
  startFeed(): void;
}

/** These pages are about coldtier's own development. */
const FOR_DEVELOPERS = ["performance", "simulation", "testing"];

/** Takes a table of four days from no sync through every example of the manual. Only the story itself waits for the feed. */
export async function walkTheManual({ world, run, configFile, startFeed }: Newcomer) {
  const seen = new Set<string>();
  function read(page: string, heading?: string) {
    const part = manual(page, heading);
    for (const example of examplesOf(part)) seen.add(example);
    return part;
  }
  const take = (page: string, heading?: string) => follow(world, run, read(page, heading));
  const enter = (lines: string) => follow(world, run, ["```sh", lines, "```"].join("\n"));
  function configure(settings: object) {
    writeFileSync(configFile, stringify({ ...parse(readFileSync(configFile, "utf8")), ...settings }));
  }
  const settingsIn = (page: string) => parse(blocksOf(manual(page), "yaml")[0].body);
  const all = qualified({ ...world.lake.config.outputSchema, name: "metrics_all" });
  const valuesOf = async (relation: typeof all) =>
    (await world.inLake(sql`SELECT value FROM ${relation} ORDER BY 1`)).map(({ value }) => Number(value));
  const columns = async () =>
    (await world.lakehouse.columns({ ...world.lake.config.outputSchema, name: "metrics_all" })).map(({ name }) => name);

  await take("getting-started", "1. Write the configuration");
  configure({ targets: { prod: { default: true } }, ...settingsIn("unattended") });
  await take("getting-started", "2. Switch sync on");
  startFeed();
  for (const heading of ["4. Deploy the views and the archive", "5. Deploy the jobs", "6. Check"])
    await take("getting-started", heading);
  expect(await world.values()).toEqual(days(0, 4));

  configure(settingsIn("maintaining"));
  await follow(world, run, read("unattended").split("\n## ")[0]);
  await enter("coldtier maintain");
  expect(await world.retain(3)).toBe(2);
  await take("maintaining");
  expect([await valuesOf(all), await world.valuesIn(SHADOW)]).toEqual([days(0, 4), days(2, 4)]);
  for (const page of ["querying", "monitoring", "verifying", "reheat"]) await take(page);
  expect(await world.valuesIn("metrics")).toEqual(days(0, 4));

  await createOldMetrics(world);
  await take("operations", "Importing data from before LakeTS");
  await take("operations", "Changing a column");
  expect(await columns()).toEqual(["time", "device", "value", "site"]);
  await take("mirror", "Changing a table");
  await enter("coldtier deploy-views metrics --wait 10m");
  expect(await columns()).toEqual(["time", "device", "value", "place"]);
  const imported = days(0, 2)
    .map((value) => -value)
    .reverse();
  await world.run(`
    SELECT lakets.disable_sync('metrics'); DELETE FROM metrics WHERE time >= '2024-03-04Z' AND value = 72.1;
    SELECT lakets.enable_sync('metrics')`);
  for (const heading of ["After a restarted sync", "After a stalled feed", "A wrong history"])
    await take("operations", heading);
  const live = days(0, 4).filter((value) => value !== 72.1);
  expect(await valuesOf(all)).toEqual([...imported, ...live]);

  const [now, past] = read("restoring").split("### As it was");
  await follow(world, run, now);
  await world.feed.flush();
  const before = new Date().toISOString();
  await world.run("SELECT pg_sleep(0.01); UPDATE metrics SET value = NULL");
  await follow(world, run, past.replace("2026-03-05T09:00", before));
  expect([await world.valuesIn("metrics"), await world.valuesIn("march")]).toEqual([live, live]);

  await world.run("DROP TABLE march, metrics_before");
  const [look, erase] = examplesOf(read("removing", "Erasing"));
  const [looked, erased] = [await run(look), await run(erase)];
  // The history has the values until the steps that it prints have been taken.
  expect([looked.code, erased.code], erased.output).toEqual([0, 3]);
  await enter(String(commandsIn(erased.output).find((line) => line.includes("resnapshot"))));
  const ofSecondDevice = (value: number) => String(value).endsWith(".2");
  expect(await valuesOf(all)).toEqual([...imported, ...live].filter(ofSecondDevice));

  configure(settingsIn("removing"));
  await take("removing", "Expiry");
  await take("pairing");
  await take("archive", "The refresh log");
  for (const page of ["upgrading", "unattended"]) await take(page);
  const [overRest, asBundle] = blocksOf(read("deploying"), "sh");
  for (const { body } of [asBundle, overRest]) await enter(body.trim());
  await take("operations", "Renaming a ChronoTable");
  expect(await world.valuesIn("readings")).toEqual(live.filter(ofSecondDevice));

  // The first needs a run that removed rows, and has a test of its own. The commands' page has those of each help text.
  read("archive", "Recovering removed rows");
  const pages = PAGES.filter((page) => ![...FOR_DEVELOPERS, "commands"].includes(page));
  expect(pages.flatMap((page) => examplesOf(manual(page))).filter((example) => !seen.has(example))).toEqual([]);
}
