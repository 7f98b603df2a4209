import { hasCode, messageOf, toProblem } from "../errors.ts";
import type { Project } from "../project.ts";
import { literal, qualified, sql } from "../sql/fragment.ts";
import { typed } from "../sql/functions.ts";
import { isoTime } from "../time.ts";
import { anyRow } from "./any-row.ts";
import { booksOf, outputsOf } from "./definition.ts";
import {
  appendStatement,
  byRunner,
  type Draft,
  type Entry,
  IS_EDIT,
  JOB,
  lastEntryQuery,
  newRunner,
} from "./statements/log.ts";
import type { Subject } from "./statements/subject.ts";
import { trimStatement } from "./statements/trim.ts";
import { overtaken } from "./stops.ts";

/** One refresh, as the log has it. */
export interface Run {
  run: number;
  outcome: "done" | "stopped" | "failed";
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
  const which = outcome ? sql`outcome = 'done'` : sql`outcome IN ('done', 'stopped', 'failed')`;
  const [entry] = (await (
    await project.lakehouse()
  ).query(lastEntryQuery(log, sql`${which} AND NOT ${IS_EDIT}`), project)) as Entry[];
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

/** Appends a run's entry, and returns it. It is OVERTAKEN if the draft's conditions fail. */
export async function logRun(project: Project, subject: Subject, runner: string, draft: Draft): Promise<Entry> {
  const lakehouse = await project.lakehouse();
  await lakehouse.query(appendStatement(subject.log, draft), project);
  const [entry] = await lakehouse.query(lastEntryQuery(subject.log, byRunner(runner)), project);
  if (!entry) throw overtaken(project, subject.definition.table);
  return entry as Entry;
}

/** Logs a run that an error ended, unless that is the guard's, which has logged it with its events. */
export async function logEnd(project: Project, table: string, error: unknown): Promise<void> {
  if (!hasCode(error, "REMOVALS")) await logStop(project, table, error, null);
}

/** It is only a record, so failing to write it must not hide the error itself. */
export async function logStop(project: Project, table: string, error: unknown, events: string | null): Promise<void> {
  const { log } = booksOf(project, table);
  const { code, kind, message } = toProblem(error);
  const values = {
    run: sql`(SELECT coalesce(max(run), 0) + 1 FROM ${log} WHERE outcome = 'done')`,
    runner: literal(newRunner()),
    outcome: literal(kind === "check" ? "stopped" : "failed"),
    started_at: sql`now()`,
    events_read: typed(events, "BIGINT"),
    reason: literal(code),
    detail: literal(message),
  };
  await (await project.lakehouse()).query(appendStatement(log, { values }), project).catch(() => {});
}

/** A log that stays long for now harms nothing, so a trim that fails holds up no other work. */
export async function trimLog(project: Project, subject: Subject): Promise<void> {
  await (await project.lakehouse()).query(trimStatement(subject), project).catch((error) => {
    if (hasCode(error, "LAKEHOUSE_CONFLICT")) return;
    if (!hasCode(error, "LAKEHOUSE_FAILED")) throw error;
    project.notify({
      kind: "warning",
      table: subject.definition.table,
      message: `Could not trim the refresh log: ${messageOf(error)}`,
    });
  });
}
