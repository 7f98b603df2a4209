import { literal, type Sql, sql } from "../../sql/fragment.ts";
import { raise } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import { type Basis, carried } from "./basis.ts";
import { tallyStep } from "./edits.ts";
import { HANDED_BASIS, handed } from "./handover.ts";
import { type Draft, type EntryValues, STATE_COLUMNS, TALLY } from "./log.ts";
import { OWN, type Subject } from "./subject.ts";

// The last step of a run: moves the cursor, if the run still stands, so that its MERGE applied.

/** The one-row relations `archive_now` and `own`. */
const countSteps = (subject: Subject, basis: Basis) => [
  tallyStep(subject),
  step(sql`own`, sql`SELECT count(*) AS added FROM ${subject.archive} WHERE ${OWN.run} = ${basis.value("run")}`),
];

/** For a job, whose file gets here only if its MERGE has been through. `started` looks up the entry that began the run. */
export function jobDoneDraft(subject: Subject, started: Basis): Draft {
  return {
    steps: [started.step, ...countSteps(subject, HANDED_BASIS)],
    values: { ...doneValues(started, sql`added`, sql`basis.rows_before + added - archived`), [TALLY]: sql`tally` },
    from: sql`
      FROM head CROSS JOIN archive_now CROSS JOIN own CROSS JOIN basis
      WHERE NOT ${handed("idle")}
        AND head.state_run = basis.run AND coalesce(head.done_run, 0) < basis.run
    `,
  };
}

/** For the CLI, which has seen its MERGE through. */
export function doneDraft(subject: Subject, basis: Basis): Draft {
  const [run, rowsBefore] = [basis.field("run"), basis.field("rows_before")];
  return {
    steps: countSteps(subject, basis),
    values: { ...doneValues(basis, sql`added`, sql`${rowsBefore} + added - archived`), [TALLY]: sql`tally` },
    from: sql`
      FROM head CROSS JOIN archive_now CROSS JOIN own
      WHERE head.state_run = ${run} AND coalesce(head.done_run, 0) < ${run}
    `,
  };
}

/**
 * The same entry from the counts that the MERGE reported. They are the run's only if no other runner has had a hand in
 * it, so it fails if one has. A caller therefore need not read it back.
 */
export function reportedDoneDraft(
  subject: Subject,
  basis: Basis,
  rows: { rowsAdded: number; rowsRemoved: number },
): Draft {
  const moved = raise(literal("Another refresh has written to the log."));
  const left = sql`${basis.field("rows_before")} + ${literal(rows.rowsAdded)} - ${literal(rows.rowsRemoved)}`;
  return {
    steps: [tallyStep(subject)],
    values: {
      ...doneValues(basis, literal(rows.rowsAdded), literal(rows.rowsRemoved)),
      [TALLY]: sql`concat_ws('/', ${left}, by_hand, newest)`,
      entry: sql`CASE WHEN head.state_entry = ${basis.field("entry")} THEN head.next_entry ELSE ${moved} END`,
    },
    from: sql`FROM head CROSS JOIN archive_now`,
  };
}

function doneValues(basis: Basis, added: Sql, removed: Sql): EntryValues {
  return {
    ...carried(basis, ["run", "runner", "started_at", "events_read", "detail", ...STATE_COLUMNS]),
    outcome: sql`'done'`,
    rows_added: added,
    rows_removed: removed,
    applied_to: basis.field("read_to"),
  };
}

/** The one entry of a run whose survey found nothing to do. Without a `tally` to carry on, it takes the archive's. */
export function idleDraft(subject: Subject, survey: Basis, tally: string | null): Draft {
  return {
    steps: tally ? [] : [tallyStep(subject)],
    values: {
      ...doneValues(survey, sql`0`, sql`0`),
      run: sql`head.next_run`,
      events_read: sql`0`,
      [TALLY]: tally ? literal(tally) : sql`(SELECT max(tally) FROM archive_now)`,
    },
    from: sql`FROM head WHERE head.state_entry = ${survey.field("follows")}`,
  };
}
