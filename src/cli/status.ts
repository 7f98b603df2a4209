import type { Command } from "commander";
import { roughly } from "../duration.ts";
import { type StatusOptions, type StatusResult, status, type TableStatus } from "../health/status.ts";
import type { Tier, TimelineRange } from "../health/timeline.ts";
import type { Lease } from "../lakets/leases.ts";
import { count } from "../text.ts";
import { describeRange, secondsSince } from "../time.ts";
import { examples, runInProject } from "./run.ts";
import { type Line, Styled } from "./terminal.ts";

const TIMELINE_WIDTH = 48;
const MOST_LEASES = 3;

/** In the order in which they win a cell that several share, so that a short gap is never drawn over. */
const TIERS = {
  missing: { mark: "!", label: "missing", style: "red" },
  late: { mark: "*", label: "cold, with late rows in Postgres", style: "yellow" },
  reheated: { mark: "+", label: "re-heated", style: "magenta" },
  dropped: { mark: "?", label: "dropped", style: "yellow" },
  hot: { mark: "#", label: "hot", style: "yellow" },
  cold: { mark: "=", label: "cold", style: "cyan" },
  archived: { mark: "~", label: "archived", style: "cyan" },
} as const satisfies Record<Tier, object>;

const SIDES = { lakebase: "Postgres", lakehouse: "The lakehouse", workspace: "The workspace's jobs" };

export function addStatus(program: Command): void {
  program
    .command("status")
    .description("show where each table's data is, and how far its archive is behind")
    .argument("[table...]", "default: every table")
    .option("--max-lag <duration>", "exit 3 if an archive is further behind, or writes cannot reach it")
    .addHelpText("after", examples("status", "status --max-lag 2h --json"))
    .action((tables: string[], flags: StatusOptions, command: Command) =>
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
        return { result, lines: statusLines(result), problems };
      }),
    );
}

export function statusLines({ tables, read }: StatusResult): Line[] {
  if (tables.length === 0) return read.length > 0 ? ["No table is synced or archived yet."] : [];
  const drawn = new Set(tables.flatMap(({ timeline }) => timeline.map((range) => range.tier)));
  const legend = (["hot", "cold", "late", "reheated", "missing", "dropped", "archived"] as const)
    .filter((tier) => drawn.has(tier))
    .flatMap((tier) => [new Styled(TIERS[tier].mark, TIERS[tier].style), ` ${TIERS[tier].label}   `]);
  return [
    ...tables.flatMap((table) => tableLines(table, read.includes("workspace"))),
    ...(drawn.size > 0 ? ["", [...legend, ". no chunk"]] : []),
  ];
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

function archiveText({ archive, behind }: TableStatus): string {
  if (archive === "behind" && behind)
    return `archive ${roughly(behind.seconds)} behind (${count(behind.events, "event")})`;
  if (archive === "blocked") return "archive blocked";
  return { current: "archive up to date", undeployed: "no archive" }[archive as string] ?? "archive unknown";
}

function timelineLine(ranges: readonly TimelineRange[]): Line {
  const [first = "", last = ""] = [ranges[0]?.from, ranges.at(-1)?.to];
  const start = Date.parse(first);
  const step = Math.max(1, Date.parse(last) - start) / TIMELINE_WIDTH;
  const cells: (Tier | undefined)[] = Array(TIMELINE_WIDTH).fill(undefined);
  for (const tier of (Object.keys(TIERS) as Tier[]).reverse()) {
    for (const range of ranges.filter((each) => each.tier === tier)) {
      const from = Math.min(Math.round((Date.parse(range.from) - start) / step), TIMELINE_WIDTH - 1);
      cells.fill(tier, from, Math.max(from + 1, Math.round((Date.parse(range.to) - start) / step)));
    }
  }
  // Ranges shorter than a cell may have been drawn over. Each still gets one, in order.
  let reached = -1;
  for (const [index, { tier, from }] of ranges.length <= TIMELINE_WIDTH ? ranges.entries() : []) {
    const own = Math.round((Date.parse(from) - start) / step);
    reached = Math.min(Math.max(own, reached + 1), TIMELINE_WIDTH - (ranges.length - index));
    cells[reached] = tier;
  }
  const marks = cells.map((tier) => (tier ? new Styled(TIERS[tier].mark, TIERS[tier].style) : "."));
  return [`  ${first.slice(0, 10)} `, ...marks, ` ${last.slice(0, 10)}`];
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
