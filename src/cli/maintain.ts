import { type Command, Option } from "commander";
import type { Problem } from "../errors.ts";
import { type MaintainOptions, type MaintainResult, maintain } from "../maintain/maintain.ts";
import type { MaintainedTable } from "../maintain/report.ts";
import { isChange } from "../maintain/report.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { maintainRemotely } from "./remote.ts";
import { examples, runInProject } from "./run.ts";
import { FEW_TABLES, summaryOf } from "./summary.ts";
import { harmless, type Line, Styled } from "./terminal.ts";

export function addMaintain(program: Command): void {
  program
    .command("maintain")
    .description("follow, clear, seal, prune, expire, evict and audit; exits 3 only when a person is needed")
    .argument("[table...]", "default: every table")
    .option("--wait <duration>", "go on with the tables that wait for the feed, for this long")
    .option(
      "--max-lag <duration>",
      "how long an archive may be behind, or the feed stalled (default: maintain.max_lag, or 2h)",
    )
    .option(
      "--accept",
      "take one table's archive as it is, where it has rows that Postgres lacks or differs from a seal",
    )
    .option("--allow-removals", "confirm a new or shortened expire_after, and nothing else")
    .addOption(
      new Option("--remote", "start the deployed maintenance job and follow it").conflicts([
        "accept",
        "allowRemovals",
        "maxLag",
      ]),
    )
    .option("--dry-run", "say what a pass would do as things stand, without writing")
    .addHelpText("after", examples("maintain", "maintain metrics --dry-run", "maintain --remote"))
    .action((tables: string[], flags: MaintainOptions & { remote?: boolean }, command: Command) =>
      runInProject(command, async (project) =>
        flags.remote
          ? maintainRemotely(project, { ...flags, tables })
          : maintainOutput(await maintain(project, { ...flags, tables }), project.notify),
      ),
    );
}

export function maintainOutput(result: MaintainResult, notify: Project["notify"]) {
  const { tables } = result;
  for (const { table, message, fix } of tables.flatMap(({ warnings }) => warnings))
    notify({ kind: "warning", table, message: `${message}\n${fix.replace(/^/gm, "  ")}` });
  const own = tables.flatMap(({ table, problems }) => problems.map((problem) => ({ ...problem, table })));
  const summary = tables.length > FEW_TABLES && own.length > 0 ? summaryOf(tables.length, own) : [];
  return { result, lines: maintainLines(result), problems: [...result.problems, ...own], summary };
}

/** So that a page stays readable, and within any limit on its length. */
const MOST_PAGED = 10;

/** What the maintenance job fails with. Its first line is enough for a pager. Empty if nobody is needed. */
export function pageOf(problems: readonly Problem[]): string {
  if (problems.length === 0) return "";
  const shown = problems.slice(0, MOST_PAGED);
  const others = problems.length - shown.length;
  const names = shown.map(({ table, code }) => (table ? `${table} (${code})` : code));
  const headline = `A person is needed: ${names.join(", ")}${others > 0 ? `, and ${others} more in the run's output` : ""}.`;
  const details = shown.map(({ table, message, hint }) =>
    [table ? `${table}: ${message}` : message, hint ?? []].flat().join("\n"),
  );
  return harmless([headline, ...details].join("\n\n"));
}

function maintainLines({ tables, dryRun }: MaintainResult): Line[] {
  return [...tables.map(tableLine), ...(dryRun ? ["Dry run: nothing was written."] : [])];
}

const ENDINGS = { stopped: "needs a person", failed: "failed" };

function tableLine(own: MaintainedTable): Line {
  const { table, outcome, deployment, gate, mirror, waiting, problems } = own;
  const some = (verb: string, amount: number, noun: string) => amount > 0 && `${verb} ${count(amount, noun)}`;
  const done = [
    deployment === "created" ? "deployed" : deployment !== "unchanged" && deployment,
    some("read", own.eventsRead, "event"),
    some("backfilled", own.backfilled, "row"),
    some("removed", own.outdated, "outdated row"),
    isChange(gate) && `${gate} the gate`,
    isChange(mirror) && `${mirror} the mirror`,
    some("cleared", own.cleared, "chunk"),
    some("handed back", own.returned, "late partition"),
    some("recovered", own.recovered, "row"),
    some("sealed", own.sealed, "chunk"),
    some("pruned", own.pruned, "row"),
    own.expired > 0 && `expired ${count(own.expired, "chunk")} (${count(own.expiredRows, "row")})`,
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
