import type { Place } from "../command.ts";
import { type Dialect, databricks } from "../sql/dialect.ts";
import { id, join, literal, type Sql, sql } from "../sql/fragment.ts";
import { raise } from "../sql/functions.ts";
import { all, withSteps } from "../sql/query.ts";
import type { Definition, Schemas } from "./definition.ts";
import { loggedBasis } from "./statements/basis.ts";
import { jobDoneDraft } from "./statements/done.ts";
import { HANDED_BASIS, handed } from "./statements/handover.ts";
import { jobSurveyQuery } from "./statements/job-survey.ts";
import { appendStatement, byRunner, CHANGES_STATE } from "./statements/log.ts";
import { mergeStatement } from "./statements/merge.ts";
import { jobStartDraft } from "./statements/start.ts";
import { type Guard, type Subject, subjectOf } from "./statements/subject.ts";
import { JOB } from "./statements/survey.ts";
import { trimRunsStatement } from "./statements/trim.ts";
import { STOPS, type StopCode, stopHint, UNCHANGED } from "./stops.ts";

/** The SQL files of a table's two tasks. `survey` is one query, whose result is the parameter of `apply`. */
export type RefreshScripts = Record<"survey" | "apply", string>;

/** The entry that began the surveyed run. Another run of the job may have logged it, if it has the same range. */
const IS_START = all(
  sql`outcome = 'started' AND ${byRunner(JOB)}`,
  ...(["run", "applied_to", "read_to", "events_seen"] as const).map((column) => sql`${id(column)} = ${handed(column)}`),
);

/** A refresh as a job's SQL. A file is cut at every semicolon, and its statements may share no session. */
export function refreshScripts(
  schemas: Schemas,
  definition: Definition,
  guard: Guard = {},
  dialect: Dialect = databricks,
  target?: string,
): RefreshScripts {
  const subject = subjectOf(schemas, definition);
  const { log } = subject;
  const failure = failureOf({ config: { target } }, definition);
  const survey = sql`
    -- Which events are new, where they lie, and whether history and archive are still as the last run left them.
    ${jobSurveyQuery(subject, failure)}
  `;
  const stands = sql`
    NOT ${handed("idle")}
    AND (
      SELECT max(CASE WHEN ${IS_START} THEN run END) = max(run)
      FROM ${log}
      WHERE ${CHANGES_STATE} AND run >= ${handed("run")}
    )
  `;
  const statements = [
    sql`
      -- 1. Now and then, trim old runs from the log. The parameter is the result of the survey task.
      ${trimRunsStatement(subject, handed("trims"))}
    `,
    sql`
      -- 2. Start: let the guard look at what the new events remove.
      -- If another writer has come between the two tasks, this and the later statements write nothing.
      ${appendStatement(log, jobStartDraft(subject, guard))}
    `,
    sql`
      -- 3. Fail the task if the run has stopped.
      ${checkStatement(subject, failure)}
    `,
    sql`
      -- 4. Recompute the rows that the new events touch, and apply the difference in one commit.
      ${mergeStatement(subject, HANDED_BASIS, stands)}
    `,
    sql`
      -- 5. Move the cursor.
      ${appendStatement(log, jobDoneDraft(subject, loggedBasis(log, IS_START)))}
    `,
  ];
  const fileOf = (parts: Sql[]) => `${parts.map((statement) => statement.render(dialect)).join(";\n\n")};\n`;
  return { survey: fileOf([survey]), apply: fileOf(statements) };
}

/** Raises the error for the columns `reason` and `detail`. */
function failureOf(place: Place, { table }: Definition): Sql {
  const messages = Object.entries(STOPS).map(
    ([code, { cause }]) => sql`
      WHEN ${literal(code)} THEN coalesce(detail, ${literal(cause)})
        || ${literal(` ${UNCHANGED} ${stopHint(place, table, code as StopCode)} (${code})`)}
    `,
  );
  const message = sql`
    ${literal(`${table}: `)} || CASE reason
      ${join(messages, "\n")}
    END
  `;
  return raise(message);
}

function checkStatement({ log, definition }: Subject, failure: Sql): Sql {
  const unsurveyed = `${definition.table}: This task got no survey. ${UNCHANGED} Run it together with the task that it depends on.`;
  const last = loggedBasis(log, sql`${CHANGES_STATE} OR ${byRunner(JOB)} AND started_at = ${handed("started_at")}`);
  return withSteps(
    [last.step],
    sql`
      SELECT CASE
        WHEN ${handed("follows")} IS NULL THEN ${raise(literal(unsurveyed))}
        WHEN outcome = 'stopped' THEN ${failure}
      END AS failure
      FROM basis
    `,
  );
}
