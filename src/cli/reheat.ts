import { type Command, Option } from "commander";
import { ColdtierError, type Problem } from "../errors.ts";
import { parseOptions, type ReheatOptions } from "../reheat/options.ts";
import { type ReheatResult, reheat } from "../reheat/reheat.ts";
import { type ReheatIntoResult, reheatInto } from "../restore/into.ts";
import { count, roughSize } from "../text.ts";
import { shortTime } from "../time.ts";
import { collect, parseMatch } from "./match.ts";
import { reheatRemotely } from "./remote.ts";
import { examples, runInProject } from "./run.ts";
import { table } from "./terminal.ts";

type Flags = Partial<Omit<ReheatOptions, "table" | "match">> & {
  match?: string[];
  remote?: boolean;
  into?: string;
  asOf?: string;
};

export function addReheat(program: Command): void {
  program
    .command("reheat")
    .description("put a cold range back into the ChronoTable, read-only and for a while, or any range into a new table")
    .argument("<table>", "the ChronoTable, or with --into any table")
    .option("--from <time>", "a date, an ISO time (UTC unless it has a zone), or an age such as 90d")
    .option("--to <time>", "the end, which is not included")
    .option("--keep <duration>", "how long the rows stay (default: 7d)")
    .option("--match <column=value>", "only these rows; repeat it for more values or columns", collect)
    .addOption(
      new Option("--into <name>", "load a new ordinary table, for which the range may be left out").conflicts(
        LEASE_FLAGS,
      ),
    )
    .option("--as-of <time>", "with --into: the rows as they were then")
    .addOption(
      new Option("--max-rows <count>", "refuse a range that has more")
        .argParser((text) => (text.trim() ? Number(text) : Number.NaN))
        .conflicts("remote"),
    )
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
        "reheat metrics --from 7d --to now --into metrics_before --as-of 2026-03-10T09:00",
      ),
    )
    .action((name: string, flags: Flags, command: Command) =>
      runInProject(command, async (project) => {
        const { from, to, into, asOf } = flags;
        const asked = { ...flags, table: name, match: parseMatch(flags.match) };
        if (into !== undefined) {
          const result = await reheatInto(project, { ...asked, into });
          return { result, lines: [describeCopy(result)] };
        }
        if (from === undefined || to === undefined || asOf !== undefined) {
          const [message, hint] =
            asOf === undefined
              ? ["A re-heat needs --from and --to.", "For example: --from 2026-03-01 --to 2026-03-08"]
              : [
                  "--as-of needs --into: a ChronoTable takes only rows as they are now.",
                  "Add --into and a new table's name.",
                ];
          throw new ColdtierError({ code: "USAGE", kind: "usage", message, hint });
        }
        const options = { ...asked, from, to };
        if (flags.remote) return reheatRemotely(project, jobParameters(options));
        const result = await reheat(project, options);
        return { result, lines: describe(result), problems: chunkProblems(result.chunks) };
      }),
    );
}

const LEASE_FLAGS = ["keep", "jobs", "wait", "replaceLate", "force", "remote"];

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

function describe({ table: name, dryRun, rows, estimatedBytes, chunks }: ReheatResult): string[] {
  const lines = table(
    ["from", "to", "action", "rows", "size", "lease ends", "why"],
    chunks.map((chunk) => [
      shortTime(chunk.from),
      shortTime(chunk.to),
      chunk.problem ? "failed" : chunk.action,
      chunk.action === "skip" ? "" : chunk.rows,
      chunk.rows > 0 ? roughSize(chunk.estimatedBytes) : "",
      chunk.expiresAt ? leaseEnd(chunk.expiresAt) : "",
      chunk.partial ? `${chunk.reason}; part of the chunk` : chunk.reason,
    ]),
  );
  const leased = chunks.filter((chunk) => chunk.expiresAt).length;
  const held = `${count(rows, "re-heated row")} in ${count(leased, "chunk")}`;
  const summary = leased === 0 ? "Nothing was re-heated." : `${name} has ${held} of this range.`;
  return [
    ...(chunks.length > 0 ? [...lines, ""] : ["The archive has no rows in this range."]),
    dryRun
      ? `Dry run: ${name} would have ${held} of this range${rows > 0 ? ` (${roughSize(estimatedBytes)})` : ""}.`
      : summary,
  ];
}

function describeCopy({ table: name, into, asOf, dryRun, rows, estimatedBytes }: ReheatIntoResult): string {
  const what = `${count(rows, "row")} of ${name}${asOf ? ` as of ${shortTime(asOf)}` : ""}`;
  return dryRun ? `Dry run: ${into} would have ${what} (${roughSize(estimatedBytes)}).` : `${into} has ${what}.`;
}
