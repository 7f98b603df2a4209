import { id, join, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { hash } from "../../sql/functions.ts";
import { all, step, withSteps, wrapped } from "../../sql/query.ts";
import { signOf, versionSteps } from "./keyed.ts";
import type { Subject } from "./subject.ts";

/** The body of `<table>_current`. */
export function currentQuery(subject: Subject): Sql {
  if (!subject.key) return mirrorQuery(subject);
  return withSteps(
    versionSteps(subject, subject.key, subject.history),
    sql`
      SELECT ${wrapped(subject.columns)}
      FROM versions
      WHERE ${subject.alias("wins")}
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
  const [digest, sign, copies, copy] = [alias("hash"), alias("sign"), alias("copies"), alias("copy")];
  const timed = (part: (column: Sql) => Sql) => (time ? part(time.column) : nothing);
  const removedLookAlike = sql`
    removed AS r ON ${all(
      timed((column) => sql`r.${column} = e.${column}`),
      sql`r.${digest} = ${hash(subject.columns.map((column) => sql`e.${column}`))}`,
    )}
  `;
  const signed = (rest: Sql) => sql`
    SELECT ${columns}, ${signOf(subject)} AS ${sign}
    FROM ${history} AS e
    ${rest}
  `;
  const contested = [
    signed(sql`SEMI JOIN ${removedLookAlike}`),
    timed((column) => signed(sql`WHERE ${column} IS NULL`)),
  ];
  return withSteps(
    [
      step(
        sql`removed`,
        sql`
          SELECT ${join([time?.column ?? nothing, sql`${hash(subject.columns)} AS ${digest}`])}
          FROM ${history}
          WHERE ${event.removes}
        `,
      ),
      step(sql`contested`, join(contested, "\nUNION ALL\n")),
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
      FROM ${history} AS e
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
export function latestQuery(subject: Subject, current: Sql, latestBy: readonly string[]): Sql {
  const { definition, alias } = subject;
  const rest = definition.columns
    .map(({ name }) => name)
    .filter((name) => name !== definition.time && !latestBy.includes(name));
  const order = [definition.time ?? [], rest].flat().map((name) => sql`${id(name)} DESC NULLS LAST`);
  return sql`
    SELECT ${wrapped(subject.columns)}
    FROM (
      SELECT *, row_number() OVER (
        PARTITION BY ${wrapped(latestBy.map(id))}
        ORDER BY ${wrapped(order)}
      ) AS ${alias("age")}
      FROM ${current}
    ) AS ranked
    WHERE ${alias("age")} = 1
  `;
}
