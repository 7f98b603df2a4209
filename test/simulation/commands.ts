// What a command that runs undisturbed must have done, beyond what holds at every moment.

import { setTimeout } from "node:timers/promises";
import type { EraseResult, ReheatIntoResult } from "../../src/index.ts";
import { demand } from "./excuses.ts";
import { copiesIn, type Held, nameOf } from "./model.ts";
import type { Site } from "./site.ts";
import type { StepOf } from "./story.ts";
import { readArchive, readTable } from "./tiers.ts";

let tablesMade = 0;

export function lineOf({ model, application, calendar }: Site, { line, day }: { line: string; day: number }) {
  const { time = calendar.start(day) } = model.all().findLast((row) => row.day === day && !row.gone) ?? {};
  const [from, to] = [day, day + 1].map((each) => calendar.typed(calendar.start(each)));
  const filled = line
    .replace("DAY", `--from ${from} --to ${to}`)
    .replace("ROW", `--match ${application.time()}=${calendar.typed(time)}`)
    .replace("COPY", `copy_${++tablesMade}`);
  return `coldtier ${filled} --target prod`;
}

export async function runWhole(site: Site, step: StepOf<"command">) {
  const [verb] = step.line.split(" ");
  if (verb === "erase" || verb === "restore") await site.feed.deliver();
  const line = lineOf(site, step);
  const { result, problems } = await site.command(line);
  if (verb === "erase" && (result as EraseResult)?.applied && problems.every(({ code }) => code === "COPIES_REMAIN"))
    await checkErased(site, line);
  if ((verb === "reheat" || verb === "restore") && problems.length === 0)
    await checkLoaded(site, step.day, verb, (result as Partial<ReheatIntoResult>).into);
}

/** With nothing on its way, the rows are gone at once and for good. */
async function checkErased(site: Site, line: string) {
  if (site.feed.isStalled()) return;
  const erased = site.model.all().filter(({ time }) => line.includes(`=${site.calendar.typed(time)} `));
  for (const account of erased) account.gone = "erased";
  await site.check();
}

/** A day has in Postgres what it has in the archive. A re-heat leaves a day alone that is live. */
async function checkLoaded({ world, model, demands }: Site, day: number, verb: string, into?: string) {
  const ofDay = (rows: Held[]) => String(rows.flatMap((row) => (model.dayOf(row) === day ? nameOf(row) : [])).sort());
  const [archive, table] = [await readArchive(world), await readTable(world, into)];
  const isLive = model.all().some((row) => row.day === day && row.place !== "dropped");
  if (!into && (verb === "reheat" ? isLive : ofDay(archive) === "")) return;
  demand(ofDay(table) === ofDay(archive), `LOADED: it gave ${ofDay(table)}, and the archive has ${ofDay(archive)}`);
  if (into) demands.checkValues("copy", table, { mayBeOlder: true });
}

/** Asks for the rows as of the last look, and notes how they are now for the next. */
export async function lookBack(site: Site) {
  const { world, model, judge, feed, looks } = site;
  await feed.deliver();
  const then = looks.at(-1);
  const { result } = then
    ? await site.command(`coldtier reheat metrics --into copy_${++tablesMade} --as-of ${then.time} --target prod`)
    : {};
  const { into } = (result ?? {}) as Partial<ReheatIntoResult>;
  if (then && into) {
    const shown = await readTable(world, into);
    for (const account of model.all()) {
      const [found, had] = [shown, then.rows].map((rows) => copiesIn(rows, account).length);
      const wanted = account.gone === "erased" || account.gone === "expired" ? 0 : had;
      judge.demand(
        found === wanted,
        `PAST: as of ${then.time} there are ${found} of ${nameOf(account)}, and the archive had ${wanted}`,
        found < wanted ? [...account.may.leave].filter((act) => /erases|expiry/.test(act)) : [],
      );
    }
  }
  if (feed.isStalled() || (await site.command("coldtier refresh metrics --target prod")).problems.length > 0) return;
  await setTimeout(2);
  looks.push({ time: new Date().toISOString(), rows: await readArchive(world) });
  await setTimeout(2);
}
