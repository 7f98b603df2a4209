import type { Command } from "commander";
import { ColdtierError, type Problem } from "../errors.ts";
import { parseOptions, type ReheatOptions } from "../reheat/options.ts";
import { type ReheatResult, reheat } from "../reheat/reheat.ts";
import { count } from "../text.ts";
import { shortTime } from "../time.ts";
import { reheatRemotely } from "./remote.ts";
import { examples, runInProject } from "./run.ts";
import { table } from "./terminal.ts";

type Flags = Omit<ReheatOptions, "table" | "match"> & { match?: string[]; remote?: boolean };

export function addReheat(program: Command): void {
  program
    .command("reheat")
    .description("put a cold range back into the ChronoTable, read-only and for a while")
    .argument("<table>", "the ChronoTable")
    .requiredOption("--from <time>", "a date, an ISO time (UTC unless it has a zone), or an age such as 90d")
    .requiredOption("--to <time>", "the end, which is not included")
    .option("--keep <duration>", "how long the rows stay (default: 7d)")
    .option("--match <column=value>", "only these rows; repeat it for more values or columns", collect)
    .option("--jobs <count>", "chunks to load at once (default: 4)", Number)
    .option("--wait <duration>", "how long to keep trying for a chunk's lock (default: 1m)")
    .option("--replace-late", "turn a partition made over a dropped chunk into a lease, if the archive has its rows")
    .option("--force", "replace a lease even where the archive no longer holds its rows")
    .option("--remote", "run the deployed re-heat job, and follow it")
    .option("--dry-run", "show what would happen to each chunk, and change nothing")
    .addHelpText(
      "after",
      examples(
        "reheat metrics --from 2026-03-01 --to 2026-04-01 --dry-run",
        "reheat metrics --from 90d --to 80d --keep 12h --match device=d1 --match device=d2",
      ),
    )
    .action((name: string, flags: Flags, command: Command) =>
      runInProject(command, async (project) => {
        const options = { ...flags, table: name, match: parseMatch(flags.match ?? []) };
        if (flags.remote) return reheatRemotely(project, jobParameters(options));
        const result = await reheat(project, options);
        return { result, lines: describe(result), problems: chunkProblems(result.chunks) };
      }),
    );
}

const collect = (value: string, earlier: string[] = []) => [...earlier, value];

function parseMatch(pairs: readonly string[]): Record<string, string[]> {
  const match = new Map<string, string[]>();
  for (const pair of pairs) {
    const [, column, value = ""] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
    if (column === undefined) {
      const message = `--match ${JSON.stringify(pair)} is not column=value.`;
      throw new ColdtierError({ code: "BAD_MATCH", kind: "usage", message, hint: "For example: --match device=d1" });
    }
    match.set(column, [...(match.get(column) ?? []), value]);
  }
  return Object.fromEntries(match);
}

function jobParameters(options: ReheatOptions) {
  if (options.jobs !== undefined || options.wait !== undefined || options.force || options.replaceLate) {
    const message = "The re-heat job takes neither --jobs nor --wait, and neither --force nor --replace-late.";
    throw new ColdtierError({ code: "USAGE", kind: "usage", message, hint: "Leave them out, or leave out --remote." });
  }
  const { table, from, to, keep, match, dryRun } = parseOptions(options);
  return {
    table,
    from,
    to,
    keep,
    dryRun,
    match: match.length > 0 ? JSON.stringify(match.map((pair) => pair.join("="))) : "",
  };
}

/** One problem for each cause and next step, under the first chunk that it stopped. */
export function chunkProblems(chunks: readonly { from: string; problem?: Problem | undefined }[]): Problem[] {
  return chunks.flatMap(({ from, problem }) => {
    const alike = chunks.filter(
      (other) => problem && other.problem?.message === problem.message && other.problem.hint === problem.hint,
    );
    if (!problem || alike[0]?.from !== from) return [];
    const others = alike.length > 1 ? ` and ${count(alike.length - 1, "other")}` : "";
    return { ...problem, message: `chunk ${shortTime(from)}${others}: ${problem.message}` };
  });
}

/** A lease's end, to the minute. */
export const leaseEnd = (iso: string) => `${iso.slice(0, 16)}Z`;

function describe({ table: name, dryRun, rows, chunks }: ReheatResult): string[] {
  const lines = table(
    ["from", "to", "action", "rows", "size", "lease ends", "why"],
    chunks.map((chunk) => [
      shortTime(chunk.from),
      shortTime(chunk.to),
      chunk.problem ? "failed" : chunk.action,
      chunk.action === "skip" ? "" : chunk.rows,
      chunk.rows > 0 ? size(chunk.estimatedBytes) : "",
      chunk.expiresAt ? leaseEnd(chunk.expiresAt) : "",
      chunk.partial ? `${chunk.reason}; part of the chunk` : chunk.reason,
    ]),
  );
  const leased = chunks.filter((chunk) => chunk.expiresAt).length;
  const held = `${count(rows, "re-heated row")} in ${count(leased, "chunk")}`;
  const summary = leased === 0 ? "Nothing was re-heated." : `${name} has ${held} of this range.`;
  return [
    ...(chunks.length > 0 ? [...lines, ""] : ["The archive has no rows in this range."]),
    dryRun ? `Dry run: ${name} would have ${held} of this range.` : summary,
  ];
}

function size(bytes: number): string {
  const power = Math.min(4, Math.max(1, Math.floor(Math.log10(bytes) / 3)));
  return `~${Math.ceil(bytes / 1000 ** power)} ${"kMGT"[power - 1]}B`;
}
