import { type Command, InvalidArgumentError } from "commander";
import { ColdtierError } from "../errors.ts";
import { deployOnceFed, FEED_WAIT } from "../history/feed-advice.ts";
import type { Project } from "../project.ts";
import { type BackfillOptions, type BackfillResult, backfill } from "../sync/backfill.ts";
import { type DisableOptions, type DisableResult, disableSync } from "../sync/disable.ts";
import { type EnableResult, enableSync } from "../sync/enable.ts";
import { type EnableAllOptions, enableSyncAll } from "../sync/enable-all.ts";
import { type ResnapshotOptions, resnapshot } from "../sync/resnapshot.ts";
import { count } from "../text.ts";
import { describeRange } from "../time.ts";
import { nextSteps } from "./init.ts";
import { examples, type Output, runInProject } from "./run.ts";
import { table as columns } from "./terminal.ts";

const TABLE = "a ChronoTable, as name or schema.name, or rollup_<name>";
const MAX_BATCH_SIZE = 1_000_000;

function parseBatchSize(text: string): number {
  if (/^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= MAX_BATCH_SIZE) return Number(text);
  throw new InvalidArgumentError(`Give a whole number from 1 to ${MAX_BATCH_SIZE}.`);
}

export function addSync(program: Command): void {
  const sync = program
    .command("sync")
    .description("switch LakeTS' sync on or off without losing rows")
    .addHelpText("after", examples("sync enable metrics"));
  const filling = (name: string, description: string, argument: string) =>
    sync
      .command(name)
      .description(description)
      .argument(argument, TABLE)
      .option("--batch-size <rows>", "rows in one transaction (default: 10000)", parseBatchSize)
      .option("--dry-run", "count the rows, without writing")
      .addHelpText("after", examples(`sync ${name} metrics --dry-run`, `sync ${name} metrics`));

  filling("enable", "switch sync on, and mirror the rows that the tables already have", "[table...]")
    .option("--all", "every ChronoTable and RollUp that is not excluded")
    .option("--force", "under `mirror: false`, go on even though a column's type will make updates and deletes fail")
    .action((tables: string[], flags: EnableAllOptions & { all?: boolean }, command: Command) =>
      runInProject(command, async (project) => {
        if (Boolean(flags.all) === tables.length > 0) {
          const message = flags.all ? "--all takes no table's name." : "No table is named.";
          throw new ColdtierError({ code: "USAGE", kind: "usage", message, hint: "Name the tables, or pass --all." });
        }
        const [table, another] = tables;
        if (table === undefined || another !== undefined) return enableSeveral(project, { ...flags, tables });
        const result = await enableSync(project, { ...flags, table });
        return { result, lines: [...enableLines(result), ...(result.dryRun ? [result.cost] : nextSteps(result.next))] };
      }),
    );

  filling("backfill", "add to the shadow whatever the table has and the shadow lacks", "<table>").action(
    (table: string, flags: Omit<BackfillOptions, "table">, command: Command) =>
      runInProject(command, async (project) => {
        const result = await backfill(project, { ...flags, table });
        return { result, lines: backfillLines(result) };
      }),
  );

  sync
    .command("disable")
    .description("wait until the archive has everything, then switch sync off and drop the shadow")
    .argument("<table>", TABLE)
    .option("--wait <duration>", `how long to wait for the feed (default: ${FEED_WAIT})`)
    .option("--force", "do not look at the archive; rows that only the shadow has are lost")
    .option("--dry-run", "compare the shadow with the archive, without waiting or writing")
    .addHelpText("after", examples("sync disable metrics"))
    .action((table: string, flags: Omit<DisableOptions, "table">, command: Command) =>
      runInProject(command, async (project) => {
        const result = await disableSync(project, { ...flags, table });
        return { result, lines: [`${result.table}: ${disableLine(result)}`] };
      }),
    );

  sync
    .command("resnapshot")
    .description("have the feed write a new snapshot of the history, and migrate to it")
    .argument("<table>", TABLE)
    .option("--wait <duration>", `how long to wait for the feed (default: ${FEED_WAIT})`)
    .option("--dry-run", "check that it can be done, without writing")
    .addHelpText("after", examples("sync resnapshot metrics"))
    .action((table: string, flags: Omit<ResnapshotOptions, "table">, command: Command) =>
      runInProject(command, async (project) => {
        const result = await resnapshot(project, { ...flags, table });
        const [before, after] = [result.eventsBefore, result.eventsAfter ?? 0].map((each) => count(each, "event"));
        const line = result.dryRun
          ? `Would have the feed replace the history's ${before} with a snapshot.`
          : `The history has ${after}, and had ${before}.`;
        return { result, lines: [`${result.table}: ${line}`] };
      }),
    );
}

async function enableSeveral(project: Project, options: EnableAllOptions): Promise<Output> {
  const result = await enableSyncAll(project, options);
  const enabled = result.tables.flatMap((each) => (each.problem ? [] : [each]));
  // Each table's last step is to deploy it.
  const next = new Set(enabled.flatMap((each) => each.next.slice(0, -1)));
  next.add(`Run \`${deployOnceFed(project, undefined)}\`.`);
  const lines = enabled.flatMap((each) => [
    ...enableLines(each),
    ...(result.dryRun ? [`${each.table}: ${each.cost}`] : []),
  ]);
  const ending = result.dryRun || enabled.length === 0 ? [] : nextSteps([...next]);
  return { result, lines: [...lines, ...ending], problems: result.tables.map(({ problem }) => problem) };
}

function enableLines(result: EnableResult): string[] {
  const { table, wasSynced, dryRun, mended, grants } = result;
  const state = wasSynced ? "Sync was on already." : dryRun ? "Would switch sync on." : "Sync is on.";
  const ran = [...mended, ...grants].map((statement) => `${table}: ${dryRun ? "Would run" : "Ran"} ${statement}`);
  return [`${table}: ${state}`, ...ran, ...backfillLines(result)];
}

function backfillLines({ table, rows, chunks, dryRun }: BackfillResult): string[] {
  if (rows === 0) return [`${table}: The shadow lacks no rows.`];
  const summary = `${table}: ${dryRun ? "Would add" : "Added"} ${count(rows, "row")} to the shadow, in ${count(chunks.length, "chunk")}.`;
  const plan = chunks.map((chunk) => [describeRange(chunk), chunk.rows]);
  return [summary, ...(dryRun ? columns(["chunk", "rows"], plan) : [])];
}

function disableLine({ wasSynced, dryRun, pending }: DisableResult): string {
  if (!wasSynced) return "Sync was off already.";
  if (!dryRun) return "Sync is off, and the shadow is dropped.";
  return `Would wait for ${count(pending, "pending row")}, then switch sync off and drop the shadow.`;
}
