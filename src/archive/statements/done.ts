import { id, sql } from "../../sql/fragment.ts";
import { step } from "../../sql/query.ts";
import { BOOKKEEPING } from "../definition.ts";
import { RUN_STANDS } from "./continuity.ts";
import { type Basis, carried, type Draft, STATE_COLUMNS } from "./log.ts";
import type { Subject } from "./subject.ts";

/** The last step of a run: moves the cursor, if the run that `basis` started still stands, so that its MERGE applied. */
export function doneDraft(subject: Subject, basis: Basis): Draft {
  const { archive } = subject;
  return {
    steps: [
      basis.step,
      step(
        sql`archive_now`,
        sql`
          SELECT count(*) AS added, (SELECT count(*) FROM ${archive}) AS archived
          FROM ${archive}
          WHERE ${id(BOOKKEEPING.run)} = ${basis.value("run")}
        `,
      ),
    ],
    values: {
      ...carried(["run", "runner", "started_at", "events_read", ...STATE_COLUMNS]),
      outcome: sql`'done'`,
      rows_added: sql`added`,
      rows_removed: sql`basis.rows_before + added - archived`,
      applied_to: sql`basis.read_to`,
    },
    from: sql`
      FROM basis CROSS JOIN head CROSS JOIN archive_now
      WHERE ${RUN_STANDS} AND coalesce(head.done_run, 0) < basis.run
    `,
  };
}
