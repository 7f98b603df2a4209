import { type Command, Option } from "commander";
import { type RefreshedTable, refresh } from "../refresh/refresh.ts";
import { refreshRemotely } from "./remote.ts";
import { addRemovalFlags, type RemovalFlags, removalsOf } from "./removals.ts";
import { examples, runInProject } from "./run.ts";
import { table } from "./terminal.ts";

interface Flags extends RemovalFlags {
  dryRun?: boolean;
  full?: boolean;
  recover?: number;
  remote?: boolean;
}

export function addRefresh(program: Command): void {
  const command = program
    .command("refresh")
    .description("apply each history's new events to its archive")
    .argument("[table...]", "default: every deployed table")
    .option("--full", "recompute from the whole history, keeping held and sealed rows");
  addRemovalFlags(command)
    .option("--recover <run>", "bring back the rows that this run of the refresh log removed, and keep them", Number)
    .addOption(
      new Option("--remote", "start the deployed job and follow it").conflicts([
        "full",
        "allowRemovals",
        "keepRemoved",
        "recover",
      ]),
    )
    .option("--dry-run", "count the new events and ask the guard, without writing")
    .addHelpText("after", examples("refresh", "refresh metrics --keep-removed"))
    .action((tables: string[], flags: Flags) =>
      runInProject(command, async (project) => {
        const { dryRun, full, recover } = flags;
        if (flags.remote) return refreshRemotely(project, { tables, dryRun });
        const result = await refresh(project, { tables, dryRun, full, recover, removals: removalsOf(flags) });
        return { result, lines: runTable(result), problems: result.tables.map(({ problem }) => problem) };
      }),
    );
}

type Refreshed = Omit<RefreshedTable, "outcome"> & { outcome: string };

/** What the refresh log gains, a table to a line. */
export function runTable({ tables, dryRun }: { tables: readonly Refreshed[]; dryRun: boolean }): string[] {
  if (tables.length === 0) return [];
  const rows = tables.map((run) => [run.table, run.outcome, run.eventsRead, run.rowsAdded, run.rowsRemoved]);
  if (!dryRun) return table(["table", "outcome", "events read", "rows added", "rows removed"], rows);
  return table(
    ["table", "outcome", "events to read"],
    rows.map((row) => row.slice(0, 3)),
  );
}
