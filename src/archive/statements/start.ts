import { literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import { type Basis, carried } from "./basis.ts";
import { auditSteps, EDITED } from "./edits.ts";
import { type Guarding, guardSteps } from "./guard.ts";
import { keptSteps } from "./kept.ts";
import { CHANGES_STATE, type Draft, STATE_COLUMNS } from "./log.ts";
import { beginningOf, OWN, type Subject } from "./subject.ts";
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

/** The second step of a run: from its survey in `basis`, the entry that starts it, or that says why it stops. */
export function startDraft(subject: Subject, basis: Basis, guard: Guarding, options: StartOptions = {}): Draft {
  const was = basis.field;
  const isFirst = sql`archived = 0 AND ${was("guard_from")} = ${literal(beginningOf(subject.definition))} AND NOT ${was("late")}`;
  const stopsUnless = (passes: boolean | undefined, rule: Sql) => (passes ? nothing : rule);
  const follows = sql`head.state_entry = ${was("follows")}`;
  return {
    steps: [
      basis.step,
      ...workSteps(subject, basis),
      ...keptSteps(subject, basis),
      ...guardSteps(subject, basis, guard),
      ...auditSteps(subject, basis),
      step(sql`archive_now`, sql`SELECT count(*) AS archived, max(${OWN.run}) AS newest FROM ${subject.archive}`),
      step(
        sql`verdict`,
        sql`
          SELECT
            work.*,
            guard.*,
            archived,
            ${literal(LACKS)} || ${cast(sql`missing`, "STRING")} || ' row(s) that the history holds.' AS lack,
            CASE WHEN surplus > 0 THEN ${literal(SURPLUS)} || ${cast(sql`surplus`, "STRING")} || ' of its rows.' END AS excess,
            ${literal(UNREADABLE)} || unreadable || '.' AS oddity,
            CASE
              WHEN ${was("reason")} IS NOT NULL THEN ${was("reason")}
              WHEN ${was("detail")} IS NOT NULL AND newest > (SELECT max(run) FROM ${subject.log} WHERE ${CHANGES_STATE}) THEN 'LOG_DAMAGED'
              WHEN missing > 0 THEN 'ARCHIVE_CHANGED'
              ${stopsUnless(options.skipUnreadable, sql`WHEN unreadable IS NOT NULL THEN 'UNREADABLE_EVENT'`)}
              ${stopsUnless(options.allowRemovals, sql`WHEN objection IS NOT NULL AND NOT (${isFirst}) THEN 'REMOVALS'`)}
            END AS obstacle
          ${basis.from(sql`work`, sql`guard`, sql`audit`, sql`archive_now`)}
        `,
        sql`-- The guard only warns at the first refresh of an empty archive.`,
      ),
    ],
    values: {
      run: sql`coalesce(${was("run")}, head.next_run)`,
      outcome: sql`CASE WHEN obstacle IS NULL AND ${follows} THEN 'started' ELSE 'stopped' END`,
      events_read: sql`coalesce(events, 0)`,
      reason: sql`CASE WHEN ${follows} THEN obstacle ELSE 'OVERTAKEN' END`,
      detail: sql`
        CASE
          WHEN NOT coalesce(${follows}, FALSE) THEN NULL
          WHEN ${was("reason")} IS NOT NULL THEN ${was("detail")}
          WHEN obstacle = 'ARCHIVE_CHANGED' THEN lack
          WHEN obstacle = 'UNREADABLE_EVENT' THEN oddity
          WHEN obstacle = 'REMOVALS' THEN objection
          WHEN obstacle IS NULL THEN nullif(concat_ws(' ', ${was("detail")}, excess, oddity, objection), '')
        END
      `,
      ...carried(basis, ["runner", "started_at", ...STATE_COLUMNS, "resumed"]),
      rows_before: sql`coalesce(${was("rows_before")}, archived)`,
      appends: sql`removes = 0`,
      windows: sql`verdict.windows`,
      removing: sql`verdict.items`,
    },
    from: basis.from(sql`verdict`, sql`head`),
  };
}
