import { SYSTEM_COLUMNS } from "../../history/system-columns.ts";
import { id, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { step, wrapped } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import { inKeptTransaction, isBeyondKeeps, isDelete, isOffset, isSpared, isVoid, isVoidedBy } from "./kept.ts";
import { signOf } from "./keyed.ts";
import { mayMeetSeals, unlessExpired } from "./sealed.ts";
import type { Subject } from "./subject.ts";

/**
 * The relation `events`: the history's events in `given`, as the archive counts them. It goes after `keptSteps` and
 * `sealedSteps`. Deletes are offset here, and not when they are kept, as the inserts of a kept transaction may arrive later.
 */
export function eventSteps(subject: Subject, basis: Basis, given: Sql): Sql[] {
  const unexpired = sql`
    SELECT e.*
    FROM (
      ${given}
    ) AS e
    ${unlessExpired(subject, basis)}
  `;
  const scanned = mayMeetSeals(subject, basis) ? unexpired : given;
  if (!basis.rules.keeps) return [step(sql`events`, scanned)];
  const system = Object.values(SYSTEM_COLUMNS[subject.definition.system]).map(id);
  const columns = wrapped([...system, ...subject.columns]);
  const offset = subject.alias("offset");
  const ifKeeps = basis.has ? sql` AND ${basis.has.keeps}` : nothing;
  return [
    step(sql`scanned`, scanned),
    step(
      sql`kept_events`,
      sql`
        SELECT
          *,
          ${isOffset(subject)} AS ${offset}
        FROM scanned AS e
        WHERE ${inKeptTransaction(subject, sql`k.net`)}
          AND NOT ${isSpared(subject)}
          AND NOT ${isVoid(subject)}
      `,
    ),
    erasedStep(subject),
    step(
      sql`events`,
      sql`
        SELECT ${columns}
        FROM scanned AS e
        WHERE ${isBeyondKeeps(subject, basis)}
        UNION ALL
        SELECT ${columns}
        FROM kept_events
        WHERE ${isDelete(subject)} AND ${offset}${ifKeeps}
        UNION ALL
        SELECT ${columns}
        FROM erased_events
        WHERE ${offset}${ifKeeps}
      `,
    ),
  ];
}

function erasedStep(subject: Subject): Sql {
  const { event, alias } = subject;
  const columns = wrapped(subject.columns);
  const isVoided = alias("void");
  return step(
    sql`erased_events`,
    sql`
      SELECT
        *,
        NOT ${isVoided}
          AND row_number() OVER (PARTITION BY ${columns}, ${isVoided} ORDER BY ${event.place})
            > sum(CASE WHEN ${isVoided} THEN ${signOf(subject)} ELSE 0 END) OVER (PARTITION BY ${columns}) AS ${alias("offset")}
      FROM (
        SELECT e.*, v.print IS NOT NULL AS ${isVoided}
        FROM scanned AS e
        SEMI JOIN (SELECT xid FROM kept_items WHERE kind IN ('void', 'erasing')) AS t ON t.xid = e.${event.xid}
        LEFT JOIN (SELECT DISTINCT place, print FROM voided_events) AS v ON ${isVoidedBy(subject)}
      ) AS e
      WHERE ${isVoided} OR e.${event.removes} AND ${inKeptTransaction(subject, sql`k.erases`)}
    `,
    sql`-- An erasing delete counts only if it has no voided insert. Then that insert was on its way, and it cancels that.`,
  );
}
