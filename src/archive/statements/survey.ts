import { literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { step } from "../../sql/query.ts";
import { revisionOf } from "../definition.ts";
import { columnsDiffer, historyNowSteps } from "./continuity.ts";
import { type Basis, carried, type Draft } from "./log.ts";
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
  const beginning = literal(beginningOf(definition));
  const isJob = run.runner === JOB;
  const othersRun = isJob ? sql` AND (basis.runner <> 'job' OR basis.resumed)` : nothing;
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
            basis.outcome = 'started' AND surplus = 0${othersRun} AS resumes,
            CASE
              WHEN basis.outcome = 'migrating' OR basis.revision <> ${literal(revisionOf(definition))} THEN 'REDEPLOYED'
              WHEN overwritten THEN 'HISTORY_CHANGED'
              ${reshaped}
            END AS obstacle
          FROM history_now CROSS JOIN basis
        `,
      ),
    ],
    values: {
      run: sql`CASE WHEN resumes THEN basis.run END`,
      runner: literal(run.runner),
      outcome: sql`'surveyed'`,
      started_at: sql`now()`,
      reason: sql`obstacle`,
      ...carried(["format", "revision", "generation", "keeps"]),
      origin: sql`coalesce(basis.origin, oldest_at)`,
      applied_to: sql`CASE WHEN survey.${fromScratch} THEN ${beginning} ELSE basis.applied_to END`,
      read_to: unlessResumed(sql`basis.read_to`, sql`coalesce(survey.read_to, basis.read_to)`),
      events_seen: sql`basis.events_seen + ${unlessResumed(sql`0`, sql`events + surplus`)}`,
      newest_at: unlessResumed(sql`basis.newest_at`, sql`coalesce(survey.newest_at, basis.newest_at)`),
      follows: sql`basis.entry`,
      guard_from: unlessLate(sql`basis.read_to`, beginning),
      // Without a delete among the new events there is nothing for the guard to read.
      first_xid: unlessLate(sql`CASE WHEN removes > 0 THEN survey.first_xid END`, sql`-4294967296`),
      last_xid: unlessLate(sql`survey.last_xid`, sql`9223372036854775807`),
      first_lsn: unlessLate(sql`survey.first_lsn`, sql`0`),
      late: sql`survey.late`,
      resumed: sql`resumes`,
      rows_before: sql`CASE WHEN resumes THEN basis.rows_before END`,
    },
    from: isJob ? sql`FROM survey CROSS JOIN basis CROSS JOIN head` : sql`FROM survey CROSS JOIN basis`,
  };
}
