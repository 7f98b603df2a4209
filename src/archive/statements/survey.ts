import { id, join, type Sql, sql } from "../../sql/fragment.ts";
import { asText, cast } from "../../sql/functions.ts";
import { withSteps } from "../../sql/query.ts";
import { knownBasis } from "./basis.ts";
import { historyNowSteps } from "./continuity.ts";
import { archiveColumnsStep, tallyStep } from "./edits.ts";
import type { Entry } from "./log.ts";
import type { Subject } from "./subject.ts";

// The first step of a run: the range of events that it will apply. The CLI reads the facts and decides in ../survey.ts.
//
// An unfinished run's MERGE may still be on its way. A later range could leave nothing to write, and so nothing for it
// to conflict with, and it would then bring back removed rows. So its range is applied first, as it is: of two MERGEs
// that make the same changes, Delta lets one through. Only a job skips this for its own runs, which seldom overlap.

export const JOB = "job";

/** The guard's bounds at their widest. */
export const EVERY_TRANSACTION = { first_xid: "-4294967296", last_xid: "9223372036854775807", first_lsn: "0" };

const NUMBERS = ["events", "removes", "surplus", "archived", "first_xid", "last_xid", "first_lsn"] as const;

export type Facts = Record<
  (typeof NUMBERS)[number] | "read_to" | "oldest_at" | "newest_at" | "overwritten" | "tally" | "fault" | "now",
  string | null
>;

/** How history and archive stand against the log's entry `state`. */
export function factsQuery(subject: Subject, state: Entry): Sql {
  return withSteps(
    [...historyNowSteps(subject, knownBasis(state)), tallyStep(subject), archiveColumnsStep(subject)],
    sql`
      SELECT
        ${join(
          NUMBERS.map((name) => sql`${cast(id(name), "STRING")} AS ${id(name)}`),
          ",\n",
        )},
        read_to, oldest_at, newest_at, overwritten, tally, fault,
        ${asText(sql`now()`, "TIMESTAMP")} AS now
      FROM history_now CROSS JOIN archive_now CROSS JOIN archive_columns
    `,
  );
}
