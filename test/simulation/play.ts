import { inspect } from "node:util";
import { SLICES } from "../../src/archive/apply.ts";
import { padLog } from "../support/archive.ts";
import { Killed } from "../support/faults.ts";
import { createWorld } from "../support/world.ts";
import { lineOf, lookBack, runWhole } from "./commands.ts";
import { settle } from "./ending.ts";
import { createOperator } from "./operator.ts";
import { type Site, setUp } from "./site.ts";
import type { Step, StepOf, Story } from "./story.ts";
import { checkPostgres, exists, readArchive } from "./tiers.ts";

/** A command and the job are checked as they go. Of the other steps, these can change which rows Postgres has. */
const IN_POSTGRES = ["insert", "correct", "delete", "alter", "truncate", "a day passes"];

/** Plays a story, and returns how it ended: `exact`, or the causes that the tool named. A fault throws. */
export async function play({ setting, steps }: Story): Promise<string> {
  const world = await createWorld({ lake: "embedded" });
  const told: string[] = [];
  const { fewestEvents } = SLICES;
  if (setting.sliced) SLICES.fewestEvents = 3;
  try {
    const site = await setUp(world, setting, (line) => told.push(`    ${line}`));
    told.length = 0;
    for (const step of steps) {
      told.push(inspect(step, { depth: 3, breakLength: Infinity, compact: true }));
      await take(site, step);
      if (IN_POSTGRES.includes(step.kind)) await checkPostgres(world, site.model);
      await site.analyst.query();
    }
    told.push("The operator sees to it that all is well.");
    return await settle(site);
  } catch (error) {
    error.message = [error.message, "", JSON.stringify(setting), ...told].join("\n");
    throw error;
  } finally {
    SLICES.fewestEvents = fewestEvents;
    await world.close();
  }
}

async function take(site: Site, step: Step): Promise<unknown> {
  const { application, others, feed, job } = site;
  switch (step.kind) {
    case "insert":
    case "correct":
    case "delete":
      return application.write(step);
    case "alter":
      return application.alter(step);
    case "truncate":
      return application.truncate(step.day);
    case "a day passes":
      return passDay(site, step);
    case "maintain":
      if (step.delivered) await feed.deliver();
      await site.command("coldtier maintain --target prod");
      // In a workspace, the pass replaces the refresh job's SQL.
      return step.asJob && job.redeploy();
    case "the log grows long":
      return padLog(site.world.lake, 2300);
    case "configure":
      return Object.assign(site.tending, { gate: step.gate, mirror: step.mirror, prune: step.prune });
    case "refresh the RollUp":
      return others.refreshRollup();
    case "prune":
      return others.prune(step);
    case "mirror":
      return others.mirror(step);
    case "restart sync":
      return step.by === "the manual" ? shrink(site) : others.restartSync(step.by === "a stranger, slowly");
    case "deliver":
      return feed.deliver(step.events);
    case "feed":
      return feed.act(step);
    case "job":
      return site.runJob(step.run, step.statements);
    case "kill the job":
      return job.kill(step.run);
    case "deploy the job":
      return job.redeploy();
    case "command":
      return runWhole(site, step);
    case "look back":
      return lookBack(site);
    case "killed":
      return interrupt(site, step, () => Promise.reject(new Killed("Killed.")));
    case "overlapped":
      return overlap(site, step);
    case "operator":
      return createOperator(site)(step.asks);
  }
}

/** Under a gate, LakeTS drops only rows that the archive has. */
async function passDay({ world, model, others }: Site, step: StepOf<"a day passes">) {
  const isGated = (await exists(world, "coldtier.gate")) && (await world.count("coldtier.gate")) > 0;
  const wereHot = model.hot();
  await others.passDay(step);
  await checkPostgres(world, model);
  const dropped = wereHot.filter(({ place, exposed }) => place === "dropped" && !exposed);
  if (isGated) model.checkArchived(dropped, await readArchive(world));
}

/** The manual's way to shrink a shadow. */
async function shrink(site: Site) {
  for (const line of ["sync disable", "sync enable", "deploy-views"]) {
    await site.feed.deliver();
    if ((await site.command(`coldtier ${line} metrics --target prod`)).problems.length > 0) return;
  }
}

/** About how many statements a command sends when it has work to do. */
const LENGTHS = {
  refresh: 30,
  "deploy-views": 70,
  verify: 50,
  sync: 80,
  reheat: 50,
  evict: 20,
  maintain: 300,
  status: 30,
  restore: 130,
  erase: 260,
};

function interrupt(site: Site, step: StepOf<"killed" | "overlapped">, what: (inPostgres: boolean) => Promise<void>) {
  let left = Math.floor((step.at / 100) * LENGTHS[step.line.split(" ")[0]]);
  return site.command(lineOf(site, step), async (inPostgres) => (left-- === 0 ? what(inPostgres) : undefined));
}

/** PGlite has one session, so while the command is in it only the job can act. A server also takes writes. */
async function overlap(site: Site, step: StepOf<"overlapped">) {
  const waiting = [...step.meanwhile];
  const writes = site.world.lakebase.hasSessions
    ? ["insert", ...(/^(restore|erase)/.test(step.line) ? [] : ["correct", "delete"])]
    : [];
  await interrupt(site, step, async (inPostgres) => {
    while (waiting[0] && (!inPostgres || ["job", ...writes].includes(waiting[0].kind))) {
      site.log(`meanwhile: ${JSON.stringify(waiting[0])}`);
      // The application must know what a restore or an erasure has done so far.
      if (/^(restore|erase)/.test(step.line) && !inPostgres) await checkPostgres(site.world, site.model);
      await take(site, waiting.shift() as Step);
    }
  });
  for (const each of waiting) await take(site, each);
}
