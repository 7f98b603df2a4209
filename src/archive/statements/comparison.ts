import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, hash, ordinal, typed } from "../../sql/functions.ts";
import { step, wrapped } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import { eventSteps } from "./events.ts";
import { takeoverSteps } from "./inherited.ts";
import { countsOf, versionSteps } from "./keyed.ts";
import { IS_SEALED, mayMeetSeals, sealedRangeOf } from "./sealed.ts";
import type { Ids } from "./slices.ts";
import { OWN, type Subject } from "./subject.ts";

const { generation, run, row, offered, offeredIn } = OWN;

/** Past the position of every event. */
const NEVER = sql`9223372036854775807`;

/** Queries for the two sides. With any row, each must have all of its own that are equal to it in the subject's scope. */
interface Sides {
  events: Sql;
  archived: Sql;
  /** Gives each row the column `number`, an id for it should it be added. No filter gets past that to the tables. */
  numbersRows?: Ids;
}

/**
 * Holds the archived rows against the history's, for a refresh and for `<table>_all` alike. It goes after `keptSteps`
 * and `sealedSteps`. The relation `from` has the rows of both sides, and the archive's are those with a generation.
 *
 * An imported row, and one of a restored range, is held `until` a cursor: it counts as a copy, and stays though the
 * history lacks it, until an event past that cursor has `released` it by removing it, or by taking its key.
 */
export function comparisonOf(subject: Subject, basis: Basis, { events, archived, numbersRows }: Sides) {
  const { axis, alias, definition, key } = subject;
  const columns = wrapped(subject.columns);
  const present = literal(definition.generation);
  const inherits = subject.inheritance.length > 0;
  const ifInherits = (part: Sql) => (inherits ? part : nothing);
  const [sign, offers, copy, copies] = [alias("sign"), alias("offers"), alias("copy"), alias("copies")];
  const [action, group, held] = [alias("action"), alias("group"), alias("held")];

  const [until, removedAt, released] = [alias("until"), alias("removed_at"), alias("released")];

  const fromHistory = {
    ...countsOf(subject),
    removedAt: key
      ? sql`CASE WHEN ${alias("wins")} THEN ${NEVER} ELSE ${ordinal(alias("position"), subject.positionType)} END`
      : sql`CASE WHEN ${subject.event.removes} THEN ${ordinal(subject.event.position, subject.positionType)} END`,
    offers: key ? sql`1` : sql`CASE WHEN ${subject.event.adds} THEN 1 ELSE 0 END`,
  };
  const offeredSoFar = sql`CASE WHEN ${offeredIn} = ${present} THEN ${offered} ELSE 0 END`;
  const rank = alias("rank");
  const inLine = sql`${rank} DESC, ${run} NULLS FIRST, ${row}`;
  const ranked = sql`CASE WHEN ${generation} = ${present} THEN 2 ELSE ${sign} END AS ${rank}`;
  const amongEquals = sql`
    PARTITION BY ${join([numbersRows ? group : nothing, columns])}
    ORDER BY ${inLine}
  `;
  const number = numbersRows ? alias("number") : undefined;
  const sealed = mayMeetSeals(subject, basis) ? alias("sealed") : undefined;
  const ifSealed = (part: (column: Sql) => Sql) => (sealed ? part(sealed) : nothing);
  const takeover = takeoverSteps(subject, sql`compared`, { number, sealed });
  const sealsHoldKeys = sealed && key;

  const imported = sql`CASE WHEN ${generation} IS NULL THEN coalesce(${offered}, ${NEVER}) END`;
  const heldUntil = sealed ? sql`greatest(${imported}, _coldtier_restored_at)` : imported;
  const isHeld = sql`coalesce(coalesce(${released}, ${until}) <= ${until}, FALSE)`;
  const wholeGroup = sql`
    ${amongEquals}
    ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
  `;
  // Without a key, an inherited row has counted the inserts that it has met. With one, any old event would take it over.
  const actsAsSealed = (column: Sql) =>
    key && inherits ? sql`${column} OR ${generation} < ${present} AND ${isHeld} AS ${column}` : column;

  const steps = [
    ...eventSteps(subject, basis, events),
    step(sql`archived`, archived),
    ...(key ? versionSteps(subject, key, sql`events`, { withPosition: true }) : []),
    step(
      sql`both_sides`,
      sql`
        SELECT
          ${columns},
          ${join([sql`0 AS ${sign}`, sql`coalesce(${generation}, ${present}) AS ${generation}`, run, row, ifInherits(sql`0 AS ${offers}, ${offeredSoFar} AS ${offered}`), ifSealed((column) => sql`${IS_SEALED} AS ${column}`)])},
          ${heldUntil} AS ${until}, ${typed(null, "BIGINT")} AS ${removedAt}
        FROM archived
        ${sealed && subject.time ? sql`LEFT JOIN ${sealedRangeOf(subject.time.column)}` : nothing}
        UNION ALL
        SELECT
          ${columns},
          ${join([fromHistory.sign, typed(null, "INT"), sql`NULL, NULL`, ifInherits(sql`${fromHistory.offers}, 0`), ifSealed(() => sql`FALSE`)])},
          NULL, ${fromHistory.removedAt}
        FROM ${fromHistory.from}
      `,
    ),
    numbersRows
      ? step(
          sql`numbered`,
          sql`
            SELECT
              *,
              ${literal(numbersRows.first)} + ${group} * ${literal(numbersRows.perGroup)}
                + row_number() OVER (PARTITION BY ${group} ORDER BY ${columns}, ${inLine}) AS ${alias("number")}
            FROM (
              SELECT *, ${ranked}, ${cast(sql`${hash(axis ? [axis.column] : (key ?? subject.columns))} & 1023`, "BIGINT")} AS ${group}
              FROM both_sides
            ) AS grouped
          `,
          sql`-- Ids for new rows. Equal rows share one of 1,024 groups, so the next step needs no shuffle or sort of its own.`,
        )
      : nothing,
    step(
      sql`lined_up`,
      sql`
        SELECT
          *,
          sum(${sign}) OVER (
            ${wholeGroup}
          ) AS ${copies},
          max(${removedAt}) OVER (
            ${key ? sql`PARTITION BY ${join([numbersRows ? group : nothing, wrapped(key)])}` : wholeGroup}
          ) AS ${released},
          row_number() OVER (
            ${amongEquals}
          ) AS ${copy}
        FROM ${numbersRows ? sql`numbered` : sql`(SELECT *, ${ranked} FROM both_sides) AS ranked`}
      `,
      sql`-- Among equal rows the archived ones come first, then the inserts. As many stay as the history has copies.`,
    ),
    step(
      sql`compared`,
      sql`
        SELECT
          ${wrapped([...subject.columns, generation, run, row, number ?? nothing, ifSealed(actsAsSealed), ifInherits(sql`${offered}, ${offers}, 0 AS ${alias("taken")}`)])},
          CASE
            WHEN ${generation} = ${present} AND ${copy} > ${copies} AND NOT ${isHeld}${ifSealed((column) => sql` AND NOT ${column}`)} THEN 'remove'
            WHEN ${sign} = 1 AND ${copy} <= ${copies} THEN 'add'
          END AS ${action}
        FROM lined_up
      `,
    ),
    ...takeover.steps,
    sealsHoldKeys
      ? step(
          sql`by_key`,
          sql`
            SELECT *, bool_or(${sealed}) OVER (PARTITION BY ${wrapped(key)}) AS ${held}
            FROM ${takeover.output}
          `,
          sql`-- A sealed row wins its key.`,
        )
      : nothing,
  ];
  const hasAction = inherits ? sql`${action} <> 'yield'` : sql`${action} IS NOT NULL`;
  return {
    steps,
    from: sealsHoldKeys ? sql`by_key` : takeover.output,
    /** A refresh acts on the row. Where it is not, this may be NULL. */
    isChange: sealsHoldKeys ? sql`${hasAction} AND NOT (${action} = 'add' AND ${held})` : hasAction,
  };
}
