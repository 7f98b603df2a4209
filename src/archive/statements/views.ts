import { id, join, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { hash, repeated } from "../../sql/functions.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import { compareTime } from "../../values/ranges.ts";
import { versionSteps } from "./keyed.ts";
import type { Subject } from "./subject.ts";

/** The body of `<table>_current`. `prunedUntil` is an ISO time, and changes only how quick it is. */
export function currentQuery(subject: Subject, prunedUntil?: string): Sql {
  if (!subject.key) return prunedUntil ? prunedQuery(subject, prunedUntil) : mirrorQuery(subject);
  return withSteps(
    versionSteps(subject, subject.key, subject.history),
    sql`
      SELECT ${wrapped(subject.columns)}
      FROM versions
      WHERE ${subject.alias("wins")}
    `,
  );
}

/** Where nearly every row has been removed again, picking out the look-alikes costs three times as much as counting all. */
function prunedQuery(subject: Subject, until: string): Sql {
  const { history, time, definition, alias } = subject;
  if (!time) return mirrorQuery(subject);
  const columns = wrapped(subject.columns);
  const isOld = compareTime({ name: String(definition.time), type: time.type }, sql`<`, until);
  const copies = alias("copies");
  return withSteps(
    [
      step(sql`recent`, sql`SELECT * FROM ${history} WHERE NOT (${isOld}) OR ${time.column} IS NULL`),
      step(sql`mirrored`, mirrorQuery({ ...subject, history: sql`recent` })),
      step(
        sql`left_over`,
        sql`
          SELECT ${columns}, sum(${subject.event.sign}) AS ${copies}
          FROM ${history}
          WHERE ${isOld}
          GROUP BY ${columns}
        `,
      ),
    ],
    sql`
      SELECT ${columns} FROM mirrored
      UNION ALL
      SELECT ${columns} FROM (SELECT *, ${repeated(copies)} AS ${alias("copy")} FROM left_over WHERE ${copies} > 0) AS every_copy
    `,
  );
}

/**
 * Most readings are never touched again and need no counting, so only rows that look like a removed one are counted.
 * Spark carries a filter on the view to the other side of a written-out join on plain equality, and not of an EXISTS.
 */
function mirrorQuery(subject: Subject): Sql {
  const { history, event, time, alias } = subject;
  const columns = wrapped(subject.columns);
  const [digest, removals] = [alias("hash"), alias("removals")];
  const [sign, copies, copy] = [alias("sign"), alias("copies"), alias("copy")];
  const timed = (part: (column: Sql) => Sql) => (time ? part(time.column) : nothing);
  const sameTime = timed((column) => sql`r.${column} = e.${column}`);
  const sameHash = sql`r.${digest} = ${hash(subject.columns.map((column) => sql`e.${column}`))}`;
  // Every join tests the count, so that all of them share one reading of `removed`.
  const removedLookAlike = sql`removed AS r ON ${join([sameTime, sameHash, sql`r.${removals} > 0`], " AND ")}`;
  const signed = sql`SELECT ${columns}, ${subject.event.sign} AS ${sign}`;

  return withSteps(
    [
      step(
        sql`removed`,
        sql`
          SELECT ${join([timed((column) => column), sql`${hash(subject.columns)} AS ${digest}`])}, count(*) AS ${removals}
          FROM ${history}
          WHERE ${event.removes}
          GROUP BY ALL
        `,
      ),
      step(
        sql`events`,
        sql`
          SELECT /*+ BROADCAST(r) */ e.*
          FROM ${history} AS e
          ANTI JOIN removed AS r ON ${time ? sameTime : sameHash} AND r.${removals} < 0
        `,
        sql`
          -- This join matches nothing. It makes Spark learn the size of \`removed\` before it reads the events, so that it
          -- broadcasts few removals and shuffles the history only for many. A hint on the joins below would fail for many.
        `,
      ),
      step(
        sql`contested`,
        sql`
          ${signed}
          FROM events AS e
          SEMI JOIN ${removedLookAlike}
          ${timed(
            (column) => sql`
              UNION ALL
              ${signed}
              FROM ${history}
              WHERE ${column} IS NULL
            `,
          )}
        `,
      ),
      step(
        sql`counted`,
        sql`
          SELECT
            *,
            sum(${sign}) OVER (PARTITION BY ${columns}) AS ${copies},
            row_number() OVER (PARTITION BY ${columns} ORDER BY ${sign} DESC) AS ${copy}
          FROM contested
        `,
      ),
    ],
    sql`
      SELECT ${columns}
      FROM events AS e
      ANTI JOIN ${removedLookAlike}
      WHERE ${join([event.adds, timed((column) => sql`${column} IS NOT NULL`)], " AND ")}
      UNION ALL
      SELECT ${columns}
      FROM counted
      WHERE ${copy} <= ${copies}
    `,
  );
}

/** The body of `<table>_latest`. The other columns settle a tie on time, so that it falls the same way on every run. */
export function latestQuery(subject: Subject, rows: Sql, latestBy: readonly string[]): Sql {
  const { definition, alias } = subject;
  const columns = wrapped(subject.columns);
  const rest = definition.columns
    .map(({ name }) => name)
    .filter((name) => name !== definition.time && !latestBy.includes(name));
  const order = [definition.time ?? [], rest].flat().map((name) => sql`${id(name)} DESC NULLS LAST`);
  return sql`
    SELECT ${columns}
    FROM (
      SELECT *, row_number() OVER (
        PARTITION BY ${wrapped(latestBy.map(id))}
        ORDER BY ${wrapped(order)}
      ) AS ${alias("age")}
      FROM ${rows}
    ) AS ranked
    WHERE ${alias("age")} = 1
  `;
}
