import { type Command, InvalidArgumentError } from "commander";
import { type BackfillOptions, type BackfillResult, backfill } from "../sync/backfill.ts";
import { DEFAULT_WAIT, type DisableOptions, type DisableResult, disableSync } from "../sync/disable.ts";
import { type EnableOptions, enableSync } from "../sync/enable.ts";
import type { ResnapshotOptions } from "../sync/resnapshot.ts";
import { resnapshot } from "../sync/resnapshot.ts";
import { count } from "../text.ts";
import { describeRange } from "../time.ts";
import { nextSteps } from "./init.ts";
import { examples, runInProject } from "./run.ts";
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
  const filling = (name: string, description: string) =>
    sync
      .command(name)
      .description(description)
      .argument("<table>", TABLE)
      .option("--batch-size <rows>", "rows in one transaction (default: 10000)", parseBatchSize)
      .option("--dry-run", "count the rows, without writing")
      .addHelpText("after", examples(`sync ${name} metrics --dry-run`, `sync ${name} metrics`));

  filling("enable", "switch sync on, and mirror the rows that the table already has")
    .option("--force", "go on even though a column's type will make updates and deletes fail")
    .action((table: string, flags: Omit<EnableOptions, "table">, command: Command) =>
      runInProject(command, async (project) => {
        const result = await enableSync(project, { ...flags, table });
        const state = result.wasSynced
          ? "Sync was on already."
          : result.dryRun
            ? "Would switch sync on."
            : "Sync is on.";
        const ending = result.dryRun ? [result.cost] : nextSteps(result.next);
        const ran = [...result.mended, ...result.grants].map(
          (statement) => `${result.table}: ${result.dryRun ? "Would run" : "Ran"} ${statement}`,
        );
        return { result, lines: [`${result.table}: ${state}`, ...ran, ...backfillLines(result), ...ending] };
      }),
    );

  filling("backfill", "add to the shadow whatever the table has and the shadow lacks").action(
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
    .option("--wait <duration>", `how long to wait for the feed (default: ${DEFAULT_WAIT})`)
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
    .option("--wait <duration>", `how long to wait for the feed (default: ${DEFAULT_WAIT})`)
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
