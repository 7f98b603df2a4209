import type { MaintainResult } from "../../src/index.ts";
import type { Project } from "../../src/project.ts";
import type { Database } from "../support/database.ts";
import { withTimeTravel } from "../support/time-travel.ts";
import { createAnalyst } from "./analyst.ts";
import { columnsWith, createApplication } from "./application.ts";
import { type Before, runCommand } from "./cli.ts";
import { demand } from "./excuses.ts";
import { openFeed } from "./feed.ts";
import { deployJob } from "./job.ts";
import type { Held } from "./model.ts";
import { createOthers } from "./others.ts";
import { createRollup } from "./rollup.ts";
import type { Stage } from "./stage.ts";
import { DAYS } from "./story.ts";
import { isGated, readArchive, readMirrored } from "./tiers.ts";

/** Failures that name no cause. */
const UNNAMED = ["UNEXPECTED", "LAKEHOUSE_FAILED", "LAKEBASE_FAILED", "LAKEHOUSE_NOT_FOUND", "USAGE"];

export type Site = Awaited<ReturnType<typeof setUp>>;

/** A table with rows on every day, synced and archived, and everyone who acts on it. `copy` is given it while it is empty. */
export async function setUp(stage: Stage, copy: () => Promise<Database | undefined>) {
  const { world, setting, calendar, model, judge, demands, log } = stage;
  const delta = await withTimeTravel(world.lakehouse);
  const feed = await openFeed(world, delta, model);
  const [application, others, rollup] = [createApplication(stage), createOthers(stage), createRollup(stage)];
  const analyst = createAnalyst(stage, others, feed.isMarked);
  const project: Project = { ...world.project, lakehouse: async () => delta.lakehouse };
  Object.assign(project.config, { target: "prod", defaults: undefined });

  const config = { ...setting.config, keyTime: "time" };
  const expireAfter = `${Math.floor((Date.now() - calendar.momentOf(1)) / 1000) - 60}s`;
  const isExpiring = () => Boolean(config.expires) && others.daysPassed() > 1;
  /** What the operator has written under `converted`. */
  const converted: Record<string, string> = {};
  /** The times that people have set out to erase, whether they have been told to do so again, and the sides that they have put back. */
  const erasures = { times: new Set<string>(), areOwed: false, setBack: new Set<string>() };

  async function configure() {
    const { key, maxRemoved, gate, mirror, prune, statesRetention } = config;
    const settings = {
      ...{ maxRemoved, gate, mirror, prune, converted },
      key: key ? [config.keyTime, "device"] : undefined,
      retentionSeconds: statesRetention ? others.retentionSeconds() : undefined,
      expireAfter: isExpiring() ? expireAfter : undefined,
    };
    project.config.tables = new Map([["metrics", settings]]);
  }

  async function check() {
    await stage.checkPostgres();
    await stage.checkArchive();
    await rollup.observe();
    if (!(await isGated(world))) model.ungate();
  }

  /** As many days have left the archive as a pass says. Their rows never come back. */
  async function noteExpiry(before: readonly Held[], days: number) {
    const daysIn = (rows: readonly Held[]) =>
      rows.flatMap((row) => (model.accountOf("archive", row).place === "dropped" ? model.dayOf(row) : []));
    const left = daysIn(await readArchive(world));
    const emptied = new Set(daysIn(before).filter((day) => !left.includes(day)));
    demand(
      emptied.size > 0 || left.every((day) => day > 0),
      `UNEXPIRED: ${days} expired, and the archive has them all`,
    );
    for (const account of model.all())
      if (emptied.has(account.day) && account.place === "dropped") account.gone ??= "expired";
  }

  async function command(line: string, before?: Before) {
    log(`$ ${line}`);
    await configure();
    if (line.includes("--keep-removed")) model.keepRemovals();
    // `--adopt` vouches for the newest history, so whoever knows of a branch's removes that first.
    if (line.includes("--adopt")) await feed.dropBranches();
    if (line.includes("--recover")) model.recover();
    const isPass = line.startsWith("coldtier maintain");
    const [shadow, archive] = isPass && !before ? [await readMirrored(world), await readArchive(world)] : [];
    const hasty = line
      .replace(/^coldtier (doctor|sync disable|sync resnapshot)/, "$& --wait 0s")
      .replace(/--wait \w+/g, "--wait 0s");
    const { licence } = model;
    const restores = Number(line.startsWith("coldtier restore"));
    licence.expires ||= isExpiring() && isPass && line.includes("--allow-removals");
    licence.restores += restores;
    const [, erased = ""] = /^coldtier erase .*=(\S+)/.exec(line) ?? [];
    licence.erases.push(erased);
    const notices = world.project.notices.length;
    const outcome = await analyst.watch(line, Boolean(before), () => runCommand(project, hasty, before));
    if (erased) erasures.times.add(erased);
    erasures.areOwed ||= JSON.stringify(world.project.notices.slice(notices)).includes("run it again too");
    for (const { code, message } of outcome.problems) {
      log(`  ${code}: ${message}`);
      demand(code !== "SEAL_BROKEN", `BROKEN: nobody has edited the archive. ${message}`);
      judge.demand(!UNNAMED.includes(code), `UNNAMED: ${line} failed without naming a cause: ${message}`, [
        outcome.wasKilled && "kills",
      ]);
    }
    if (shadow) demands.pruned(shadow, await readMirrored(world));
    await check();
    licence.restores -= restores;
    licence.erases.pop();
    const expired = (outcome.result as Partial<MaintainResult>)?.tables?.find(({ expired }) => expired > 0)?.expired;
    if (archive && expired) await noteExpiry(archive, expired);
    if (!before && /^coldtier refresh (metrics )?--target/.test(line) && outcome.problems.length === 0)
      model.refreshed();
    return outcome;
  }

  const first = calendar.moment(0);
  await world.createTable({
    columns: columnsWith(setting.time),
    interval: `${calendar.seconds}s`,
    from: first,
    to: first,
  });
  await others.install();
  if (setting.rollup !== "none") await rollup.create();
  await configure();
  if (setting.rollup === "synced") await world.run("SELECT lakets.enable_sync('daily')");
  await feed.deliver();
  const emptyDatabase = await copy();
  for (let day = 0; day < DAYS; day++)
    await application.write({ kind: "insert", day, readings: 2, twins: day % 2 === 0 });
  // A RollUp's first refresh leaves its buckets marked as dirty.
  for (const _ of [1, 2]) await rollup.refresh();
  await feed.deliver();
  demand((await command("coldtier deploy-views")).problems.length === 0, "The first deployment failed.");
  demand((await isGated(world)) === (config.gate !== false), "The first deployment has not followed `gate`.");
  if (setting.maintained) await command("coldtier maintain").then(rollup.refresh);
  for (let day = 0; day < setting.age; day++) await others.passDay({ drops: "by policy" });
  await check();
  if (setting.maintained && setting.age > 0) await command("coldtier maintain");

  const job = await deployJob(stage, project);
  async function runJob(run: string, statements: number) {
    await configure();
    return job.advance(run, statements);
  }
  const looks: { time: string; rows: Held[] }[] = [];
  const actors = { analyst, feed, application, others, rollup, job };
  return { ...stage, ...actors, project, config, converted, erasures, looks, emptyDatabase, check, command, runJob };
}
