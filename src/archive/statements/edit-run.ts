import { literal, type Sql, sql } from "../../sql/fragment.ts";
import { typed } from "../../sql/functions.ts";
import { carried, knownBasis } from "./basis.ts";
import { tallyStep } from "./edits.ts";
import { type Draft, type Entry, STATE_COLUMNS, TALLY } from "./log.ts";
import type { Subject } from "./subject.ts";

// The two entries of a run that removes or adds rows without applying events. Should it be cut short, a refresh
// takes it up as one of its own, with nothing to apply, and logs how many rows have gone.

export function editStartDraft(state: Entry, run: { runner: string; purpose: string; rows: string }): Draft {
  const basis = knownBasis(state);
  return {
    steps: [],
    values: {
      run: sql`head.next_run`,
      runner: literal(run.runner),
      outcome: sql`'started'`,
      started_at: sql`now()`,
      events_read: sql`0`,
      detail: literal(run.purpose),
      ...carried(basis, STATE_COLUMNS),
      resumed: sql`FALSE`,
      rows_before: typed(run.rows, "BIGINT"),
    },
    from: sql`FROM head WHERE head.state_entry = ${basis.field("entry")}`,
  };
}

export function editDoneDraft(subject: Subject, start: Entry, { rows, tally }: { rows: string; tally: Sql }): Draft {
  const basis = knownBasis(start);
  return {
    steps: [tallyStep(subject)],
    values: {
      ...carried(basis, ["run", "runner", "started_at", "events_read", "detail", ...STATE_COLUMNS]),
      outcome: sql`'done'`,
      rows_added: sql`greatest(archived - ${typed(rows, "BIGINT")}, 0)`,
      rows_removed: sql`greatest(${typed(rows, "BIGINT")} - archived, 0)`,
      [TALLY]: tally,
    },
    from: sql`FROM head CROSS JOIN archive_now WHERE head.state_entry = ${basis.field("entry")}`,
  };
}
