import { literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { itemsOf } from "../../sql/functions.ts";
import { all, step, withSteps } from "../../sql/query.ts";
import { EDITED } from "./edits.ts";
import { CHANGES_STATE, IS_EDIT, IS_PASS } from "./log.ts";
import type { Subject } from "./subject.ts";

// The log holds rules, which stay for ever, and a record of runs and passes, of which the newest stay.

export const KEPT_OF_RUNS = 2000;
const KEPT_OF_PASSES = 500;
/** A trim rewrites files, and fails an append that races it. So it waits until this many entries can go. */
const TRIM_STEP = 200;

/** The audit goes by the runs that noticed a change from outside. An edit's run is the one record of what was erased or expired. */
const OF_A_RUN = sql`
  outcome IN ('surveyed', 'started', 'done', 'stopped', 'failed') AND kept IS NULL AND NOT ${IS_EDIT}
  AND NOT (outcome = 'started' AND instr(coalesce(detail, ''), ${literal(EDITED)}) > 0)
`;

/** An aggregate over a log: whether it is due for a trim. */
export const IS_LONG = sql`count(CASE WHEN ${OF_A_RUN} AND removing IS NULL THEN 1 END) >= ${literal(KEPT_OF_RUNS + TRIM_STEP)}`;

/** Deletes those of the entries in the relation `spent` that are `ofKind`, if they are enough. */
function deleteSpent(log: Sql, ofKind: Sql, steps: Sql[], isDue: Sql = nothing): Sql {
  const source = sql`
    SELECT spent_entry FROM (SELECT entry AS spent_entry, count(*) OVER () AS how_many FROM spent) AS counted
    WHERE ${all(sql`how_many >= ${literal(TRIM_STEP)}`, isDue)}
  `;
  return sql`
    MERGE INTO ${log}
    USING (
      ${withSteps(steps, source)}
    ) AS trimmed
    ON entry = spent_entry
    AND ${ofKind}
    WHEN MATCHED THEN DELETE
  `;
}

/** The removals that have passed in the present history are rules too: the guard and `--recover` look them up. */
export function trimRunsStatement({ log, definition }: Subject, isDue?: Sql): Sql {
  const isRecord = sql`
    ${OF_A_RUN}
    AND NOT (outcome = 'started' AND removing IS NOT NULL AND generation >= ${literal(definition.generation)})
  `;
  return deleteSpent(
    log,
    isRecord,
    [
      step(
        sql`records`,
        sql`
        SELECT entry, run, outcome, generation, row_number() OVER (ORDER BY entry DESC) AS age
        FROM ${log}
        WHERE ${isRecord}
      `,
      ),
      step(
        sql`finished`,
        sql`SELECT generation, max(run) AS last_run FROM ${log} WHERE outcome = 'done' AND NOT ${IS_EDIT} GROUP BY generation`,
      ),
      step(
        sql`spent`,
        sql`
        SELECT entry FROM records LEFT JOIN finished USING (generation)
        WHERE age > ${literal(KEPT_OF_RUNS)} AND NOT (${CHANGES_STATE} AND run >= coalesce(last_run, 0))
      `,
        sql`-- The last finished run on each history stays however old it is, and so does any state after it.`,
      ),
    ],
    isDue,
  );
}

/** The pass that last audited a seal stays, or the audit would never get round to the newer seals. */
export function trimPassesStatement(log: Sql): Sql {
  return deleteSpent(log, IS_PASS, [
    step(
      sql`passes`,
      sql`SELECT entry, windows, row_number() OVER (ORDER BY entry DESC) AS age FROM ${log} WHERE ${IS_PASS}`,
    ),
    step(
      sql`last_audits`,
      sql`SELECT max(entry) AS entry FROM (SELECT ${itemsOf(sql`windows`)} AS seal, entry FROM passes) AS audits GROUP BY seal`,
    ),
    step(
      sql`spent`,
      sql`SELECT entry FROM passes ANTI JOIN last_audits USING (entry) WHERE age > ${literal(KEPT_OF_PASSES)}`,
    ),
  ]);
}
