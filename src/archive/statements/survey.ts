import { literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { step } from "../../sql/query.ts";
import { revisionOf } from "../definition.ts";
import { type Basis, carried } from "./basis.ts";
import { columnsDiffer, historyNowSteps } from "./continuity.ts";
import { archiveColumnsStep, describeEdit, lackingColumns, tallyStep } from "./edits.ts";
import { keepsLost } from "./kept.ts";
import { AUDIT_TO, CHANGES_STATE, type Draft, TALLY } from "./log.ts";
import { beginningOf, type Subject } from "./subject.ts";

export const JOB = "job";

/** The guard's bounds at their widest. */
export const EVERY_TRANSACTION = { first_xid: "-4294967296", last_xid: "9223372036854775807", first_lsn: "0" };

const DETAIL = sql`CASE WHEN obstacle IS NULL THEN edit WHEN obstacle = 'ARCHIVE_CHANGED' THEN fault END`;

/**
 * The first step of a run: from the state in `basis`, the range of events that the run will apply.
 *
 * An unfinished run's MERGE may still be on its way. A later range could leave nothing to write, and so nothing for it
 * to conflict with, and it would then bring back removed rows. So its range is applied first, as it is: of two MERGEs
 * that make the same changes, Delta lets one through. Only a job skips this for its own runs, which seldom overlap.
 *
 * A job's later statements name the columns of history and archive, and could not say why they fail without them. So
 * there this one raises `failure`.
 */
export function surveyDraft(
  subject: Subject,
  basis: Basis,
  run: { runner: string; full?: boolean | undefined; failure?: Sql },
): Draft {
  const { definition } = subject;
  const was = basis.field;
  const beginning = literal(beginningOf(definition));
  const isJob = run.runner === JOB;
  const othersRun = isJob ? sql` AND (${was("runner")} <> 'job' OR ${was("resumed")})` : nothing;
  const reshaped = isJob ? sql`WHEN ${columnsDiffer(subject)} THEN 'HISTORY_CHANGED'` : nothing;
  // The CLI has checked this in reading the state.
  const trimmed = isJob
    ? sql`WHEN ${keepsLost({ revision: was("revision"), keeps: was("keeps") }, (count) => sql`(SELECT ${count} FROM state_entries)`)} THEN 'LOG_DAMAGED'`
    : nothing;
  const unfinished = sql`${was("outcome")} = 'started'`;
  const fromScratch = run.full ? sql`late OR NOT resumes` : sql`late`;
  const unlessResumed = (kept: Sql, advanced: Sql) => sql`CASE WHEN resumes THEN ${kept} ELSE ${advanced} END`;
  const unlessLate = (bound: Sql, ifLate: Sql) => sql`CASE WHEN survey.late THEN ${ifLate} ELSE ${bound} END`;
  const widest = (bound: keyof typeof EVERY_TRANSACTION) => literal(BigInt(EVERY_TRANSACTION[bound]));

  return {
    steps: [
      basis.step,
      ...historyNowSteps(subject, basis),
      tallyStep(subject),
      archiveColumnsStep(subject),
      isJob
        ? step(
            sql`state_entries`,
            sql`SELECT * FROM ${subject.log} WHERE ${CHANGES_STATE} AND generation = ${literal(definition.generation)}`,
          )
        : nothing,
      step(
        sql`survey`,
        sql`
          SELECT
            history_now.*,
            surplus > 0 AS late,
            ${unfinished} AND surplus = 0${othersRun} AS resumes,
            CASE WHEN NOT ${unfinished} AND ${was(TALLY)} <> tally THEN
              ${describeEdit(was(TALLY))}
            END AS edit,
            ${unfinished} AND ${was("rows_before")} <> archived AS in_doubt,
            fault,
            CASE
              WHEN ${was("outcome")} = 'migrating' OR split_part(${was("revision")}, '.', 1) <> ${literal(revisionOf(definition))} THEN 'REDEPLOYED'
              WHEN overwritten THEN 'HISTORY_CHANGED'
              ${reshaped}
              ${trimmed}
              WHEN fault IS NOT NULL THEN 'ARCHIVE_CHANGED'
            END AS obstacle
          ${basis.from(sql`history_now`, sql`archive_now`, sql`archive_columns`)}
        `,
      ),
      run.failure ? failureStep(subject, run.failure) : nothing,
    ],
    values: {
      run: sql`CASE WHEN resumes THEN ${was("run")} END`,
      runner: literal(run.runner),
      outcome: sql`'surveyed'`,
      started_at: sql`now()`,
      reason: run.failure ? sql`coalesce((SELECT max(failure) FROM failed), obstacle)` : sql`obstacle`,
      detail: DETAIL,
      [AUDIT_TO]: run.full
        ? beginning
        : sql`CASE WHEN (edit IS NOT NULL OR in_doubt) AND NOT survey.late THEN ${was("applied_to")} ELSE ${beginning} END`,
      ...carried(basis, ["format", "revision", "generation", "keeps"]),
      origin: sql`coalesce(${was("origin")}, oldest_at)`,
      applied_to: sql`CASE WHEN survey.${fromScratch} THEN ${beginning} ELSE ${was("applied_to")} END`,
      read_to: unlessResumed(was("read_to"), sql`coalesce(survey.read_to, ${was("read_to")})`),
      events_seen: sql`${was("events_seen")} + ${unlessResumed(sql`0`, sql`events + surplus`)}`,
      newest_at: unlessResumed(was("newest_at"), sql`coalesce(survey.newest_at, ${was("newest_at")})`),
      follows: was("entry"),
      guard_from: unlessLate(was("read_to"), beginning),
      // Without a delete among the new events there is nothing for the guard to read.
      first_xid: unlessLate(sql`CASE WHEN removes > 0 THEN survey.first_xid END`, widest("first_xid")),
      last_xid: unlessLate(sql`survey.last_xid`, widest("last_xid")),
      first_lsn: unlessLate(sql`survey.first_lsn`, widest("first_lsn")),
      late: sql`survey.late`,
      resumed: sql`resumes`,
      rows_before: sql`CASE WHEN resumes THEN ${was("rows_before")} END`,
    },
    from: isJob ? basis.from(sql`survey`, sql`head`) : basis.from(sql`survey`),
  };
}

function failureStep({ history, definition }: Subject, failure: Sql): Sql {
  return step(
    sql`failed`,
    sql`
      SELECT CASE WHEN lacking > 0 OR fault IS NOT NULL THEN ${failure} END AS failure
      FROM (SELECT coalesce(obstacle, 'HISTORY_CHANGED') AS reason, ${DETAIL} AS detail, fault FROM survey) AS stop
      CROSS JOIN (
        ${lackingColumns(history, definition.columns)}
      ) AS history_columns
    `,
  );
}
