import type { Place } from "../command.ts";
import { type Dialect, databricks } from "../sql/dialect.ts";
import { join, literal, type Sql, sql } from "../sql/fragment.ts";
import { raise } from "../sql/functions.ts";
import { withSteps } from "../sql/query.ts";
import type { Definition, Schemas } from "./definition.ts";
import { type Basis, loggedBasis } from "./statements/basis.ts";
import { runStands } from "./statements/continuity.ts";
import { jobDoneDraft } from "./statements/done.ts";
import { appendStatement, byRunner } from "./statements/log.ts";
import { mergeStatement } from "./statements/merge.ts";
import { jobStartDraft } from "./statements/start.ts";
import { type Guard, subjectOf } from "./statements/subject.ts";
import { JOB, jobSurveyDraft } from "./statements/survey.ts";
import { trimRunsStatement } from "./statements/trim.ts";
import { STOPS, type StopCode, stopHint, UNCHANGED } from "./stops.ts";

/**
 * A refresh as a job's SQL file. The file is cut at every semicolon and its statements may share no session, so each
 * reads from the log what the one before wrote.
 */
export function refreshScript(
  schemas: Schemas,
  definition: Definition,
  guard: Guard = {},
  dialect: Dialect = databricks,
  target?: string,
): string {
  const subject = subjectOf(schemas, definition);
  const { log } = subject;
  const failure = failureOf({ config: { target } }, definition);
  const own = loggedBasis(log, byRunner(JOB));
  const statements = [
    sql`
      -- 1. Survey: which events are new, and whether history and archive are still as the last run left them.
      -- With nothing to do, this entry is the whole run, and the other statements write nothing.
      ${appendStatement(log, jobSurveyDraft(subject, failure))}
    `,
    sql`
      -- 2. Start: find where the new events lie, and let the guard look at what they remove.
      ${appendStatement(log, jobStartDraft(subject, own, guard))}
    `,
    sql`
      -- 3. Fail the task if the run has stopped.
      ${checkStatement(own, failure)}
    `,
    sql`
      -- 4. Recompute the rows that the new events touch, and apply the difference in one commit.
      ${mergeStatement(subject, own, runStands(subject, own))}
    `,
    sql`
      -- 5. Move the cursor, if the MERGE has been through.
      ${appendStatement(log, jobDoneDraft(subject, own))}
    `,
    sql`
      -- 6. Now and then, trim old runs from the log.
      ${trimRunsStatement(subject)}
    `,
  ];
  return `${statements.map((statement) => statement.render(dialect)).join(";\n\n")};\n`;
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

function checkStatement(basis: Basis, failure: Sql): Sql {
  return withSteps(
    [basis.step],
    sql`
      SELECT CASE WHEN outcome = 'stopped' THEN ${failure} END AS failure
      FROM basis
    `,
  );
}
