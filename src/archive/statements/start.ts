import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import { revisionOf } from "../definition.ts";
import { type Basis, carried, knownBasis } from "./basis.ts";
import { isOriginGone } from "./continuity.ts";
import { auditSteps, EDIT_WORDS, EDITED } from "./edits.ts";
import { type Guarding, guardSteps } from "./guard.ts";
import { HANDED_BASIS, handed } from "./handover.ts";
import { revisionCheck } from "./job-survey.ts";
import { keptSteps } from "./kept.ts";
import { CHANGES_STATE, type Draft, type Entry, type EntryValues, STATE_COLUMNS } from "./log.ts";
import { sealedSteps } from "./sealed.ts";
import { beginningOf, OWN, type Subject } from "./subject.ts";
import { JOB } from "./survey.ts";
import { workSteps } from "./windows.ts";

/** What to do with the rows that pending transactions remove. Without one, the guard decides. */
export type Removals = "allow" | "keep";

export interface StartOptions {
  allowRemovals?: boolean | undefined;
  skipUnreadable?: boolean | undefined;
}

/** How the sentences of an entry's `detail` begin, beside the guard's and `EDITED`. */
export const UNREADABLE = "The history has an event with ";
export const SURPLUS = "The history does not account for ";
export const LACKS = `${EDITED}: it lacks `;

// The second step of a run: from its survey, the entry that starts it, or that says why it stops. The first refresh of an
// empty archive is not held to `max_removed`, since its history may have years of deletes.

/** Ends in the one-row relation `findings`. */
function findingSteps(subject: Subject, basis: Basis, guard: Guarding): Sql[] {
  return [
    ...workSteps(subject, basis),
    ...keptSteps(subject, basis),
    ...sealedSteps(subject, basis),
    ...guardSteps(subject, basis, guard),
    ...auditSteps(subject, basis),
    step(sql`archive_now`, sql`SELECT count(*) AS archived, max(${OWN.run}) AS newest FROM ${subject.archive}`),
    step(
      sql`findings`,
      sql`
        SELECT
          work.*,
          guard.*,
          archived,
          missing,
          newest > (SELECT max(run) FROM ${subject.log} WHERE ${CHANGES_STATE}) AS outruns_log,
          ${literal(LACKS)} || ${cast(sql`missing`, "STRING")} || ' row(s) that the history holds.' AS lack,
          CASE WHEN surplus > 0 THEN ${literal(SURPLUS)} || ${cast(sql`surplus`, "STRING")} || ' of its rows.' END AS excess,
          ${literal(UNREADABLE)} || unreadable || '.' AS oddity
        FROM work CROSS JOIN guard CROSS JOIN audit CROSS JOIN archive_now
      `,
    ),
  ];
}

/** From the relation `verdict`: `findings`, with the `obstacle` if there is one, and its `explanation`. */
function workValues(basis: Basis): EntryValues {
  return {
    events_read: sql`coalesce(events, 0)`,
    ...carried(basis, ["started_at", ...STATE_COLUMNS, "resumed"]),
    appends: sql`removes = 0`,
    windows: sql`verdict.windows`,
    removing: sql`verdict.items`,
  };
}

const explanation = (noticed: Sql) => sql`
  WHEN obstacle = 'ARCHIVE_CHANGED' THEN lack
  WHEN obstacle = 'UNREADABLE_EVENT' THEN oddity
  WHEN obstacle = 'REMOVALS' THEN objection
  WHEN obstacle IS NULL THEN nullif(concat_ws(' ', ${join([noticed, sql`excess, oddity, objection, ignored`])}), '')
`;

/**
 * A job's survey may be stale: another writer has come between its tasks, or this task is being tried again. It then logs
 * nothing. With nothing to apply, its entry is the whole run.
 */
export function jobStartDraft(subject: Subject, guard: Guarding): Draft {
  const basis = HANDED_BASIS;
  const reason = handed("reason");
  const [has, left, end] = EDIT_WORDS.map(literal) as [Sql, Sql, Sql];
  const edit = sql`${has} || ${handed("rows_found")} || ${left} || ${handed("rows_left")} || ${end}`;
  const isFirst = sql`archived = 0 AND ${handed("guard_from")} = ${literal(beginningOf(subject.definition))} AND NOT ${handed("late")}`;
  const zeroIfIdle = sql`CASE WHEN idle THEN 0 END`;
  return {
    steps: [
      ...findingSteps(subject, basis, guard),
      step(
        sql`judged`,
        sql`
          SELECT
            *,
            CASE
              WHEN ${revisionCheck(revisionOf(subject.definition), basis)} THEN 'REDEPLOYED'
              WHEN ${reason} = 'REDEPLOYED' THEN 'REDEPLOYED'
              WHEN ${isOriginGone(subject, basis)} THEN 'HISTORY_CHANGED'
              WHEN ${reason} IS NOT NULL THEN ${reason}
              WHEN ${handed("rows_left")} IS NOT NULL AND outruns_log THEN 'LOG_DAMAGED'
              WHEN missing > 0 THEN 'ARCHIVE_CHANGED'
              WHEN unreadable IS NOT NULL THEN 'UNREADABLE_EVENT'
              WHEN removes_old OR objection IS NOT NULL AND NOT (${isFirst}) THEN 'REMOVALS'
            END AS obstacle
          FROM findings
        `,
      ),
      step(
        sql`verdict`,
        sql`
          SELECT
            *,
            obstacle IS NULL AND ${handed("idle")} AS idle,
            CASE
              ${explanation(edit)}
            END AS explanation
          FROM judged
        `,
      ),
    ],
    values: {
      runner: literal(JOB),
      outcome: sql`CASE WHEN idle THEN 'done' WHEN obstacle IS NULL THEN 'started' ELSE 'stopped' END`,
      reason: sql`obstacle`,
      detail: sql`explanation`,
      rows_added: zeroIfIdle,
      rows_removed: zeroIfIdle,
      ...carried(basis, ["run"]),
      ...workValues(basis),
      windows: sql`CASE WHEN idle THEN ${handed("tally")} ELSE verdict.windows END`,
      rows_before: sql`coalesce(${handed("rows_before")}, archived)`,
    },
    from: sql`FROM verdict CROSS JOIN head WHERE head.state_entry = ${handed("follows")}`,
  };
}

/** The CLI has its survey, and so asks only about the obstacles that are still possible. */
export function startDraft(subject: Subject, survey: Entry, guard: Guarding, options: StartOptions): Draft {
  const basis = knownBasis(survey);
  const follows = sql`head.state_entry = ${basis.field("follows")}`;
  const guards = survey.first_xid !== null && !options.allowRemovals;
  const mayBeFirst = survey.guard_from === beginningOf(subject.definition) && survey.late === "false";
  const obstacles = [
    [survey.detail !== null, sql`WHEN outruns_log THEN 'LOG_DAMAGED'`],
    [true, sql`WHEN missing > 0 THEN 'ARCHIVE_CHANGED'`],
    [!options.skipUnreadable, sql`WHEN unreadable IS NOT NULL THEN 'UNREADABLE_EVENT'`],
    [guards && mayBeFirst, sql`WHEN removes_old OR objection IS NOT NULL AND archived > 0 THEN 'REMOVALS'`],
    [guards && !mayBeFirst, sql`WHEN objection IS NOT NULL THEN 'REMOVALS'`],
  ] as const;
  return {
    steps: [
      ...findingSteps(subject, basis, guard),
      step(
        sql`judged`,
        sql`
          SELECT
            *,
            CASE
              ${join(
                obstacles.flatMap(([isPossible, rule]) => (isPossible ? [rule] : [])),
                "\n",
              )}
            END AS obstacle
          FROM findings
        `,
      ),
      step(
        sql`verdict`,
        sql`
          SELECT
            *,
            CASE
              ${explanation(survey.detail === null ? nothing : literal(survey.detail))}
            END AS explanation
          FROM judged
        `,
      ),
    ],
    values: {
      run: survey.run === null ? sql`head.next_run` : basis.field("run"),
      runner: basis.field("runner"),
      outcome: sql`CASE WHEN obstacle IS NULL AND ${follows} THEN 'started' ELSE 'stopped' END`,
      reason: sql`CASE WHEN ${follows} THEN obstacle ELSE 'OVERTAKEN' END`,
      detail: sql`CASE WHEN ${follows} THEN explanation END`,
      ...workValues(basis),
      rows_before: survey.rows_before === null ? sql`archived` : basis.field("rows_before"),
    },
    from: sql`FROM verdict CROSS JOIN head`,
  };
}
