import { join, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { step, wrapped } from "../../sql/query.ts";
import type { Subject } from "./subject.ts";

/**
 * The relation `versions`: each distinct row of `events` whose count some transaction changed, and in the column
 * `wins` whether it is its key's present row. `events` has the history's columns. With `isNew`, a row is `raised` if
 * such an event raised its count, and is `kept` if it was the last of its key to go, and its delete `isKept`.
 */
export function versionSteps(
  subject: Subject,
  key: readonly Sql[],
  events: Sql,
  of?: { isNew: Sql; isKept: Sql },
): Sql[] {
  const { event, alias, definition } = subject;
  const columns = wrapped(subject.columns);
  const [net, place, age, wins] = [alias("net"), alias("place"), alias("age"), alias("wins")];
  const values = subject.columns.filter((_, index) => !definition.key?.includes(definition.columns[index]?.name ?? ""));
  const restarts = definition.system === "current";
  const newestFirst = [
    restarts ? sql`${alias("epoch")} DESC` : nothing,
    sql`${place} DESC NULLS LAST`,
    sql`${event.xid} DESC`,
  ];
  const firsts = [
    sql`min(${event.place}) AS ${place}`,
    of ? sql`bool_or(${of.isNew}) AS ${alias("new")}, bool_or(${of.isKept}) AS ${alias("kept")}` : nothing,
    of ? sql`max(${event.position}) AS ${alias("position")}` : nothing,
    ...(restarts ? [sql`min(${event.timestamp}) AS ${alias("at")}`, sql`min(${event.lsn}) AS ${alias("lsn")}`] : []),
  ];
  const isFirst = sql`
    row_number() OVER (
      PARTITION BY ${wrapped(key)}
      ORDER BY ${wrapped([sql`${net} > 0 DESC`, ...newestFirst, ...values.map((value) => sql`${value} DESC NULLS LAST`)])}
    ) = 1
  `;
  return [
    step(
      sql`changes_of_count`,
      sql`
        SELECT
          ${columns},
          ${event.xid},
          sum(${subject.event.sign}) AS ${net},
          ${join(firsts, ",\n")}
        FROM ${events}
        GROUP BY ${columns}, ${event.xid}
      `,
    ),
    restarts ? epochStep(subject, key) : nothing,
    step(
      sql`last_changes`,
      sql`
        SELECT *, row_number() OVER (PARTITION BY ${columns} ORDER BY ${join(newestFirst)}) AS ${age}${of ? sql`, bool_or(${alias("new")} AND ${net} > 0) OVER (PARTITION BY ${columns}) AS ${alias("raised")}` : nothing}
        FROM ${restarts ? sql`epochs` : sql`changes_of_count`}
        WHERE ${net} <> 0
      `,
    ),
    step(
      sql`versions`,
      sql`
        SELECT
          ${join([columns, of ? sql`${alias("raised")}, ${alias("position")}, ${alias("kept")} AND ${isFirst} AS ${alias("kept")}` : nothing])},
          ${net} > 0 AND ${isFirst} AS ${wins}
        FROM last_changes
        WHERE ${age} = 1
      `,
      sql`-- A row is alive if the last change raised its count. The values settle a tie between the live rows of a key.`,
    ),
  ];
}

/**
 * Counts, within each key, how often `_sort_by` has started again. Neither the time of arrival nor the LSN can order
 * writes alone, so it takes both to overrule `_sort_by`.
 */
function epochStep({ alias }: Subject, key: readonly Sql[]): Sql {
  const [place, at, lsn, restart] = [alias("place"), alias("at"), alias("lsn"), alias("restart")];
  const inArrival = sql`(PARTITION BY ${wrapped(key)} ORDER BY ${at}, ${place})`;
  return step(
    sql`epochs`,
    sql`
      SELECT *, count_if(${restart}) OVER ${inArrival} AS ${alias("epoch")}
      FROM (
        SELECT
          *,
          coalesce(
            ${place} <= lag(${place}) OVER ${inArrival}
            AND ${at} > lag(${at}) OVER ${inArrival}
            AND ${lsn} > lag(${lsn}) OVER ${inArrival},
            FALSE
          ) AS ${restart}
        FROM changes_of_count
      ) AS steps
    `,
    sql`-- A write that arrived later and has a higher LSN, yet no higher _sort_by, shows that the counter restarted.`,
  );
}
