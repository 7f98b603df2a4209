import type { Command } from "commander";
import { type RestoreOptions, type RestoreResult, restore } from "../restore/restore.ts";
import { count } from "../text.ts";
import { shortTime } from "../time.ts";
import { chunkProblems } from "./reheat.ts";
import { examples, runInProject } from "./run.ts";
import { table as columns } from "./terminal.ts";

export function addRestore(program: Command): void {
  program
    .command("restore")
    .description("put archived rows back into live chunks, writable and to stay")
    .argument("<table>", "the ChronoTable")
    .requiredOption("--from <time>", "a date, an ISO time (UTC unless it has a zone), or an age such as 90d")
    .requiredOption("--to <time>", "the end, which is not included")
    .option("--wait <duration>", "go on with the chunks that wait for the feed, for this long")
    .option("--dry-run", "show what each chunk lacks, and change nothing")
    .addHelpText(
      "after",
      examples("restore metrics --from 30d --to now --dry-run", "restore metrics --from 2026-03-01 --to 2026-03-08"),
    )
    .action((table: string, flags: Omit<RestoreOptions, "table">, command: Command) =>
      runInProject(command, async (project) => {
        const result = await restore(project, { ...flags, table });
        return { result, lines: describe(result), problems: chunkProblems(result.chunks) };
      }),
    );
}

function describe({ table, dryRun, rows, chunks, rollups }: RestoreResult): string[] {
  if (chunks.length === 0) return ["The archive has no rows in this range."];
  const lines = columns(
    ["from", "to", "action", "archived", dryRun ? "lacking" : "added"],
    chunks.map((chunk) => [
      shortTime(chunk.from),
      shortTime(chunk.to),
      chunk.action,
      chunk.archiveRows,
      chunk.action === "skip" ? "" : chunk.rows,
    ]),
  );
  const skipped = chunks.filter(({ action }) => action === "skip").length;
  const summary = [
    dryRun ? `Dry run: ${table} would get ${count(rows, "row")} back.` : `${table} has ${count(rows, "row")} back.`,
    skipped > 0 && `Skipped: ${count(skipped, "chunk")}.`,
    rollups.length > 0 && `Recomputed: ${rollups.join(", ")}.`,
  ];
  return [...lines, "", summary.filter(Boolean).join(" ")];
}
