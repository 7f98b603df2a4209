import { type Command, Option } from "commander";
import { LOCK_FILE, readLock } from "../archive/lock.ts";
import { wantsGate } from "../config/config.ts";
import { ColdtierError } from "../errors.ts";
import { unscheduledWarning } from "../jobs/maintenance.ts";
import { updateJobsAfter } from "../jobs/update-sql.ts";
import { warnOfAwaited } from "../migrate/awaited.ts";
import { type DeployViewsOptions, type DeployViewsResult, deployViews } from "../migrate/deploy.ts";
import type { PlanOptions } from "../migrate/plan.ts";
import type { Project } from "../project.ts";
import { runTable } from "./refresh.ts";
import { addRemovalFlags, type RemovalFlags, removalsOf } from "./removals.ts";
import { examples, runInProject } from "./run.ts";

interface Flags extends RemovalFlags, Omit<PlanOptions, "renamed"> {
  dryRun?: boolean;
  lockOnly?: boolean;
  wait?: string;
  renamed?: string[];
}

const repeated = (value: string, earlier: string[] = []) => [...earlier, value];

function optionsOf(tables: string[], flags: Flags): DeployViewsOptions {
  const refuse = (message: string, hint: string) =>
    new ColdtierError({ code: "BAD_FLAG", kind: "usage", message, hint });
  // These are someone's word on one table's columns, and would be wrong for the next.
  if (tables.length !== 1 && (flags.renamed || flags.respelled || flags.keepBoth || flags.skipDrain)) {
    throw refuse("--renamed, --respelled, --keep-both and --skip-drain apply to one table.", "Name it, and no other.");
  }
  const renamed = (flags.renamed ?? []).map((text) => {
    const [, from, to] = /^([^=]+)=(.+)$/s.exec(text) ?? [];
    if (!from || !to) throw refuse(`--renamed ${text} names no two columns.`, "Expected old=new.");
    return [from, to];
  });
  return { ...flags, tables, renamed: Object.fromEntries(renamed), removals: removalsOf(flags) };
}

export function addDeployViews(program: Command): void {
  const command = program
    .command("deploy-views")
    .description("create, update or migrate each table's views and archive, then refresh")
    .argument("[table...]", "default: every table that has a history");
  addRemovalFlags(command)
    .option(
      "--renamed <old=new>",
      "declare a renamed column, as `renamed` does in the configuration; repeatable",
      repeated,
    )
    .option(
      "--respelled <column>",
      "retire a column whose values were rewritten under the same type; repeatable",
      repeated,
    )
    .option("--keep-both", "apply a history that differs from archived rows, and keep those too")
    .option(
      "--skip-drain",
      "migrate without the events of a history that time travel refuses, or that may be a branch's",
    )
    .option(
      "--adopt",
      "say that this database, history and archive go together, after one was moved, lost or rolled back",
    )
    .option(
      "--wait <duration>",
      "first wait for the feed's snapshot of a new or altered shadow; exit 3 if it does not come",
    )
    .addOption(new Option("--lock-only", `write ${LOCK_FILE} and nothing else, with read access alone`))
    .option("--dry-run", "show the plan without writing")
    .addHelpText("after", examples("deploy-views --dry-run", "deploy-views metrics --wait 10m"))
    .action((tables: string[], flags: Flags) =>
      runInProject(command, async (project) => {
        const options = optionsOf(tables, flags);
        if (flags.wait === undefined) await warnOfAwaited(project, tables);
        const result = await deployViews(project, options);
        if (!result.dryRun) await updateJobsAfter(project, result.tables);
        if (!flags.lockOnly) warnOfUnprotected(project, result);
        const lines = result.dryRun ? planLines(result, flags) : runTable(result);
        return { result, lines, problems: result.tables.map(({ problem }) => problem) };
      }),
    );
}

/** It goes by the lock file, which a dry run may not have written yet. */
function warnOfUnprotected(project: Project, { tables }: DeployViewsResult): void {
  const { config, notify } = project;
  const gated = readLock(config, { optional: true }).filter(
    (each) => wantsGate(config, each) && tables.some(({ table }) => table === each.table),
  );
  if (gated.length === 0) return;
  if (!config.lakebase) {
    const message =
      "Without `lakebase` there is no gate, so retention may drop rows that the archive lacks. Add it to the configuration and run this again, or write `gate: false` under `defaults`.";
    notify({ kind: "warning", message });
  } else if ("warehouseId" in config.lakehouse && !config.maintain && !config.maintainsItself)
    notify({ kind: "warning", message: unscheduledWarning(project) });
}

function planLines({ tables }: DeployViewsResult, { dryRun }: Flags): string[] {
  const plans = tables.flatMap(({ table, steps, problem }) => {
    if (steps.length > 0) return [`${table}: deploy-views would`, ...steps.map((step) => `  - ${step}`)];
    return problem ? [] : [`${table}: nothing to change`];
  });
  return [...plans, dryRun ? "Dry run: nothing was written." : `Only ${LOCK_FILE} was written.`];
}
