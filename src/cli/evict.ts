import type { Command } from "commander";
import { type EvictOptions, type EvictResult, evict } from "../reheat/evict.ts";
import { count } from "../text.ts";
import { shortTime } from "../time.ts";
import { chunkProblems, leaseEnd } from "./reheat.ts";
import { examples, runInProject } from "./run.ts";
import { table } from "./terminal.ts";

export function addEvict(program: Command): void {
  program
    .command("evict")
    .description("remove re-heated chunks whose lease has ended, and leftover staging tables")
    .argument("[table]", "the ChronoTable (default: all)")
    .option("--all", "also leases that have not ended")
    .option("--from <time>", "the leases from this time on, ended or not")
    .option("--to <time>", "the leases before this time, ended or not")
    .option("--force", "even where the archive no longer holds the rows")
    .option("--wait <duration>", "how long to keep trying for a chunk's lock (default: 1m)")
    .option("--dry-run", "show what would go, and change nothing")
    .addHelpText("after", examples("evict", "evict metrics --all", "evict metrics --from 2026-03-01 --to 2026-03-08"))
    .action((name: string | undefined, flags: EvictOptions, command: Command) =>
      runInProject(command, async (project) => {
        const result = await evict(project, { ...flags, table: name });
        const problems = result.tables.flatMap(({ problem, chunks }) => [problem, ...chunkProblems(chunks)]);
        return { result, lines: describe(result), problems };
      }),
    );
}

function describe({ dryRun, tables }: EvictResult): string[] {
  const chunks = tables.flatMap(({ table, chunks }) => chunks.map((chunk) => ({ table, ...chunk })));
  const lines = table(
    ["table", "from", "to", "action", "rows", "lease ends", "why"],
    chunks.map((chunk) => [
      chunk.table,
      shortTime(chunk.from),
      shortTime(chunk.to),
      chunk.action,
      chunk.rows,
      leaseEnd(chunk.expiresAt),
      chunk.problem ? "see the error" : chunk.reason,
    ]),
  );
  const evicted = chunks.filter((chunk) => chunk.action === "evict");
  const rows = evicted.reduce((sum, chunk) => sum + chunk.rows, 0);
  const amount = `${count(rows, "row")} in ${count(evicted.length, "chunk")}`;
  const leftovers = tables.flatMap((each) => each.leftovers);
  return [
    ...(chunks.length > 0 ? [...lines, ""] : []),
    ...leftovers.map((name) => `${dryRun ? "Would drop" : "Dropped"} the leftover staging table ${name}.`),
    dryRun ? `Dry run: would evict ${amount}.` : evicted.length > 0 ? `Evicted ${amount}.` : "No chunk was evicted.",
  ];
}
