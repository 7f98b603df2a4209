import type { Command } from "commander";
import type { Cascade } from "../erase/cascades.ts";
import { type ErasedTable, type EraseOptions, type EraseResult, erase } from "../erase/erase.ts";
import type { Remainder } from "../erase/remains.ts";
import type { Problem } from "../errors.ts";
import { count } from "../text.ts";
import { collect, parseMatch } from "./match.ts";
import { confirm, onTerminal } from "./prompt.ts";
import { examples, runInProject } from "./run.ts";
import { table as columns, print } from "./terminal.ts";

type Flags = Pick<EraseOptions, "wait" | "dryRun"> & { match: string[]; yes?: boolean };

const NOT_CONFIRMED: Problem = {
  code: "NOT_CONFIRMED",
  kind: "usage",
  message: "Nothing is erased, as it was not confirmed.",
  hint: "An erasure cannot be undone. If those are the rows, run it again with --yes.",
};

export function addErase(program: Command): void {
  program
    .command("erase")
    .description("remove matching rows from every tier for good, and report where copies remain")
    .argument("[table...]", "default: every table that has the column")
    .requiredOption("--match <column=value>", "the rows to erase; repeat it for more values or columns", collect)
    .option("--yes", "erase without asking, which is needed without a terminal")
    .option("--wait <duration>", "wait for the feed to deliver the deletes, for this long")
    .option("--dry-run", "count the rows, and change nothing")
    .addHelpText("after", examples("erase --match customer=acme --dry-run", "erase metrics --match device=d1 --yes"))
    .action((tables: string[], { yes, match, ...flags }: Flags, command: Command) =>
      runInProject(command, async (project) => {
        async function ask(found: readonly ErasedTable[]): Promise<boolean> {
          if (!yes && !onTerminal()) return false;
          print(process.stderr, countLines(found));
          return yes || confirm("Erase these rows for good?");
        }
        const result = await erase(project, { ...flags, tables, match: parseMatch(match), confirm: ask });
        const problem = result.applied || result.dryRun ? undefined : NOT_CONFIRMED;
        const problems = [...result.tables.map((each) => each.problem), problem];
        return { result: { ...result, problem }, lines: describe(result), problems };
      }),
    );
}

const describeCascade = ({ table, action, rows }: Cascade) =>
  `${rows === null ? "rows" : count(rows, "row")} of ${table}, ${action === "delete" ? "deleted" : "changed"} by a foreign key`;

const countLines = (tables: readonly ErasedTable[]) => [
  ...columns(
    ["", "leases", "table", "shadow", "cache", "archive"],
    tables.map(({ table, rows }) => [table, rows.leases, rows.table, rows.shadow, rows.cache, rows.archive]),
  ),
  ...tables.flatMap(({ table, cascades }) => cascades.map((each) => `With ${table}: ${describeCascade(each)}`)),
];

function describeRemainder({ place, name, rows, command, vacuumAfter }: Remainder): string {
  const where = name ? `${place} ${name}` : place;
  if (vacuumAfter) return `${where}: VACUUM can take them ${command ? "now" : `from ${vacuumAfter.slice(0, 16)}Z`}`;
  if (rows !== null) return `${where}: ${count(rows, place.endsWith("history") ? "event" : "row")}`;
  const why = {
    feed: "the deletes, which have the values, are on their way to the history",
    rollup: "it lacks the column, and a bucket that has lost a chunk may count the rows among others",
  };
  return `${where}: ${why[place as keyof typeof why] ?? "could not be looked at"}`;
}

function describe({ dryRun, applied, tables, passedOver }: EraseResult): string[] {
  const remaining = tables.flatMap(({ table, remaining }) =>
    remaining.map((each) => `  ${table}: ${describeRemainder(each)}`),
  );
  const unseen = passedOver.map(
    ({ table, lacks }) => `  ${table}: ${lacks.length > 0 ? `it has no ${lacks.join(", ")}` : "it is excluded"}`,
  );
  const isSure = unseen.length === 0 && tables.every(({ problem }) => !problem);
  return [
    applied ? "Erased:" : dryRun ? "Dry run: it would erase" : "It would erase",
    ...countLines(tables),
    ...(remaining.length > 0
      ? ["", applied ? "Left:" : "That leaves:", ...remaining]
      : applied && isSure
        ? ["", "No copy is left."]
        : []),
    ...(unseen.length > 0 ? ["", "Not looked at:", ...unseen] : []),
  ];
}
