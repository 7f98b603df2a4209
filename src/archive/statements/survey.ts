import { literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { step } from "../../sql/query.ts";
import { revisionOf } from "../definition.ts";
import { type Basis, carried } from "./basis.ts";
import { columnsDiffer, historyNowSteps } from "./continuity.ts";
import type { Draft } from "./log.ts";
import { beginningOf, type Subject } from "./subject.ts";

export const JOB = "job";

/**
 * The first step of a run: from the state in `basis`, the range of events that the run will apply.
 *
 * An unfinished run's MERGE may still be on its way. A later range could leave nothing to write, and so nothing for it
 * to conflict with, and it would then bring back removed rows. So its range is applied first, as it is: of two MERGEs
 * that make the same changes, Delta lets one through. Only a job skips this for its own runs, which never overlap.
 */
export function surveyDraft(
  subject: Subject,
  basis: Basis,
  run: { runner: string; full?: boolean | undefined },
): Draft {
  const { definition } = subject;
  const was = basis.field;
  const beginning = literal(beginningOf(definition));
  const isJob = run.runner === JOB;
  const othersRun = isJob ? sql` AND (${was("runner")} <> 'job' OR ${was("resumed")})` : nothing;
  const reshaped = isJob ? sql`WHEN ${columnsDiffer(subject)} THEN 'HISTORY_CHANGED'` : nothing;
  const fromScratch = run.full ? sql`late OR NOT resumes` : sql`late`;
  const unlessResumed = (kept: Sql, advanced: Sql) => sql`CASE WHEN resumes THEN ${kept} ELSE ${advanced} END`;
  const unlessLate = (bound: Sql, widest: Sql) => sql`CASE WHEN survey.late THEN ${widest} ELSE ${bound} END`;

  return {
    steps: [
      basis.step,
      ...historyNowSteps(subject, basis),
      step(
        sql`survey`,
        sql`
          SELECT
            history_now.*,
            surplus > 0 AS late,
            ${was("outcome")} = 'started' AND surplus = 0${othersRun} AS resumes,
            CASE
              WHEN ${was("outcome")} = 'migrating' OR ${was("revision")} <> ${literal(revisionOf(definition))} THEN 'REDEPLOYED'
              WHEN overwritten THEN 'HISTORY_CHANGED'
              ${reshaped}
            END AS obstacle
          ${basis.from(sql`history_now`)}
        `,
      ),
    ],
    values: {
      run: sql`CASE WHEN resumes THEN ${was("run")} END`,
      runner: literal(run.runner),
      outcome: sql`'surveyed'`,
      started_at: sql`now()`,
      reason: sql`obstacle`,
      ...carried(basis, ["format", "revision", "generation", "keeps"]),
      origin: sql`coalesce(${was("origin")}, oldest_at)`,
      applied_to: sql`CASE WHEN survey.${fromScratch} THEN ${beginning} ELSE ${was("applied_to")} END`,
      read_to: unlessResumed(was("read_to"), sql`coalesce(survey.read_to, ${was("read_to")})`),
      events_seen: sql`${was("events_seen")} + ${unlessResumed(sql`0`, sql`events + surplus`)}`,
      newest_at: unlessResumed(was("newest_at"), sql`coalesce(survey.newest_at, ${was("newest_at")})`),
      follows: was("entry"),
      guard_from: unlessLate(was("read_to"), beginning),
      // Without a delete among the new events there is nothing for the guard to read.
      first_xid: unlessLate(sql`CASE WHEN removes > 0 THEN survey.first_xid END`, sql`-4294967296`),
      last_xid: unlessLate(sql`survey.last_xid`, sql`9223372036854775807`),
      first_lsn: unlessLate(sql`survey.first_lsn`, sql`0`),
      late: sql`survey.late`,
      resumed: sql`resumes`,
      rows_before: sql`CASE WHEN resumes THEN ${was("rows_before")} END`,
    },
    from: isJob ? basis.from(sql`survey`, sql`head`) : basis.from(sql`survey`),
  };
}
