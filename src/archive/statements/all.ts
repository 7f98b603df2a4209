import { type Sql, sql } from "../../sql/fragment.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import { loggedBasis, type Rules } from "./basis.ts";
import { comparisonOf } from "./comparison.ts";
import { keptSteps } from "./kept.ts";
import { CHANGES_STATE } from "./log.ts";
import { outlookSteps } from "./outlook.ts";
import { sealedSteps } from "./sealed.ts";
import { type Guard, OWN, type Subject } from "./subject.ts";
import { type Bound, feedStep, slotsOf, touchedRows, touchedSteps } from "./waiting.ts";

/**
 * The body of `<table>_all`: the archive, but with the rows near a waiting event as a refresh would leave them. Those
 * are recomputed rather than adjusted, so it does not matter how much of a running refresh the archive has.
 */
export function allQuery(table: Subject, guard: Guard, rules: Rules, bound?: Bound): Sql {
  // Spark asks the catalog once for each mention of a table.
  const subject = { ...table, history: sql`history`, archive: sql`archive`, log: sql`refresh_log` };
  const { archive, event } = subject;
  const columns = wrapped(subject.columns);
  const action = subject.alias("action");
  const basis = { ...loggedBasis(subject.log, CHANGES_STATE), rules };
  const isArchived = sql`${OWN.generation} IS NOT NULL`;
  const { steps, from, isChange } = comparisonOf(subject, basis, {
    events: touchedRows(subject, bound, sql`feed`, sql`${event.position} IS NOT NULL`),
    archived: touchedRows(subject, bound, archive, sql`TRUE`),
  });
  return withSteps(
    [
      ...(["history", "archive", "log"] as const).map((name) => step(subject[name], sql`SELECT * FROM ${table[name]}`)),
      feedStep(subject),
      ...touchedSteps(subject, bound),
      ...keptSteps(subject, basis),
      ...sealedSteps(subject, basis),
      ...steps,
      ...outlookSteps(subject, basis, guard, bound),
    ],
    sql`
      SELECT /*+ BROADCAST(touched) */ ${columns}
      FROM ${archive}
      ANTI JOIN touched ON _coldtier_slot = ${slotsOf(subject, bound).slot}
      UNION ALL
      SELECT /*+ BROADCAST(outlook) */ ${columns}
      FROM ${from} CROSS JOIN outlook
      WHERE CASE
        WHEN NOT _coldtier_goes THEN ${isArchived}
        WHEN NOT ${isArchived} THEN ${isChange}
        WHEN ${action} = 'remove' THEN _coldtier_objects
        ELSE ${action} IS DISTINCT FROM 'yield'
      END
    `,
  );
}
