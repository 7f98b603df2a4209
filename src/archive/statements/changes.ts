import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, hash, typed } from "../../sql/functions.ts";
import { all, step, wrapped } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import { takeoverSteps } from "./inherited.ts";
import { eventSteps, keptSteps } from "./kept.ts";
import { countsOf, versionSteps } from "./keyed.ts";
import { IS_SEALED, mayMeetSeals, sealedRangeOf, sealedSteps } from "./sealed.ts";
import { beginningOf, OWN, type Subject } from "./subject.ts";
import { inWindows, isPending } from "./windows.ts";

const { generation, run, row, offered, offeredIn } = OWN;

/** Spark cannot tell how few rows a filter leaves. This many hashes are safe to hand to every executor. */
const BROADCAST_EVENTS = 2_000_000;

/** Whether the run is known to recompute everything, so that nothing is gained by narrowing. */
export function isFull({ definition }: Subject, basis: Basis): boolean {
  return basis.entry?.applied_to === beginningOf(definition);
}

/**
 * The relation `changes`: what turns the archive into what the history says, up to the run's cursor. The column
 * `action` holds add, remove, adopt or recount. Rows are recomputed rather than adjusted, so a repeat changes nothing.
 */
export function changeSteps(subject: Subject, basis: Basis): Sql[] {
  const { history, archive, event, axis, alias, definition, positionType } = subject;
  const columns = wrapped(subject.columns);
  const present = literal(definition.generation);
  const inherits = subject.inheritance.length > 0;
  const ifInherits = (part: Sql) => (inherits ? part : nothing);
  const [sign, offers, copy, copies, action] = [
    alias("sign"),
    alias("offers"),
    alias("copy"),
    alias("copies"),
    alias("action"),
  ];

  const narrows = subject.scope.length > 0 && !isFull(subject, basis);
  const digest = alias("hash");
  const hint = Number(basis.entry?.events_read) <= BROADCAST_EVENTS ? sql`/*+ BROADCAST(touched) */ ` : nothing;
  const rowsOf = (table: Sql, ...conditions: Sql[]) =>
    narrows
      ? sql`
        SELECT ${hint}e.*
        FROM ${table} AS e
        SEMI JOIN touched ON touched.${digest} = ${hash(subject.scope.map((column) => sql`e.${column}`))}
        WHERE ${all(...conditions, inWindows(subject, basis))}
      `
      : sql`
        SELECT * FROM ${table} AS e
        WHERE ${all(...conditions)}
      `;

  const fromHistory = {
    ...countsOf(subject),
    offers: subject.key ? sql`1` : sql`CASE WHEN ${event.adds} THEN 1 ELSE 0 END`,
  };
  const offeredSoFar = sql`CASE WHEN ${offeredIn} = ${present} THEN ${offered} ELSE 0 END`;
  const [group, number] = [alias("group"), alias("number")];
  const amongEquals = sql`
    PARTITION BY ${group}, ${columns}
    ORDER BY CASE WHEN ${generation} = ${present} THEN 2 ELSE ${sign} END DESC, ${run}, ${row}
  `;
  const sealed = mayMeetSeals(subject, basis) ? alias("sealed") : undefined;
  const ifSealed = (part: (column: Sql) => Sql) => (sealed ? part(sealed) : nothing);
  const takeover = takeoverSteps(subject, sql`compared`, sealed);

  return [
    narrows
      ? step(
          sql`touched`,
          sql`
            SELECT ${hash(subject.scope)} AS ${digest}
            FROM ${history}
            WHERE ${isPending(subject, basis)}
          `,
          sql`-- The hash only narrows the search. Rows are compared by their values.`,
        )
      : nothing,
    ...keptSteps(subject, basis),
    ...sealedSteps(subject, basis),
    ...eventSteps(subject, basis, rowsOf(history, sql`${event.position} <= ${basis.value("read_to", positionType)}`)),
    step(sql`archived`, rowsOf(archive, sql`${generation} IS NOT NULL`)),
    ...(subject.key ? versionSteps(subject, subject.key, sql`events`) : []),
    step(
      sql`both_sides`,
      sql`
        SELECT
          ${columns},
          ${join([sql`0 AS ${sign}`, generation, run, row, ifInherits(sql`0 AS ${offers}, ${offeredSoFar} AS ${offered}`), ifSealed((column) => sql`${IS_SEALED} AS ${column}`)])}
        FROM archived
        ${sealed && subject.time ? sql`LEFT JOIN ${sealedRangeOf(subject.time.column)}` : nothing}
        UNION ALL
        SELECT
          ${columns},
          ${join([fromHistory.sign, typed(null, "INT"), sql`NULL, NULL`, ifInherits(sql`${fromHistory.offers}, 0`), ifSealed(() => sql`FALSE`)])}
        FROM ${fromHistory.from}
      `,
    ),
    step(
      sql`numbered`,
      sql`
        SELECT *, ${group} * 1000000000000 + row_number() OVER (PARTITION BY ${group} ORDER BY ${columns}) AS ${number}
        FROM (SELECT *, ${cast(sql`${hash(axis ? [axis.column] : subject.columns)} & 1023`, "BIGINT")} AS ${group} FROM both_sides) AS grouped
      `,
      sql`-- Ids for new rows. Equal rows share one of 1,024 groups, so the next step needs no shuffle of its own.`,
    ),
    step(
      sql`lined_up`,
      sql`
        SELECT
          *,
          sum(${sign}) OVER (
            ${amongEquals}
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
          ) AS ${copies},
          row_number() OVER (
            ${amongEquals}
          ) AS ${copy}
        FROM numbered
      `,
      sql`-- Among equal rows the archived ones come first, then the inserts. As many stay as the history has copies.`,
    ),
    step(
      sql`compared`,
      sql`
        SELECT
          ${wrapped([...subject.columns, generation, run, row, number, sealed ?? nothing, ifInherits(sql`${offered}, ${offers}, 0 AS ${alias("taken")}`)])},
          CASE
            WHEN ${generation} = ${present} AND ${copy} > ${copies}${ifSealed((column) => sql` AND NOT ${column}`)} THEN 'remove'
            WHEN ${sign} = 1 AND ${copy} <= ${copies} THEN 'add'
          END AS ${action}
        FROM lined_up
      `,
    ),
    ...takeover.steps,
    sealed && subject.key
      ? step(
          sql`changes`,
          sql`
            SELECT * FROM (
              SELECT *, bool_or(${sealed}) OVER (PARTITION BY ${wrapped(subject.key)}) AS ${alias("held")}
              FROM ${takeover.output}
            ) AS by_key
            WHERE ${action} IS NOT NULL AND NOT (${action} = 'add' AND ${alias("held")})
          `,
          sql`-- A sealed row wins its key.`,
        )
      : step(sql`changes`, sql`SELECT * FROM ${takeover.output} WHERE ${action} IS NOT NULL`),
  ];
}
