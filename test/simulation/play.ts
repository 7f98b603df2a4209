import { inspect } from "node:util";
import { SLICES } from "../../src/archive/slices.ts";
import { padLog } from "../support/archive.ts";
import { type Database, openCopy } from "../support/database.ts";
import { Killed } from "../support/faults.ts";
import { createWorld } from "../support/world.ts";
import { lineOf, lookBack, runWhole } from "./commands.ts";
import { settle } from "./ending.ts";
import { createJudge, type Excuse } from "./excuses.ts";
import { importRows } from "./importer.ts";
import { createOperator } from "./operator.ts";
import { branch, loseArchive, loseDatabase, rollBackArchive, rollBackDatabase, useSecondArchive } from "./sides.ts";
import { type Site, setUp } from "./site.ts";
import { createStage } from "./stage.ts";
import type { Step, StepOf, Story } from "./story.ts";
import { isInLake } from "./tiers.ts";

export interface Ending {
  /** What coldtier still objects to, when all advice has been taken. */
  causes: string;
  /** The acts without which the story would have failed. */
  excuses: Excuse[];
}

/** Plays a story. A fault throws. */
export async function play({ setting, steps }: Story): Promise<Ending> {
  const world = await createWorld({ lake: "embedded", postgres: "postgres" });
  const judge = createJudge();
  const told: string[] = [];
  const { fewestEvents } = SLICES;
  if (setting.sliced) SLICES.fewestEvents = 3;
  let copy: Database | undefined;
  try {
    const stage = createStage(world, setting, judge, (line) => told.push(`    ${line}`));
    const site = await setUp(stage, async () => {
      if (steps.some(({ kind }) => kind === "lose the database")) copy = await openCopy(world);
      return copy;
    });
    told.length = 0;
    for (const step of steps) {
      told.push(describe(step));
      await takeAndCheck(site, step);
    }
    told.push("The operator sees to it that all is well.");
    return { causes: await settle(site), excuses: judge.needed() };
  } catch (error) {
    error.message = [error.message, "", describe(setting), ...told].join("\n");
    throw error;
  } finally {
    SLICES.fewestEvents = fewestEvents;
    await copy?.close();
    await world.close();
  }
}

/** As it would stand in a fixed story. */
const describe = (part: object) => inspect(part, { depth: 5, breakLength: Infinity, compact: true });

/** A command and the job are checked as they go. Of the other steps, these leave Postgres' rows alone. */
const QUIET = ["deliver", "feed", "job", "kill the job", "deploy the job", "configure", "the log grows long"];

async function takeAndCheck(site: Site, step: Step) {
  await take(site, step);
  if (!QUIET.includes(step.kind)) await site.checkPostgres().then(() => site.rollup.observe());
  await site.analyst.query();
}

async function take(site: Site, step: Step): Promise<unknown> {
  const { application, others, feed, job } = site;
  async function meanwhile() {
    for (const each of (step as { meanwhile: Step[] }).meanwhile) {
      site.log(`meanwhile: ${describe(each)}`);
      await takeAndCheck(site, each);
    }
  }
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
      return others.passDay(step);
    case "maintain":
      if (step.delivered) await feed.deliver();
      await site.command("coldtier maintain --target prod");
      // In a workspace, the pass replaces the refresh job's SQL.
      return step.asJob && job.redeploy();
    case "the log grows long":
      return (await isInLake(site.world, "metrics_refresh_log")) && padLog(site.world.lake, 2300);
    case "configure":
      return Object.assign(site.config, { gate: step.gate, mirror: step.mirror, prune: step.prune });
    case "refresh the RollUp":
      return site.rollup.refresh();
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
    case "import":
      return importRows(site, step);
    case "a second archive":
      return useSecondArchive(site, step);
    case "a branch":
      return branch(site, step);
    case "lose the archive":
      return loseArchive(site, step, meanwhile);
    case "roll back the archive":
      return rollBackArchive(site, meanwhile);
    case "lose the database":
      return loseDatabase(site);
    case "roll back the database":
      return rollBackDatabase(site, meanwhile);
  }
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

/** While a command has a session in Postgres, only the job and the application's writes overtake it: the rest would wait for its locks. */
async function overlap(site: Site, step: StepOf<"overlapped">) {
  const waiting = [...step.meanwhile];
  const movesRows = /^(restore|erase)/.test(step.line);
  const quick = ["job", "insert", ...(movesRows ? [] : ["correct", "delete"])];
  await interrupt(site, step, async (inPostgres) => {
    while (waiting[0] && (!inPostgres || quick.includes(waiting[0].kind))) {
      site.log(`meanwhile: ${describe(waiting[0])}`);
      // The application must know what a restore or an erasure has done so far.
      if (movesRows && !inPostgres) await site.checkPostgres();
      await take(site, waiting.shift() as Step);
    }
  });
  for (const each of waiting) await take(site, each);
}
