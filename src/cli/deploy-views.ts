import { type Command, Option } from "commander";
import { LOCK_FILE } from "../archive/lock.ts";
import { ColdtierError } from "../errors.ts";
import { updateJobsAfter } from "../jobs/update-sql.ts";
import { warnOfAwaited } from "../migrate/awaited.ts";
import { type DeployViewsOptions, type DeployViewsResult, deployViews } from "../migrate/deploy.ts";
import type { PlanOptions } from "../migrate/plan.ts";
import { runTable } from "./refresh.ts";
import { addRemovalFlags, type RemovalFlags, removalsOf } from "./removals.ts";
import { examples, runInProject } from "./run.ts";

interface Flags extends RemovalFlags, Omit<PlanOptions, "renamed"> {
  dryRun?: boolean;
  lockOnly?: boolean;
  skipDrain?: boolean;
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
    .option("--skip-drain", "migrate without the old history's last events, where time travel refuses them")
    .option("--adopt", "record `lakebase` as the database that feeds the history, after a change of address")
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
        const lines = result.dryRun ? planLines(result, flags) : runTable(result);
        return { result, lines, problems: result.tables.map(({ problem }) => problem) };
      }),
    );
}

function planLines({ tables }: DeployViewsResult, { dryRun }: Flags): string[] {
  const plans = tables.flatMap(({ table, steps, problem }) => {
    if (steps.length > 0) return [`${table}: deploy-views would`, ...steps.map((step) => `  - ${step}`)];
    return problem ? [] : [`${table}: nothing to change`];
  });
  return [...plans, dryRun ? "Dry run: nothing was written." : `Only ${LOCK_FILE} was written.`];
}
