import type { Project } from "../project.ts";
import { qualified, sql } from "../sql/fragment.ts";
import { isoTime } from "../time.ts";
import { anyRow } from "./any-row.ts";
import { outputsOf } from "./definition.ts";
import { byRunner, IS_EDIT, lastEntryQuery, toEntry } from "./statements/log.ts";
import { JOB } from "./statements/survey.ts";

/** One refresh, as the log has it. */
export interface Run {
  run: number;
  /** `started` is a run that is under way, or that was cut short. */
  outcome: "started" | "done" | "stopped" | "failed";
  runner: "cli" | "job";
  /** ISO 8601, in UTC. */
  startedAt: string;
  loggedAt: string;
  eventsRead: number;
  rowsAdded: number;
  rowsRemoved: number;
  reason?: string | undefined;
  detail?: string | undefined;
}

export function hasRunAsJob(project: Project, table: string): Promise<boolean> {
  return anyRow(project, qualified(outputsOf(project.config.lakehouse, table).log), byRunner(JOB));
}

/** The latest refresh, or the latest with a given outcome. */
export async function lastRun(project: Project, table: string, outcome?: "done"): Promise<Run | undefined> {
  const log = qualified(outputsOf(project.config.lakehouse, table.toLowerCase()).log);
  const which = outcome ? sql`outcome = 'done'` : sql`outcome IN ('started', 'done', 'stopped', 'failed')`;
  const entry = toEntry(
    (await (await project.lakehouse()).query(lastEntryQuery(log, sql`${which} AND NOT ${IS_EDIT}`), project))[0],
  );
  return (
    entry && {
      run: Number(entry.run),
      outcome: entry.outcome as Run["outcome"],
      runner: entry.runner === "job" ? "job" : "cli",
      startedAt: isoTime(entry.started_at ?? ""),
      loggedAt: isoTime(entry.logged_at ?? ""),
      eventsRead: Number(entry.events_read),
      rowsAdded: Number(entry.rows_added),
      rowsRemoved: Number(entry.rows_removed),
      reason: entry.reason ?? undefined,
      detail: entry.detail ?? undefined,
    }
  );
}
