import { literal, type Sql, sql } from "../../sql/fragment.ts";
import { raise } from "../../sql/functions.ts";
import { step } from "../../sql/query.ts";
import { type Basis, carried } from "./basis.ts";
import { type Draft, type EntryValues, STATE_COLUMNS } from "./log.ts";
import { OWN, type Subject } from "./subject.ts";

/** The last step of a run: moves the cursor, if the run that `basis` started still stands, so that its MERGE applied. */
export function doneDraft({ archive }: Subject, basis: Basis): Draft {
  const run = basis.field("run");
  return {
    steps: [
      basis.step,
      step(
        sql`archive_now`,
        sql`
          SELECT count(*) AS added, (SELECT count(*) FROM ${archive}) AS archived
          FROM ${archive}
          WHERE ${OWN.run} = ${basis.value("run")}
        `,
      ),
    ],
    values: doneValues(basis, sql`added`, sql`${basis.field("rows_before")} + added - archived`),
    from: sql`
      ${basis.from(sql`head`, sql`archive_now`)}
      WHERE ${basis.field("outcome")} = 'started' AND head.state_run = ${run} AND coalesce(head.done_run, 0) < ${run}
    `,
  };
}

/**
 * The same entry from the counts that the MERGE reported. They are the run's only if no other runner has had a hand in
 * it, so it fails if one has. A caller therefore need not read it back.
 */
export function reportedDoneDraft(basis: Basis, rows: { rowsAdded: number; rowsRemoved: number }): Draft {
  const moved = raise(literal("Another refresh has written to the log."));
  return {
    steps: [],
    values: {
      ...doneValues(basis, literal(rows.rowsAdded), literal(rows.rowsRemoved)),
      entry: sql`CASE WHEN head.state_entry = ${basis.field("entry")} THEN head.next_entry ELSE ${moved} END`,
    },
    from: basis.from(sql`head`),
  };
}

function doneValues(basis: Basis, added: Sql, removed: Sql): EntryValues {
  return {
    ...carried(basis, ["run", "runner", "started_at", "events_read", ...STATE_COLUMNS]),
    outcome: sql`'done'`,
    rows_added: added,
    rows_removed: removed,
    applied_to: basis.field("read_to"),
  };
}

/** The one entry of a run whose survey found nothing to do. */
export function idleDraft(survey: Basis): Draft {
  return {
    steps: [],
    values: { ...doneValues(survey, sql`0`, sql`0`), run: sql`head.next_run`, events_read: sql`0` },
    from: sql`${survey.from(sql`head`)} WHERE head.state_entry = ${survey.field("follows")}`,
  };
}
