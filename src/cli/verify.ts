import type { Command } from "commander";
import { ColdtierError } from "../errors.ts";
import { count } from "../text.ts";
import { describeRange } from "../time.ts";
import { total } from "../total.ts";
import { FAULTS } from "../verify/judge.ts";
import type { Difference } from "../verify/narrow.ts";
import { describeStep } from "../verify/repair.ts";
import type { VerifiedChunk } from "../verify/report.ts";
import { type VerifiedTable, type VerifyOptions, verify } from "../verify/verify.ts";
import { confirm, onTerminal } from "./prompt.ts";
import { examples, runInProject } from "./run.ts";
import { table as columns, type Line, Styled } from "./terminal.ts";

const LONGEST_VALUE = 80;

export function addVerify(program: Command): void {
  program
    .command("verify")
    .description("compare the archive with Postgres and with its seals, chunk by chunk")
    .argument("[table...]", "default: every synced table, and every plain one under `tables`")
    .option("--from <time>", "the start of the range to compare")
    .option("--to <time>", "its end, which is not included")
    .option("--wait <duration>", "wait for rows to reach the history; those that do not are wrong, not pending")
    .option("--strict", "also exit 3 for anything pending or unchecked")
    .option("--repair", "mend hot chunks from the ChronoTable")
    .option("--allow-removals", "let a repair remove more than max_removed rows, and rows that Postgres has lost")
    .option("--yes", "repair without asking on a terminal")
    .option("--dry-run", "print a repair's plan, without writing")
    .addHelpText("after", examples("verify", "verify metrics --from 7d --wait 1m", "verify metrics --repair --dry-run"))
    .action((tables: string[], { yes, ...flags }: VerifyOptions & { yes?: boolean }, command: Command) =>
      runInProject(command, async (project) => {
        if (flags.allowRemovals && !flags.repair) {
          throw new ColdtierError({
            code: "USAGE",
            kind: "usage",
            message: "--allow-removals needs --repair.",
            hint: "Leave it out to only compare. Together they can remove the last copy of a row.",
          });
        }
        const ask = onTerminal() && !yes ? (table: string) => confirm(`Repair ${JSON.stringify(table)}?`) : undefined;
        const result = await verify(project, { ...flags, tables, confirm: ask });
        return {
          result,
          lines: result.tables.flatMap(verifyLines),
          problems: result.tables.map(({ problem }) => problem),
        };
      }),
    );
}

function verifyLines({ table, outcome, chunks, differences, repair }: VerifiedTable): Line[] {
  const colour = outcome === "ok" ? "green" : outcome === "pending" || outcome === "unchecked" ? "yellow" : "red";
  const rows = joinNeighbours(chunks).map((chunk) => [
    describeRange(chunk),
    stateOf(chunk),
    chunk.tableRows ?? chunk.lateRows ?? "",
    chunk.shadowRows,
    chunk.archiveRows,
    chunk.outcome === "ok" ? "ok" : tally(chunk),
  ]);
  const unshown = total(chunks, (chunk) => chunk.wrong) - total(differences, copiesWrong);
  const details = [
    ...(rows.length > 0 ? columns(["chunks", "state", "table", "shadow", "archive", "result"], rows) : []),
    ...differences.flatMap(differenceLines),
    ...(unshown > 0 ? [`and ${count(unshown, "more row")}`] : []),
    ...(repair?.steps.map((step) => `${repair.applied ? "mended" : "would mend"} ${describeStep(step)}`) ?? []),
  ];
  return [[new Styled(table, "bold"), ": ", new Styled(outcome, colour)], ...details.map((line) => `  ${line}`)];
}

const stateOf = ({ state, lateRows, seal }: VerifiedChunk) =>
  lateRows !== undefined ? "late" : seal ? "sealed" : state;

const copiesWrong = ({ table, shadow, archive }: Difference) =>
  Math.abs((table ?? shadow) - shadow) || Math.abs(shadow - archive);

function tally(chunk: VerifiedChunk): string {
  const { wrong, lost, pending, unchecked } = chunk;
  const kinds = Object.entries({ wrong: wrong - lost, "lost in Postgres": lost, pending, unchecked });
  const found = kinds.flatMap(([kind, rows]) => (rows > 0 ? [`${rows.toLocaleString("en-US")} ${kind}`] : []));
  if (chunk.seal === "broken") return "differs from its seal";
  return found.join(", ") || chunk.outcome;
}

/** One line for a run of chunks with the same news. Wrong ones keep their own, and empty hot ones get none. */
function joinNeighbours(chunks: readonly VerifiedChunk[]): VerifiedChunk[] {
  const runs: VerifiedChunk[] = [];
  for (const chunk of chunks) {
    if (chunk.outcome === "ok" && chunk.shadowRows === 0 && !chunk.seal && chunk.state !== "expired") continue;
    const last = runs.at(-1);
    if (!last || stateOf(last) !== stateOf(chunk) || last.outcome !== chunk.outcome || chunk.outcome === "wrong") {
      runs.push({ ...chunk });
      continue;
    }
    last.to = chunk.to;
    if (last.tableRows !== null) last.tableRows += chunk.tableRows ?? 0;
    if (last.lateRows !== undefined) last.lateRows += chunk.lateRows ?? 0;
    for (const key of ["shadowRows", "archiveRows", "pending", "unchecked"] as const) last[key] += chunk[key];
  }
  return runs;
}

function differenceLines({ fault, table, shadow, archive, row }: Difference): string[] {
  const show = (value: string | null) => {
    if (value === null) return "NULL";
    const cut = value.length > LONGEST_VALUE ? `${value.slice(0, LONGEST_VALUE)}…` : value;
    return /^[\w.:+-][\w.:+ -]*$/.test(cut) && cut !== "NULL" ? cut : JSON.stringify(cut);
  };
  const copies = [...(table === null ? [] : [`table ${table}`]), `shadow ${shadow}`, `archive ${archive}`];
  const values = Object.entries(row).map(([name, value]) => `${name}=${show(value)}`);
  return [`- ${values.join(", ")}`, `  ${copies.join(", ")}: ${FAULTS[fault]}`];
}
