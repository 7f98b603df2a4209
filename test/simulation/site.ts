import type { MaintainResult } from "../../src/index.ts";
import type { Project } from "../../src/project.ts";
import { until } from "../support/tended.ts";
import { withTimeTravel } from "../support/time-travel.ts";
import type { World } from "../support/world.ts";
import { createAnalyst } from "./analyst.ts";
import { COLUMNS, createApplication, dateOf } from "./application.ts";
import { type Before, runCommand } from "./cli.ts";
import { openFeed } from "./feed.ts";
import { deployJob } from "./job.ts";
import { createModel, dayOf, demand, type Held } from "./model.ts";
import { createOthers } from "./others.ts";
import { DAYS, type Setting } from "./story.ts";
import { checkPostgres, readArchive, readMirrored, SHADOW } from "./tiers.ts";

/** Failures that name no cause. */
const UNNAMED = ["UNEXPECTED", "LAKEHOUSE_FAILED", "LAKEBASE_FAILED", "LAKEHOUSE_NOT_FOUND", "USAGE"];

export type Site = Awaited<ReturnType<typeof setUp>>;

/** A table with rows on every day, synced and archived, and everyone who acts on it. */
export async function setUp(world: World, setting: Setting, log: (line: string) => void) {
  const model = createModel(setting.key);
  const delta = await withTimeTravel(world.lakehouse);
  const feed = await openFeed(world, delta, model);
  const application = createApplication(world, model, setting);
  const others = createOthers(world, model, setting);
  const project: Project = { ...world.project, lakehouse: async () => delta.lakehouse };
  Object.assign(project.config, { target: "prod", defaults: undefined });

  const shadowNow = async () => (await world.query(`SELECT to_regclass('${SHADOW}')::oid AS oid`))[0].oid;
  let firstShadow: unknown;
  let renamed = {};
  /** The manual asks for a rename to be declared once the shadow that knew of it is gone. */
  async function declareRenames() {
    if ((await shadowNow()) !== firstShadow) renamed = application.renamed();
  }
  const tending = { gate: setting.gate, mirror: setting.mirror, prune: setting.prune };
  const expireAfter = () => (setting.expires && others.daysPassed() > 1 ? until(2) : "never");
  function configure() {
    const { key, maxRemoved } = setting;
    const retentionSeconds = setting.statesRetention ? others.retentionSeconds() : undefined;
    const settings = { maxRemoved, retentionSeconds, renamed, expireAfter: expireAfter(), ...tending };
    project.config.tables = new Map([["metrics", { ...settings, ...(key && { key: ["time", "device"] }) }]]);
  }

  const analyst = createAnalyst(world, model, others);
  const checkArchive = async () => model.checkArchive(await readArchive(world));
  async function check() {
    await checkPostgres(world, model);
    await checkArchive();
  }

  async function command(line: string, before?: Before) {
    log(`$ ${line}`);
    await declareRenames();
    configure();
    if (line.includes("--keep-removed")) model.keepRemovals();
    if (line.includes("--recover")) model.recover();
    const shadow = line.startsWith("coldtier maintain") && !before ? await readMirrored(world) : undefined;
    const hasty = line
      .replace(/^coldtier (doctor|sync disable|sync resnapshot)/, "$& --wait 0s")
      .replace(/--wait \w+/g, "--wait 0s");
    const { licence } = model;
    const [restores, [, erases] = []] = [
      Number(line.startsWith("coldtier restore")),
      /^coldtier erase .*=(\S+)/.exec(line) ?? undefined,
    ];
    licence.expires ||= expireAfter() !== "never" && /^coldtier maintain .*--allow-removals/.test(line);
    licence.restores += restores;
    licence.erases.push(erases?.replace("T", " ") ?? "");
    const outcome = await analyst.watch(line, Boolean(before), () => runCommand(project, hasty, before));
    for (const { code, message } of outcome.problems) {
      log(`  ${code}: ${message}`);
      demand(code !== "SEAL_BROKEN", `BROKEN: nobody has edited the archive. ${message}`);
      demand(before || !UNNAMED.includes(code), `${line} failed without naming a cause: ${message}`);
    }
    if (shadow) model.checkPruned(shadow, await readMirrored(world));
    await check();
    licence.restores -= restores;
    licence.erases.pop();
    const hasExpired = (outcome.result as Partial<MaintainResult>)?.tables?.some(({ expired }) => expired > 0);
    for (const account of hasExpired ? model.all() : []) if (dayOf(account) === 0) account.removed = "has";
    if (!before && /^coldtier refresh (metrics )?--target/.test(line) && outcome.problems.length === 0)
      model.refreshed();
    return outcome;
  }

  await world.createTable({ columns: COLUMNS, to: dateOf(DAYS - 1) });
  firstShadow = await shadowNow();
  await others.install();
  for (let day = 0; day < DAYS; day++)
    await application.write({ kind: "insert", day, readings: 2, twins: day % 2 === 0 });
  configure();
  if (setting.rollup !== "none") await others.createRollup();
  if (setting.rollup === "synced") await runCommand(project, "coldtier sync enable rollup_daily");
  await feed.deliver();
  demand((await command("coldtier deploy-views")).problems.length === 0, "The first deployment failed.");
  if (setting.maintained) await command("coldtier maintain");
  for (let day = 0; day < setting.age; day++) await others.passDay({ drops: "by policy" });
  await check();
  if (setting.maintained && setting.age > 0) await command("coldtier maintain");

  const job = await deployJob(project, log);
  function runJob(run: string, statements: number) {
    configure();
    return job.advance(run, statements, checkArchive);
  }
  const looks: { time: string; rows: Held[]; inHistory: Map<string, number> }[] = [];
  return {
    world,
    setting,
    looks,
    tending,
    model,
    analyst,
    feed,
    application,
    others,
    job,
    log,
    check,
    command,
    runJob,
  };
}
