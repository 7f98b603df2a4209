import { literal, type Sql, sql } from "../../sql/fragment.ts";
import { itemsOf, secondsAgo } from "../../sql/functions.ts";
import { step, withSteps } from "../../sql/query.ts";
import { IS_EDIT, IS_PASS, JOB } from "./log.ts";
import type { Subject } from "./subject.ts";

// The log is a record of runs and passes, of which the newest stay.

const KEPT_OF_RUNS = 2000;
const KEPT_OF_PASSES = 500;
/** A trim rewrites files, and fails an append that races it. So it waits until this many entries can go. */
const TRIM_STEP = 200;

/** The job's MERGE learns from the log that its run has stopped, so that entry must outlast any run. */
const IS_AWAITED = sql`runner = ${literal(JOB)} AND outcome = 'stopped' AND logged_at > ${secondsAgo(7 * 86_400, "TIMESTAMP")}`;

/** On each row of a log: whether a trim may find enough to do. */
export const IS_LONG = sql`count_if(${IS_PASS}) OVER () >= ${literal(KEPT_OF_PASSES + TRIM_STEP)} OR count_if(NOT coalesce(${IS_PASS} OR ${IS_EDIT} OR ${IS_AWAITED} OR found_edit OR may_remove, FALSE)) OVER () >= ${literal(KEPT_OF_RUNS + TRIM_STEP)}`;

/**
 * Beside the newest, these stay: an edit's run, which is the record of what was erased or expired; a run that noticed a
 * change from outside; each history's last run; the present one's runs that `--recover` may ask for; and the pass that
 * last audited a seal, or the audit would never get round to the newer seals.
 */
export function trimStatement({ log, definition }: Subject): Sql {
  const isLasting = sql`${IS_EDIT} OR ${IS_AWAITED} OR found_edit OR may_remove AND generation = ${literal(definition.generation)}`;
  const steps = [
    step(
      sql`aged`,
      sql`
        SELECT entry, outcome, row_number() OVER (PARTITION BY ${IS_PASS} ORDER BY entry DESC) AS age
        FROM ${log} WHERE NOT coalesce(${isLasting}, FALSE)
      `,
    ),
    step(
      sql`last_ones`,
      sql`
        SELECT max(entry) AS entry FROM ${log} WHERE outcome = 'done' AND NOT ${IS_EDIT} GROUP BY generation
        UNION ALL
        SELECT max(entry) FROM (SELECT ${itemsOf(sql`audited`)} AS seal, entry FROM ${log}) AS audits GROUP BY seal
      `,
    ),
    step(
      sql`spent`,
      sql`
        SELECT entry AS spent_entry, count(*) OVER () AS how_many FROM aged ANTI JOIN last_ones USING (entry)
        WHERE age > CASE WHEN ${IS_PASS} THEN ${literal(KEPT_OF_PASSES)} ELSE ${literal(KEPT_OF_RUNS)} END
      `,
    ),
  ];
  return sql`
    MERGE INTO ${log}
    USING (
      ${withSteps(steps, sql`SELECT spent_entry FROM spent WHERE how_many >= ${literal(TRIM_STEP)}`)}
    ) AS trimmed
    ON entry = spent_entry
    WHEN MATCHED THEN DELETE
  `;
}
