import type { Place } from "../command.ts";
import { type Dialect, databricks } from "../sql/dialect.ts";
import { join, literal, type Sql, sql } from "../sql/fragment.ts";
import { raise } from "../sql/functions.ts";
import { step, withSteps } from "../sql/query.ts";
import { type Definition, revisionOf, type Schemas } from "./definition.ts";
import { changeSteps } from "./statements/changes.ts";
import { guardSteps, isFirstLoad } from "./statements/guard.ts";
import { pendingSteps } from "./statements/kinds.ts";
import { appendStatement, JOB } from "./statements/log.ts";
import { doneDraft, mergeStatement } from "./statements/merge.ts";
import { HANDED, handoverText, JOB_WINDOWS, spanOf } from "./statements/plan.ts";
import { sideSteps } from "./statements/sides.ts";
import { type Guard, subjectOf } from "./statements/subject.ts";
import { isOriginGone, surveySteps } from "./statements/survey.ts";
import { STOPS, type StopCode, stopHint, UNCHANGED } from "./stops.ts";

/** The SQL files of a table's two tasks. `survey` is one query, whose result is the parameter of `apply`. */
export type RefreshScripts = Record<"survey" | "apply", string>;

/** A job's SQL that has this text was written for that definition, and for this release's format. */
export const revisionCheck = (definition: Definition) =>
  sql`${HANDED.value("revision")} <> ${literal(revisionOf(definition))}`;

/** A refresh as a job's SQL. A file is cut at every semicolon, and its statements may share no session. */
export function refreshScripts(
  schemas: Schemas,
  definition: Definition,
  guard: Guard = {},
  dialect: Dialect = databricks,
  target?: string,
): RefreshScripts {
  const subject = subjectOf(schemas, definition);
  const { table } = definition;
  const { value } = HANDED;
  const span = spanOf(subject, HANDED);
  const failure = (...codes: StopCode[]) => failureOf({ config: { target } }, table, codes);

  // The second task names the columns of history and archive, and could not say why it fails. So this one does.
  const survey = sql`
    -- 1. Which events are new, where they lie, and whether history and archive are still as the last run left them.
    ${withSteps(
      surveySteps(subject, guard, {}, JOB_WINDOWS),
      sql`
        SELECT CASE WHEN fits THEN ${handoverText()} ELSE ${raise(failure("REDEPLOYED", "HISTORY_CHANGED", "ARCHIVE_CHANGED", "LOG_DAMAGED"))} END AS survey
        FROM (SELECT 1 AS one) AS always LEFT JOIN survey ON TRUE
      `,
    )}
  `;

  const verdict = step(
    sql`verdict`,
    sql`
      SELECT
        objection,
        CASE
          WHEN ${revisionCheck(definition)} THEN 'REDEPLOYED'
          WHEN ${isOriginGone(subject, value("origin"))} THEN 'HISTORY_CHANGED'
          WHEN ${value("reason")} IS NOT NULL THEN ${value("reason")}
          WHEN meets_import OR meets_keep THEN 'BEYOND_THE_JOB'
          WHEN stops THEN 'REMOVALS'
        END AS reason
      FROM guard
    `,
  );
  const when = sql`(${value("may_remove")} OR ${value("has_imports")})`;
  const stop = appendStatement(subject.log, {
    steps: [
      ...pendingSteps(subject, span),
      ...guardSteps(subject, span, guard, isFirstLoad(value("applied_to"), value("rows_before")), { when }),
      verdict,
    ],
    values: {
      runner: literal(JOB),
      outcome: sql`'stopped'`,
      reason: sql`reason`,
      detail: sql`CASE reason WHEN 'REMOVALS' THEN objection WHEN 'BEYOND_THE_JOB' THEN ${value("detail")} END`,
      run: value("run"),
      started_at: value("started_at"),
      events_read: value("events_read"),
    },
    rest: sql`CROSS JOIN verdict WHERE reason IS NOT NULL`,
  });

  const unsurveyed = `${table}: This task got no survey. ${UNCHANGED} Run it together with the task that it depends on.`;
  const merge = mergeStatement(subject, HANDED, {
    steps: [...pendingSteps(subject, span), ...sideSteps(subject, span), ...changeSteps(subject)],
    stop: sql`
      SELECT ${failure("REDEPLOYED", "HISTORY_CHANGED", "UNREADABLE_EVENT", "REMOVALS", "BEYOND_THE_JOB", "LOG_DAMAGED")} AS failure
      FROM ${subject.log} WHERE outcome = 'stopped' AND started_at = ${value("started_at")}
      UNION ALL
      SELECT ${literal(unsurveyed)} WHERE ${value("applied_to")} + ${value("base")} IS NULL
    `,
  });

  const statements = [
    sql`
      -- 2. Let the guard weigh what the new events remove, and log the run if it has to stop. The parameter is the result of the survey.
      ${stop}
    `,
    sql`
      -- 3. Fail if the run has stopped. Else apply the events and move the cursor, in one commit.
      ${merge}
    `,
    sql`
      -- 4. Log the run.
      ${appendStatement(subject.log, doneDraft(subject, HANDED, JOB))}
    `,
  ];
  const fileOf = (parts: Sql[]) => `${parts.map((statement) => statement.render(dialect)).join(";\n\n")};\n`;
  return { survey: fileOf([survey]), apply: fileOf(statements) };
}

/** The error's text for the columns `reason` and `detail`. The last code is for any other reason. */
function failureOf(place: Place, table: string, codes: readonly StopCode[]): Sql {
  const messages = codes.map((code) => {
    const cause = literal(STOPS[code].cause);
    const isDetailed = code === "REMOVALS" || code === "ARCHIVE_CHANGED" || code === "BEYOND_THE_JOB";
    const text = sql`${isDetailed ? sql`coalesce(detail, ${cause})` : cause} || ${literal(` ${UNCHANGED} ${stopHint(place, table, code)} (${code})`)}`;
    return code === codes.at(-1) ? sql`ELSE ${text}` : sql`WHEN ${literal(code)} THEN ${text}`;
  });
  return sql`
    ${literal(`${table}: `)} || CASE reason
      ${join(messages, "\n")}
    END
  `;
}
