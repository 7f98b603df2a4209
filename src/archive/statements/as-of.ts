import { literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import type { Range } from "../../time.ts";
import { compareTime, inRange, inRanges, type OpenRange } from "../../values/ranges.ts";
import { timeColumnOf } from "../definition.ts";
import type { Basis } from "./basis.ts";
import { comparisonOf } from "./comparison.ts";
import { inKeptTransaction, keptSteps, SAME_TRANSACTION_LSNS } from "./kept.ts";
import { sealedSteps } from "./sealed.ts";
import { OWN, type Subject } from "./subject.ts";
import { slottedTime } from "./waiting.ts";

/** Where the archive stood when the last event up to an ISO `time` had arrived. */
export interface Moment {
  time: string;
  /** The last run that had applied no later event. */
  run: number;
  /** The present generation's first run. A row that is older was inherited, whatever has taken it over since. */
  firstRun: number;
  restored: readonly Range[];
}

/**
 * The rows of a range as a refresh at that moment would have left them, less those that have since been erased or have
 * expired. The subject's `givenRanges` are those of that moment.
 */
export function asOfQuery(subject: Subject, basis: Basis, moment: Moment, range: OpenRange): Sql {
  const { history, archive, event, definition } = subject;
  const { generation, run, row, offered, offeredIn } = OWN;
  const present = literal(definition.generation);
  const time = timeColumnOf(definition);
  // Under a key without the time, a row outside the range may displace one within it.
  const near = inRange(slottedTime(subject), range);
  const isRestored = time ? inRanges(time, moment.restored) : sql`FALSE`;
  const wasInherited = sql`${generation} = ${present} AND ${run} < ${literal(moment.firstRun)} AND NOT ${isRestored}`;
  // Such a row is taken over afresh, so it must forget the inserts that it had met.
  const [generationThen, offeredInThen] =
    subject.inheritance.length > 0
      ? [
          sql`CASE WHEN ${wasInherited} THEN ${present} - 1 ELSE ${generation} END`,
          sql`CASE WHEN ${wasInherited} THEN NULL ELSE ${offeredIn} END`,
        ]
      : [generation, offeredIn];
  const action = subject.alias("action");

  const { steps, from, isChange } = comparisonOf(subject, basis, {
    events: sql`
      SELECT e.*
      FROM ${history} AS e
      ANTI JOIN later ON _coldtier_xid = e.${event.xid} AND coalesce(e.${event.lsn}, 0) > _coldtier_lsn - ${SAME_TRANSACTION_LSNS}
      WHERE ${near}
    `,
    archived: sql`
      SELECT ${wrapped([...subject.columns, run, row, offered])},
        ${generationThen} AS ${generation}, ${offeredInThen} AS ${offeredIn}
      FROM ${archive}
      WHERE ${near} AND (coalesce(${run}, 0) <= ${literal(moment.run)} OR ${generation} < ${present})
    `,
  });
  const later = step(
    sql`later`,
    sql`
      SELECT ${event.xid} AS _coldtier_xid, min(coalesce(${event.lsn}, 0)) AS _coldtier_lsn
      FROM ${history} AS e
      WHERE ${compareTime({ name: "_timestamp", type: definition.timestampType }, sql`>`, moment.time)}
        ${basis.rules.keeps ? sql`AND NOT ${inKeptTransaction(subject, sql`k.erases`)}` : nothing}
      GROUP BY 1
    `,
    sql`-- A transaction that had not wholly arrived is left out. An erasure counts at all times.`,
  );
  return withSteps(
    [...keptSteps(subject, basis), ...sealedSteps(subject, basis), later, ...steps],
    sql`
      SELECT ${wrapped(subject.columns)}
      FROM ${from}
      WHERE ${inRange(time, range)}
        AND CASE WHEN ${generation} IS NULL THEN ${isChange} ELSE coalesce(${action} NOT IN ('remove', 'yield'), TRUE) END
    `,
  );
}
