import type { Command } from "commander";
import { type Place, command as suggested } from "../command.ts";
import { roughly } from "../duration.ts";
import { type StatusOptions, type StatusResult, status, type TableStatus } from "../health/status.ts";
import type { Lease } from "../lakets/leases.ts";
import { count } from "../text.ts";
import { describeRange, secondsSince, shortTime } from "../time.ts";
import { examples, runInProject } from "./run.ts";
import { FEW_TABLES, summaryOf } from "./summary.ts";
import { table as columns, type Line, Styled } from "./terminal.ts";
import { legendOf, timelineLine } from "./timeline.ts";

const MOST_LEASES = 3;

const SIDES = { lakebase: "Postgres", lakehouse: "The lakehouse", workspace: "The workspace's jobs" };

export function addStatus(program: Command): void {
  program
    .command("status")
    .description("show where each table's data is, and how far its archive is behind")
    .argument("[table...]", "default: every table")
    .option("--max-lag <duration>", "exit 3 if an archive is further behind, or writes cannot reach it")
    .option("--timelines", `draw every table's timeline, also where there are more than ${FEW_TABLES}`)
    .addHelpText("after", examples("status", "status --max-lag 2h --json"))
    .action((tables: string[], flags: StatusOptions & { timelines?: boolean }, command: Command) =>
      runInProject(command, async (project) => {
        const result = await status(project, { ...flags, tables });
        // A monitor must not take what it cannot see to be well. The jobs have no part in its verdict.
        const isFatal = (side: string) =>
          flags.maxLag === undefined ? side === "lakehouse" && !result.read.includes("lakebase") : side !== "workspace";
        for (const { side, message, hint } of result.unreachable.filter(({ side }) => !isFatal(side))) {
          project.notify({
            kind: "warning",
            message: `${SIDES[side]} could not be read. ${message} ${hint ?? ""}`.trim(),
          });
        }
        const problems = [
          ...result.unreachable.filter(({ side }) => isFatal(side)),
          ...[result, ...result.tables].map(({ problem }) => problem),
        ];
        const lines = statusLines(result, { timelines: flags.timelines || tables.length > 0 });
        return { result, lines, problems, summary: statusSummary(project, result) };
      }),
    );
}

export function statusLines({ tables, read }: StatusResult, { timelines = false } = {}): Line[] {
  if (tables.length === 0) return read.length > 0 ? ["No table is synced or archived yet."] : [];
  if (tables.length > FEW_TABLES && !timelines) return briefLines(tables, read.includes("workspace"));
  return [
    ...tables.flatMap((table) => tableLines(table, read.includes("workspace"))),
    ...legendOf(tables.flatMap(({ timeline }) => timeline)),
  ];
}

const LONGEST_NAME = 28;

/** A line a table, in 80 columns. Those that need a person come last, next to the summary. */
function briefLines(tables: readonly TableStatus[], hasJobs: boolean): Line[] {
  const sorted = tables.toSorted((a, b) => Number(Boolean(a.concern)) - Number(Boolean(b.concern)));
  const rows = sorted.map(({ table, feed, archive, behind, lastRefresh, job, concern }) => [
    concern ? "!" : "",
    table.length > LONGEST_NAME ? `${table.slice(0, 12)}..${table.slice(14 - LONGEST_NAME)}` : table,
    feed,
    archive === "behind" && behind ? `${roughly(behind.seconds)} behind` : archive,
    lastRefresh?.outcome === "done" ? ago(lastRefresh.loggedAt) : (lastRefresh?.outcome ?? "never"),
    ...(hasJobs
      ? [job?.paused ? "paused" : job ? (job.lastRun?.state.toLowerCase().slice(0, 8) ?? "not run") : "none"]
      : []),
  ]);
  const [header = "", ...lines] = columns(
    ["", "table", "feed", "archive", "refreshed", ...(hasJobs ? ["job"] : [])],
    rows,
  );
  return [header, ...lines.map((line) => (line.startsWith("!") ? [new Styled(line, "red")] : line))];
}

/** It says that all is well only if it could see every side. */
function statusSummary(place: Place, { tables, unreachable }: StatusResult): Line[] {
  const sick = tables.flatMap(({ table, concern }) => (concern ? [{ ...concern, table }] : []));
  if (sick.length === 0 && (tables.length < 2 || unreachable.length > 0)) return [];
  const next = `To see why, and what to do: ${suggested(place, "doctor", sick.length === 1 ? sick[0]?.table : undefined)}`;
  return ["", ...summaryOf(tables.length, sick, next)];
}

const ago = (time: string) => `${roughly(secondsSince(time))} ago`;

function tableLines(status: TableStatus, hasJobs: boolean): Line[] {
  const { table, feed, lastRefresh, job, leases, timeline } = status;
  const outcome = lastRefresh?.outcome === "done" ? "refreshed" : `refresh ${lastRefresh?.outcome}`;
  const lastJob = job?.lastRun
    ? `job ${job.lastRun.state.toLowerCase()} ${ago(job.lastRun.startedAt)}`
    : "job not yet run";
  const facts = [
    feed === "off" ? "sync off" : `feed ${feed}`,
    archiveText(status),
    lastRefresh && `${outcome} ${ago(lastRefresh.loggedAt)}`,
    hasJobs && (job ? `${lastJob}${job.paused ? " (paused)" : ""}` : "no job"),
  ];
  return [
    [new Styled(table, "bold"), `: ${facts.filter(Boolean).join(", ")}`],
    ...(timeline.length > 0 ? [timelineLine(timeline)] : []),
    ...lifeLines(status),
    ...expiryLines(status),
    ...leaseLines(leases),
  ];
}

/** Until a chunk has been dropped or a gate installed, there is nothing to tell. */
function lifeLines({ gate, sealed, shadow, timeline }: TableStatus): string[] {
  if (!gate && sealed.length === 0 && timeline.every(({ tier }) => tier === "hot")) return [];
  const span = describeRange({ from: sealed[0]?.from ?? null, to: sealed.at(-1)?.to ?? null });
  const times = shadow?.tableRows ? ` (${(shadow.rows / shadow.tableRows).toFixed(1)}x the table)` : "";
  const facts = [
    sealed.length > 0 && `sealed ${span}${sealed.length > 1 ? ` with ${count(sealed.length - 1, "gap")}` : ""}`,
    gate && `${gate.cleared} cleared${gate.shut > 0 ? `, ${gate.shut} held` : ""}`,
    shadow && `shadow ${shadow.isEstimate ? "about " : ""}${count(shadow.rows, "row")}${times}`,
  ].filter(Boolean);
  return facts.length > 0 ? [`  ${facts.join(", ")}`] : [];
}

function expiryLines({ expiry, expired, archiveBegins }: TableStatus): string[] {
  if (!expiry && expired.length === 0) return [];
  const facts = [
    archiveBegins ? `archive begins ${shortTime(archiveBegins)}` : "archive empty",
    expiry && `expires after ${expiry.after}${expiry.confirmed ? "" : " (not confirmed)"}`,
  ];
  const next = expiry?.next;
  const when = next && (secondsSince(next.dueAt) >= 0 ? "due now" : `on ${next.dueAt.slice(0, 10)}`);
  return [
    `  ${facts.filter(Boolean).join(", ")}`,
    ...(next ? [`  next to expire: ${describeRange(next)}, ${count(next.rows, "row")}, ${when}`] : []),
  ];
}

function archiveText({ archive, behind }: TableStatus): string {
  if (archive === "behind" && behind)
    return `archive ${roughly(behind.seconds)} behind (${count(behind.events, "event")})`;
  if (archive === "blocked") return "archive blocked";
  return { current: "archive up to date", undeployed: "no archive" }[archive as string] ?? "archive unknown";
}

/** Neighbours that end in the same minute are one line. */
function leaseLines(leases: readonly Lease[]): string[] {
  const runs: Lease[] = [];
  for (const lease of leases) {
    const last = runs.at(-1);
    if (last?.to === lease.from && Math.abs(Date.parse(last.expiresAt) - Date.parse(lease.expiresAt)) < 60_000) {
      Object.assign(last, { to: lease.to, rows: last.rows + lease.rows, partial: last.partial || lease.partial });
    } else runs.push({ ...lease });
  }
  const lines = runs.slice(0, MOST_LEASES).map((lease) => {
    const end = `${lease.expiresAt.slice(0, 16)}Z`;
    const ending = lease.ended
      ? `ended ${end} (not yet evicted)`
      : `ends ${end} (in ${roughly(-secondsSince(lease.expiresAt))})`;
    return `  lease ${describeRange(lease)}, ${count(lease.rows, "row")}${lease.partial ? " (part)" : ""}, ${ending}`;
  });
  return runs.length > MOST_LEASES
    ? [...lines, `  and ${count(runs.length - MOST_LEASES, "more lease")} (see --json)`]
    : lines;
}
