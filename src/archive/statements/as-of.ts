import { literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { repeated } from "../../sql/functions.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import { inRange, type OpenRange } from "../../values/ranges.ts";
import { timeColumnOf } from "../definition.ts";
import { versionSteps } from "./keyed.ts";
import { archivedSteps, isNoted, isOfTransaction, notedTransactions, outsideColdBuckets } from "./kinds.ts";
import { OWN, type Subject, scopedTime } from "./subject.ts";

/** Where the archive stood when the last event up to some time had arrived. */
export interface Moment {
  /** A condition on an event: it arrived after that. */
  isLater: Sql;
  /** The last run that had applied no later event, and its mark. */
  run: number;
  mark: bigint;
  /** The last run that had ended by then. An imported row counts from the run that gave it its id. */
  ended: number;
  /** The lowest mark of the present history. */
  base: bigint;
  /** The ledger's entry whose seals held when the next run was made. */
  entry: number;
  isForgotten(position: Sql): Sql;
}

/**
 * The rows of a range as they were at that moment: what the history had, and the archive's older rows that it did not
 * account for. Those are sealed or held, or have been taken over since.
 */
export function asOfQuery(subject: Subject, moment: Moment, range: OpenRange): Sql {
  const { history, archive, event, definition, alias, key } = subject;
  const columns = wrapped(subject.columns);
  const [sign, stood, copies] = [alias("sign"), alias("stood"), alias("copies")];
  // Under a key without the time, a row outside the range may displace one within it.
  const near = inRange(scopedTime(subject), range);
  const hadStood = sql`
    SELECT * FROM ${archive}
    WHERE ${near} AND (${OWN.run} BETWEEN ${literal(-moment.ended)} AND ${literal(moment.run)} OR ${OWN.run} > 0 AND ${OWN.held} AND ${OWN.mark} <= ${literal(moment.mark)})
  `;
  const wasUnaccounted = sql`${alias("kind")} <> 'mirrored' OR ${OWN.mark} > ${literal(moment.mark)}`;
  // Such a row has been held ever since, so the history's copies are others. An upgrade holds rows without marking them.
  const isMarked = sql`${OWN.generation} < ${literal(definition.generation)} OR ${OWN.run} <= 0 OR ${OWN.mark} >= ${literal(moment.base)}`;
  const wasHeld = sql`${alias("kind")} = 'held' AND coalesce(${OWN.mark} <= ${literal(moment.mark)}, TRUE) AND (${isMarked})`;
  const flags = sql`FALSE AS _coldtier_sealed, FALSE AS _coldtier_held, FALSE AS _coldtier_counts`;
  const fromHistory = key
    ? sql`SELECT ${columns}, 1 AS ${sign}, 0 AS ${stood}, ${flags} FROM versions WHERE ${alias("wins")}`
    : sql`SELECT ${columns}, ${subject.event.sign} AS ${sign}, 0 AS ${stood}, ${flags} FROM arrived`;
  const ofKey = (condition: Sql) => sql`bool_or(${condition}) OVER (PARTITION BY ${key ? wrapped(key) : columns})`;
  return withSteps(
    [
      ...archivedSteps(subject, literal(moment.entry), hadStood),
      step(
        sql`later`,
        sql`
          SELECT xid AS _coldtier_xid, lsn AS _coldtier_lsn
          FROM (SELECT ${event.xid} AS xid, min(coalesce(${event.lsn}, 0)) AS lsn FROM ${history} WHERE ${moment.isLater} GROUP BY 1) AS t
          ANTI JOIN ${notedTransactions(subject)} ON _coldtier_act = 'erasing' AND ${isNoted(sql`xid`, sql`lsn`)}
        `,
        sql`-- A transaction that had not wholly arrived is left out. An erasure counts at all times.`,
      ),
      step(
        sql`arrived`,
        sql`
          SELECT * FROM ${history} AS e ANTI JOIN later ON ${isOfTransaction(subject)}
          ${outsideColdBuckets(subject, sql`TRUE`)}
          WHERE ${near} AND NOT ${moment.isForgotten(event.position)}
        `,
      ),
      ...(key ? versionSteps(subject, key, sql`arrived`) : []),
      step(
        sql`counted`,
        sql`
          SELECT
            ${columns},
            CASE
              WHEN ${ofKey(sql`bool_or(_coldtier_sealed)`)} THEN sum(${stood})
              ${key ? sql`WHEN ${ofKey(sql`sum(${sign}) > 0`)} THEN sum(${sign})` : nothing}
              WHEN bool_or(_coldtier_counts) THEN greatest(greatest(sum(${sign}), 0) + count_if(_coldtier_held), sum(${stood}))
              ELSE sum(${sign})
            END AS ${copies}
          FROM (
            ${fromHistory}
            UNION ALL
            SELECT ${columns}, 0, 1, ${alias("kind")} = 'sealed', ${wasHeld}, ${wasUnaccounted} FROM archived
          ) AS both_sides
          GROUP BY ${columns}
        `,
      ),
    ],
    sql`
      SELECT ${columns}
      FROM (SELECT *, ${repeated(copies)} AS ${alias("copy")} FROM counted WHERE ${copies} > 0) AS every_copy
      WHERE ${inRange(timeColumnOf(definition), range)}
    `,
  );
}
