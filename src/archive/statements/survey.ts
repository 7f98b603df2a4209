import { id, join, literal, type Sql, sql } from "../../sql/fragment.ts";
import { asText, cast } from "../../sql/functions.ts";
import { step, withSteps } from "../../sql/query.ts";
import { revisionOf } from "../definition.ts";
import { carried, knownBasis, loggedBasis } from "./basis.ts";
import { columnsDiffer, historyNowSteps } from "./continuity.ts";
import { archiveColumnsStep, EDIT_WORDS, lackingColumns, tallyStep } from "./edits.ts";
import { keepsLost } from "./kept.ts";
import { AUDIT_TO, CHANGES_STATE, type Draft, type Entry, partOf, TALLY } from "./log.ts";
import { sealsLost } from "./sealed.ts";
import { beginningOf, type Subject } from "./subject.ts";

// The first step of a run: the range of events that it will apply. The CLI reads the facts and decides in ../survey.ts.
//
// An unfinished run's MERGE may still be on its way. A later range could leave nothing to write, and so nothing for it
// to conflict with, and it would then bring back removed rows. So its range is applied first, as it is: of two MERGEs
// that make the same changes, Delta lets one through. Only a job skips this for its own runs, which seldom overlap.

export const JOB = "job";

/** The guard's bounds at their widest. */
export const EVERY_TRANSACTION = { first_xid: "-4294967296", last_xid: "9223372036854775807", first_lsn: "0" };

const NUMBERS = ["events", "removes", "surplus", "archived", "first_xid", "last_xid", "first_lsn"] as const;

export type Facts = Record<
  (typeof NUMBERS)[number] | "read_to" | "oldest_at" | "newest_at" | "overwritten" | "tally" | "fault" | "now",
  string | null
>;

/** How history and archive stand against the log's entry `state`. */
export function factsQuery(subject: Subject, state: Entry): Sql {
  return withSteps(
    [...historyNowSteps(subject, knownBasis(state)), tallyStep(subject), archiveColumnsStep(subject)],
    sql`
      SELECT
        ${join(
          NUMBERS.map((name) => sql`${cast(id(name), "STRING")} AS ${id(name)}`),
          ",\n",
        )},
        read_to, oldest_at, newest_at, overwritten, tally, fault,
        ${asText(sql`now()`, "TIMESTAMP")} AS now
      FROM history_now CROSS JOIN archive_now CROSS JOIN archive_columns
    `,
  );
}

/** A job's SQL that has this text was written for that definition, by a release that knows of keeps and seals. */
export const revisionCheck = (revision: string) =>
  sql`${partOf(sql`basis.revision`, "definition")} <> ${literal(revision)}`;

/** A job's later statements name the columns of history and archive, and could not say why they fail. So this one raises `failure`. */
export function jobSurveyDraft(subject: Subject, failure: Sql): Draft {
  const { log, history, definition } = subject;
  const basis = loggedBasis(log, CHANGES_STATE);
  const beginning = literal(beginningOf(definition));
  const leftTally = basis.field(TALLY);
  const [has, left, end] = EDIT_WORDS.map(literal) as [Sql, Sql, Sql];
  const lostKeep = keepsLost(
    { revision: sql`basis.revision`, keeps: sql`basis.keeps` },
    (count) => sql`(SELECT ${count} FROM state_entries)`,
  );
  const zeroIfIdle = sql`CASE WHEN idle THEN 0 END`;
  return {
    steps: [
      basis.step,
      ...historyNowSteps(subject, basis),
      tallyStep(subject),
      archiveColumnsStep(subject),
      step(
        sql`state_entries`,
        sql`SELECT * FROM ${log} WHERE ${CHANGES_STATE} AND generation = ${literal(definition.generation)}`,
      ),
      step(
        sql`found`,
        sql`
          SELECT
            history_now.*,
            surplus > 0 AS late,
            basis.outcome = 'started' AND surplus = 0 AND (basis.runner <> 'job' OR basis.resumed) AS resumes,
            CASE WHEN basis.outcome <> 'started' AND ${leftTally} <> tally THEN
              ${has} || ${cast(sql`archived`, "STRING")} || ${left} || split_part(${leftTally}, '/', 1) || ${end}
            END AS edit,
            basis.outcome = 'started' AND basis.rows_before <> archived AS in_doubt,
            basis.outcome <> 'started' AND basis.applied_to = basis.read_to AND events = 0 AND surplus = 0 AS is_level,
            tally,
            fault,
            CASE
              WHEN basis.outcome = 'migrating' THEN 'REDEPLOYED'
              WHEN ${revisionCheck(revisionOf(definition))} THEN 'REDEPLOYED'
              WHEN overwritten THEN 'HISTORY_CHANGED'
              WHEN ${columnsDiffer(subject)} THEN 'HISTORY_CHANGED'
              WHEN ${lostKeep} THEN 'LOG_DAMAGED'
              WHEN ${sealsLost(log, sql`basis.revision`)} THEN 'LOG_DAMAGED'
              WHEN fault IS NOT NULL THEN 'ARCHIVE_CHANGED'
            END AS obstacle
          FROM history_now CROSS JOIN archive_now CROSS JOIN archive_columns CROSS JOIN basis
        `,
      ),
      step(
        sql`survey`,
        sql`
          SELECT
            *,
            CASE WHEN obstacle IS NULL THEN edit WHEN obstacle = 'ARCHIVE_CHANGED' THEN fault END AS detail,
            is_level AND obstacle IS NULL AND edit IS NULL AS idle
          FROM found
        `,
      ),
      step(
        sql`failed`,
        sql`
          SELECT CASE WHEN lacking > 0 OR fault IS NOT NULL THEN ${failure} END AS failure
          FROM (SELECT coalesce(obstacle, 'HISTORY_CHANGED') AS reason, detail, fault FROM survey) AS stop
          CROSS JOIN (
            ${lackingColumns(history, definition.columns)}
          ) AS history_columns
        `,
      ),
    ],
    values: {
      run: sql`CASE WHEN idle THEN head.next_run WHEN resumes THEN basis.run END`,
      runner: literal(JOB),
      outcome: sql`CASE WHEN idle THEN 'done' ELSE 'surveyed' END`,
      started_at: sql`now()`,
      events_read: zeroIfIdle,
      rows_added: zeroIfIdle,
      rows_removed: zeroIfIdle,
      reason: sql`coalesce((SELECT max(failure) FROM failed), obstacle)`,
      detail: sql`survey.detail`,
      [AUDIT_TO]: sql`CASE WHEN idle THEN tally WHEN (edit IS NOT NULL OR in_doubt) AND NOT survey.late THEN basis.applied_to ELSE ${beginning} END`,
      ...carried(basis, ["format", "revision", "generation", "keeps"]),
      origin: sql`coalesce(basis.origin, oldest_at)`,
      applied_to: sql`CASE WHEN survey.late THEN ${beginning} ELSE basis.applied_to END`,
      read_to: sql`CASE WHEN resumes THEN basis.read_to ELSE coalesce(survey.read_to, basis.read_to) END`,
      events_seen: sql`basis.events_seen + CASE WHEN resumes THEN 0 ELSE events + surplus END`,
      newest_at: sql`CASE WHEN resumes THEN basis.newest_at ELSE coalesce(survey.newest_at, basis.newest_at) END`,
      follows: sql`basis.entry`,
      guard_from: sql`CASE WHEN survey.late THEN ${beginning} ELSE basis.read_to END`,
      // Without a delete among the new events there is nothing for the guard to read.
      first_xid: sql`CASE WHEN survey.late THEN ${widest("first_xid")} WHEN removes > 0 THEN survey.first_xid END`,
      last_xid: sql`CASE WHEN survey.late THEN ${widest("last_xid")} ELSE survey.last_xid END`,
      first_lsn: sql`CASE WHEN survey.late THEN ${widest("first_lsn")} ELSE survey.first_lsn END`,
      late: sql`survey.late`,
      resumed: sql`resumes`,
      rows_before: sql`CASE WHEN resumes THEN basis.rows_before END`,
    },
    from: sql`FROM survey CROSS JOIN head CROSS JOIN basis`,
  };
}

const widest = (bound: keyof typeof EVERY_TRANSACTION) => literal(BigInt(EVERY_TRANSACTION[bound]));
