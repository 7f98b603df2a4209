import type { Command } from "commander";
import type { MaintainOptions, MaintainResult } from "../maintain/maintain.ts";
import { maintain } from "../maintain/maintain.ts";
import type { MaintainedTable } from "../maintain/report.ts";
import { count } from "../text.ts";
import { examples, runInProject } from "./run.ts";
import type { Line } from "./terminal.ts";
import { Styled } from "./terminal.ts";

export function addMaintain(program: Command): void {
  program
    .command("maintain")
    .description("follow, clear, seal, prune, evict and audit; exits 3 only when a person is needed")
    .argument("[table...]", "default: every table")
    .option("--wait <duration>", "go on with the tables that wait for the feed, for this long")
    .option(
      "--accept",
      "take one table's archive as it is, where it has rows that Postgres lacks or differs from a seal",
    )
    .option("--dry-run", "say what a pass would do as things stand, without writing")
    .addHelpText("after", examples("maintain", "maintain metrics --dry-run"))
    .action((tables: string[], flags: MaintainOptions, command: Command) =>
      runInProject(command, async (project) => {
        const result = await maintain(project, { ...flags, tables });
        for (const { table, message, fix } of result.tables.flatMap(({ warnings }) => warnings))
          project.notify({ kind: "warning", table, message: `${message}\n${fix.replace(/^/gm, "  ")}` });
        return {
          result,
          lines: maintainLines(result),
          problems: [...result.problems, ...result.tables.flatMap(({ problems }) => problems)],
        };
      }),
    );
}

export function maintainLines({ tables, dryRun }: MaintainResult): Line[] {
  return [...tables.map(tableLine), ...(dryRun ? ["Dry run: nothing was written."] : [])];
}

const ENDINGS = { stopped: "needs a person", failed: "failed" };

function tableLine(own: MaintainedTable): Line {
  const { table, outcome, deployment, gate, waiting, problems } = own;
  const some = (verb: string, amount: number, noun: string) => amount > 0 && `${verb} ${count(amount, noun)}`;
  const done = [
    deployment === "created" ? "deployed" : deployment !== "unchanged" && deployment,
    some("read", own.eventsRead, "event"),
    some("backfilled", own.backfilled, "row"),
    (gate === "installed" || gate === "removed") && `${gate} the gate`,
    some("cleared", own.cleared, "chunk"),
    some("handed back", own.returned, "late partition"),
    some("recovered", own.recovered, "row"),
    some("sealed", own.sealed, "chunk"),
    some("pruned", own.pruned, "row"),
    some("evicted", own.evicted, "lease"),
    some("audited", own.audited, "seal"),
  ].filter(Boolean);
  const head = [
    new Styled(table, "bold"),
    `: ${done.join(", ") || (outcome === "ok" ? "nothing to do" : "nothing done")}`,
  ];
  if (outcome === "ok") return head;
  if (outcome === "waiting")
    return [
      ...head,
      ". ",
      new Styled(String(waiting[0]), "yellow"),
      waiting.length > 1 ? ` (${waiting.length - 1} more in --json)` : "",
    ];
  return [...head, "; ", new Styled(`${ENDINGS[outcome]} (${problems.map(({ code }) => code).join(", ")})`, "red")];
}
