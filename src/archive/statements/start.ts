import { literal, nothing, sql } from "../../sql/fragment.ts";
import { step } from "../../sql/query.ts";
import { type Basis, carried } from "./basis.ts";
import { guardSteps } from "./guard.ts";
import { type Draft, STATE_COLUMNS } from "./log.ts";
import { beginningOf, type Guard, type Subject } from "./subject.ts";
import { workSteps } from "./windows.ts";

/** What to do when the guard objects. Without one, the refresh stops. */
export type Removals = "allow" | "keep";

export const UNREADABLE = "The history has an event with ";

/** The second step of a run: from its survey in `basis`, the entry that starts it, or that says why it stops. */
export function startDraft(
  subject: Subject,
  basis: Basis,
  guard: Guard,
  { removals, skipUnreadable }: { removals?: Removals | undefined; skipUnreadable?: boolean | undefined } = {},
): Draft {
  const was = basis.field;
  const keeps = removals === "keep" ? sql`objection IS NOT NULL` : undefined;
  const isFirst = sql`archived = 0 AND ${was("guard_from")} = ${literal(beginningOf(subject.definition))} AND NOT ${was("late")}`;
  return {
    steps: [
      basis.step,
      ...workSteps(subject, basis),
      ...guardSteps(subject, basis, guard),
      step(sql`archive_now`, sql`SELECT count(*) AS archived FROM ${subject.archive}`),
      step(
        sql`verdict`,
        sql`
          SELECT
            work.*,
            guard.*,
            archived,
            CASE
              WHEN ${was("reason")} IS NOT NULL THEN ${was("reason")}
              ${skipUnreadable ? nothing : sql`WHEN unreadable IS NOT NULL THEN 'UNREADABLE_EVENT'`}
              WHEN ${removals ? sql`FALSE` : sql`objection IS NOT NULL AND NOT (${isFirst})`} THEN 'REMOVALS'
            END AS obstacle
          ${basis.from(sql`work`, sql`guard`, sql`archive_now`)}
        `,
        sql`-- The guard only warns at the first refresh of an empty archive.`,
      ),
    ],
    values: {
      run: sql`coalesce(${was("run")}, head.next_run)`,
      outcome: sql`CASE WHEN obstacle IS NULL AND head.state_entry = ${was("follows")} THEN 'started' ELSE 'stopped' END`,
      events_read: sql`coalesce(events, 0)`,
      reason: sql`CASE WHEN head.state_entry = ${was("follows")} THEN obstacle ELSE 'OVERTAKEN' END`,
      detail: sql`CASE WHEN ${was("reason")} IS NULL THEN coalesce(${literal(UNREADABLE)} || unreadable || '.', objection) END`,
      ...carried(basis, ["runner", "started_at", ...STATE_COLUMNS, "resumed"]),
      rows_before: sql`coalesce(${was("rows_before")}, archived)`,
      appends: sql`removes = 0`,
      windows: sql`verdict.windows`,
      removing: sql`verdict.removing`,
      // Part of a kept transaction may have been applied already, so keeping recomputes everything.
      ...(keeps && {
        kept: sql`CASE WHEN ${keeps} THEN offending END`,
        keeps: sql`${was("keeps")} OR ${keeps}`,
        applied_to: sql`CASE WHEN ${keeps} THEN ${literal(beginningOf(subject.definition))} ELSE ${was("applied_to")} END`,
      }),
    },
    from: basis.from(sql`verdict`, sql`head`),
  };
}
