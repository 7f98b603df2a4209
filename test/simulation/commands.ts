// What a command that runs undisturbed must have done, beyond what holds at every moment.

import { setTimeout } from "node:timers/promises";
import type { EraseResult, ReheatIntoResult } from "../../src/index.ts";
import { dateOf } from "./application.ts";
import { dayOf, demand, type Held, nameOf } from "./model.ts";
import type { Site } from "./site.ts";
import type { StepOf } from "./story.ts";
import { readArchive, readingsOf } from "./tiers.ts";

let tablesMade = 0;

export function lineOf({ model, application }: Site, { line, day }: { line: string; day: number }) {
  const rows = model.all().filter((row) => dayOf(row) === day);
  const { time = `${dateOf(day)} 00:00` } = rows.findLast(({ removed }) => removed !== "has") ?? {};
  const filled = line
    .replace("DAY", `--from ${dateOf(day)} --to ${dateOf(day + 1)}`)
    .replace("ROW", `--match ${application.time()}=${time.replace(" ", "T")}`)
    .replace("COPY", `copy_${++tablesMade}`);
  return `coldtier ${filled} --target prod`;
}

export async function runWhole(site: Site, step: StepOf<"command">) {
  const { world, model, feed } = site;
  const isErasure = step.line.startsWith("erase");
  if (isErasure || step.line.startsWith("restore")) await feed.deliver();
  const line = lineOf(site, step);
  const { result, problems } = await site.command(line);

  // With nothing on its way, the rows are gone at once and for good.
  if (
    isErasure &&
    !feed.isStalled() &&
    (result as EraseResult)?.applied &&
    problems.every(({ code }) => code === "COPIES_REMAIN")
  ) {
    for (const account of model.all()) if (line.includes(account.time.replace(" ", "T"))) account.removed = "has";
    return site.check();
  }

  const wasCold = model.all().every((row) => dayOf(row) !== step.day || row.place === "dropped");
  const { into } = (result ?? {}) as Partial<ReheatIntoResult>;
  const loads =
    into || (step.line.startsWith("reheat") && wasCold) || (step.line.startsWith("restore") && !site.setting.key);
  const archive = (await readArchive(world)).filter((row) => dayOf(row) === step.day);
  if (!loads || problems.length > 0 || (archive.length === 0 && step.line.startsWith("restore"))) return;
  const ofDay = (rows: Held[]) => String(rows.flatMap((row) => (dayOf(row) === step.day ? nameOf(row) : [])).sort());
  const table = await world.query<Held>(readingsOf(into ?? "metrics"));
  demand(ofDay(table) === ofDay(archive), `LOADED: it gave ${ofDay(table)}, and the archive has ${ofDay(archive)}`);
}

const copiesIn = (rows: readonly Held[], name: string) => rows.filter((row) => nameOf(row) === name).length;

/** Asks for the rows as of the last look, and notes how they are now for the next. */
export async function lookBack(site: Site) {
  const { world, model, feed, looks } = site;
  await feed.deliver();
  const then = looks.at(-1);
  const { result } = then
    ? await site.command(`coldtier reheat metrics --into copy_${++tablesMade} --as-of ${then.time} --target prod`)
    : {};
  const { into } = (result ?? {}) as Partial<ReheatIntoResult>;
  if (then && into) {
    const [shown, now] = [await world.query<Held>(readingsOf(into)), await readArchive(world)];
    for (const account of model.all()) {
      const [name, inHistory] = [nameOf(account), then.inHistory.get(nameOf(account)) ?? 0];
      const [found, had] = [copiesIn(shown, name), account.removed === "has" ? 0 : copiesIn(then.rows, name)];
      // What only the archive had then is known from the archive alone, and a keep counts at all times.
      const isUnknown =
        (inHistory < had && copiesIn(now, name) < had) || (account.excused && account.removed !== "has");
      demand(
        found === had || isUnknown,
        `PAST: as of ${then.time} there are ${found} of ${name}, and the archive had ${had}`,
      );
    }
  }
  if (feed.isStalled() || (await site.command("coldtier refresh metrics --target prod")).problems.length > 0) return;
  await setTimeout(2);
  const inHistory = new Map(model.all().map((account) => [nameOf(account), account.inHistory]));
  looks.push({ time: new Date().toISOString(), rows: await readArchive(world), inHistory });
  await setTimeout(2);
}
