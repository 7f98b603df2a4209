import { id, join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { asText, cast, tryCast, typed } from "../../sql/functions.ts";
import { step, withSteps } from "../../sql/query.ts";
import { FORMAT, revisionOf } from "../definition.ts";
import { type Basis, carried, loggedBasis } from "./basis.ts";
import { columnsDiffer } from "./continuity.ts";
import { archiveColumnsStep, lackingColumns, tallyStep } from "./edits.ts";
import { type Handed, handoverText, JOB_WINDOWS } from "./handover.ts";
import { keepCounts, keepsLost } from "./kept.ts";
import { AUDIT_TO, CHANGES_STATE, NEXT_RUN, partOf, TALLY } from "./log.ts";
import { SEAL_COUNTS, sealsLost } from "./sealed.ts";
import { beginningOf, type Subject } from "./subject.ts";
import { EVERY_TRANSACTION } from "./survey.ts";
import { IS_LONG } from "./trim.ts";
import { COMBINE, windowSteps } from "./windows.ts";

// A job's first task. It decides what `planRun` does for the CLI, and writes nothing.

/** A job's SQL that has this text was written for that definition, and for this release's format. */
export const revisionCheck = (revision: string, basis: Pick<Basis, "field">) =>
  sql`${partOf(basis.field("revision"), "definition")} <> ${literal(revision)} OR ${basis.field("format")} <> ${literal(FORMAT)}`;

/** The second task names the columns of history and archive, and could not say why it fails. So this one raises `failure`. */
export function jobSurveyQuery(subject: Subject, failure: Sql): Sql {
  const basis = loggedBasis(subject.log, CHANGES_STATE);
  const surveyed = sql`
    SELECT
      max(coalesce(obstacle, 'HISTORY_CHANGED')) AS cause,
      max(CASE WHEN obstacle = 'ARCHIVE_CHANGED' THEN fault END) AS detail,
      bool_and(lacking = 0 AND fault IS NULL) AS fits,
      max(
        ${handoverText(handedValues(subject, basis))}
      ) AS text
    FROM judged CROSS JOIN (
      ${lackingColumns(subject.history, subject.definition.columns)}
    ) AS history_columns
  `;
  return withSteps(
    [
      basis.step,
      ...arrivalSteps(subject, basis),
      ledgerStep(subject),
      tallyStep(subject),
      archiveColumnsStep(subject),
      ...judgingSteps(subject, basis),
      step(sql`surveyed`, surveyed),
    ],
    sql`
      SELECT CASE WHEN fits THEN text ELSE ${failure} END AS survey
      FROM (SELECT *, coalesce(cause, 'LOG_DAMAGED') AS reason FROM surveyed) AS stop
    `,
  );
}

/** The one-row relation `work`, from one reading of the history: what lies past the cursor, and the windows of all that is unapplied. */
function arrivalSteps({ history, event, axis, positionType, definition }: Subject, basis: Basis): Sql[] {
  // A column outranks an alias of its name, so this runs on a history that has lost the column too.
  const placed = axis
    ? sql`${typed(null, axis.type)} AS ${axis.column}, ${tryCast(axis.column, axis.type)} AS _coldtier_place`
    : nothing;
  const own = [
    event.change,
    event.position,
    event.xid,
    event.lsn,
    definition.system === "current" ? event.timestamp : nothing,
  ];
  const from = sql`
    FROM (
      SELECT ${join([...own, placed])}
      FROM ${history}
      WHERE ${event.position} > ${basis.value("applied_to", positionType)}
    ) AS unapplied
    CROSS JOIN (SELECT ${cast(sql`read_to`, positionType)} AS _coldtier_cursor FROM basis) AS behind
  `;
  const isNew = sql`${event.position} > _coldtier_cursor`;
  const ofNew = (value: Sql, by: "min" | "max"): [Sql, typeof by] => [
    sql`${COMBINE[by]}(CASE WHEN ${isNew} THEN ${value} END)`,
    by,
  ];
  return windowSteps(axis && { ...axis, column: sql`_coldtier_place` }, from, JOB_WINDOWS.length, {
    arrived: [sql`count_if(${isNew})`, "sum"],
    removes: [sql`count_if(${isNew} AND ${event.removes})`, "sum"],
    last_position: ofNew(event.position, "max"),
    first_at: ofNew(event.timestamp, "min"),
    last_at: ofNew(event.timestamp, "max"),
    low_xid: ofNew(event.xid, "min"),
    high_xid: ofNew(event.xid, "max"),
    low_lsn: ofNew(event.lsn, "min"),
  });
}

/** The one-row relation `ledger`, from one reading of the log. */
function ledgerStep({ log, definition }: Subject): Sql {
  const isOwn = sql`${CHANGES_STATE} AND generation = ${literal(definition.generation)}`;
  const keeps = keepCounts((which) => sql`count(CASE WHEN ${isOwn} AND ${which} THEN 1 END)`);
  return step(
    sql`ledger`,
    sql`
      SELECT
        ${NEXT_RUN} AS next_run,
        ${keeps.lists} AS lists,
        ${keeps.beforeKeeps} AS before_keeps,
        ${SEAL_COUNTS.found} AS seals_found,
        ${SEAL_COUNTS.listed} AS seals_listed,
        ${IS_LONG} AS is_long
      FROM ${log}
    `,
  );
}

/** Ends in the one-row relation `judged`, which has the state's columns too. */
function judgingSteps(subject: Subject, basis: Basis): Sql[] {
  const { history, definition } = subject;
  const leftTally = basis.field(TALLY);
  const revision = basis.field("revision");
  return [
    step(
      sql`counted`,
      sql`
        SELECT
          basis.*,
          arrived, removes, last_position, first_at, last_at, low_xid, high_xid, low_lsn,
          work.windows AS spans,
          (SELECT count(*) FROM ${history}) - coalesce(arrived, 0) - events_seen AS surplus
        FROM work CROSS JOIN basis
      `,
      sql`-- surplus: how many more events lie up to the cursor than did when it was set.`,
    ),
    step(
      sql`judged`,
      sql`
        SELECT
          *,
          outcome = 'started' AND surplus = 0 AND (runner <> 'job' OR resumed) AS resumes,
          CASE WHEN outcome <> 'started' AND ${leftTally} <> tally THEN split_part(${leftTally}, '/', 1) END AS rows_left,
          surplus > 0 AS is_late,
          outcome = 'started' AND rows_before <> archived AS in_doubt,
          outcome <> 'started' AND applied_to = read_to AND last_position IS NULL AND surplus = 0 AS is_level,
          CASE
            WHEN outcome = 'migrating' THEN 'REDEPLOYED'
            WHEN ${revisionCheck(revisionOf(definition), basis)} THEN 'REDEPLOYED'
            WHEN surplus < 0 THEN 'HISTORY_CHANGED'
            WHEN ${columnsDiffer(subject)} THEN 'HISTORY_CHANGED'
            WHEN ${keepsLost({ revision, keeps: sql`keeps` }, { lists: sql`lists`, beforeKeeps: sql`before_keeps` })} THEN 'LOG_DAMAGED'
            WHEN ${sealsLost(revision, { found: sql`seals_found`, listed: sql`seals_listed` })} THEN 'LOG_DAMAGED'
            WHEN fault IS NOT NULL THEN 'ARCHIVE_CHANGED'
          END AS obstacle
        FROM counted AS basis CROSS JOIN ledger CROSS JOIN archive_now CROSS JOIN archive_columns
      `,
    ),
  ];
}

function handedValues({ definition, positionType }: Subject, logged: Basis): Handed {
  const beginning = literal(beginningOf(definition));
  const arrival = (time: Sql) => asText(time, definition.timestampType);
  const unlessLate = (bound: keyof typeof EVERY_TRANSACTION, value: Sql) =>
    sql`CASE WHEN is_late THEN ${literal(BigInt(EVERY_TRANSACTION[bound]))} ELSE ${value} END`;
  const unlessResumed = (column: Sql, value: Sql) =>
    sql`CASE WHEN resumes THEN ${column} ELSE coalesce(${value}, ${column}) END`;
  // Delta skips no file by a MERGE's condition that has a NULL bound, so windows repeat where there are too few.
  const endOf = (window: number, end: number) =>
    sql`split_part(split_part(repeat(spans || ',', ${literal(window)}), ',', ${literal(window)}), '/', ${literal(end)})`;
  return {
    follows: sql`entry`,
    run: unlessResumed(sql`run`, sql`next_run`),
    started_at: sql`now()`,
    reason: sql`obstacle`,
    rows_found: cast(sql`archived`, "STRING"),
    rows_left: sql`rows_left`,
    ...carried({ ...logged, field: id }, ["format", "revision", "generation", "keeps"]),
    origin: sql`coalesce(origin, ${arrival(sql`first_at`)})`,
    applied_to: sql`CASE WHEN is_late THEN ${beginning} ELSE applied_to END`,
    read_to: unlessResumed(sql`read_to`, asText(sql`last_position`, positionType)),
    events_seen: unlessResumed(sql`events_seen`, sql`events_seen + coalesce(arrived, 0) + surplus`),
    newest_at: unlessResumed(sql`newest_at`, arrival(sql`last_at`)),
    [AUDIT_TO]: sql`CASE WHEN (rows_left IS NOT NULL OR in_doubt) AND NOT is_late THEN applied_to ELSE ${beginning} END`,
    guard_from: sql`CASE WHEN is_late THEN ${beginning} ELSE read_to END`,
    // Without a delete among the new events there is nothing for the guard to read.
    first_xid: unlessLate("first_xid", sql`CASE WHEN removes > 0 THEN low_xid END`),
    last_xid: unlessLate("last_xid", sql`high_xid`),
    first_lsn: unlessLate("first_lsn", sql`low_lsn`),
    late: sql`is_late`,
    resumed: sql`coalesce(resumes, FALSE)`,
    rows_before: sql`CASE WHEN resumes THEN rows_before END`,
    ...Object.fromEntries(
      JOB_WINDOWS.flatMap((window) => [
        [`from_${window}`, endOf(window, 1)],
        [`to_${window}`, endOf(window, 2)],
      ]),
    ),
    idle: sql`(is_level AND obstacle IS NULL AND rows_left IS NULL)`,
    tally: sql`tally`,
    seals: sql`(${partOf(sql`revision`, "seals")} <> '')`,
    trims: sql`is_long`,
  };
}
