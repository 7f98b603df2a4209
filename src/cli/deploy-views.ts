import { type Command, Option } from "commander";
import { type DeployViewsResult, deployViews } from "../archive/deploy.ts";
import { LOCK_FILE, readLock } from "../archive/lock.ts";
import { updateDeployedSql } from "../jobs/update-sql.ts";
import { runTable } from "./refresh.ts";
import { addRemovalFlags, type RemovalFlags, removalsOf } from "./removals.ts";
import { examples, runInProject } from "./run.ts";

interface Flags extends RemovalFlags {
  dryRun?: boolean;
  lockOnly?: boolean;
  adopt?: boolean;
}

export function addDeployViews(program: Command): void {
  const command = program
    .command("deploy-views")
    .description("create, update or migrate each table's views and archive, then refresh")
    .argument("[table...]", "default: every table that has a history");
  addRemovalFlags(command)
    .option("--adopt", "record `lakebase` as the database that feeds the history, after a change of address")
    .addOption(new Option("--lock-only", `write ${LOCK_FILE} and nothing else, with read access alone`))
    .option("--dry-run", "show the plan without writing")
    .addHelpText("after", examples("deploy-views --dry-run", "deploy-views metrics"))
    .action((tables: string[], flags: Flags) =>
      runInProject(command, async (project) => {
        const { dryRun, lockOnly, adopt } = flags;
        const result = await deployViews(project, { tables, dryRun, lockOnly, adopt, removals: removalsOf(flags) });
        if (!result.dryRun) {
          const changed = result.tables.filter(({ steps }) => steps.length > 0).map(({ table }) => table);
          const definitions = readLock(project.config).filter(({ table }) => changed.includes(table));
          if (definitions.length > 0) await updateDeployedSql(project, definitions);
        }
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
