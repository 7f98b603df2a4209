import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { step, wrapped } from "../../sql/query.ts";
import { FORMS_AT_ONCE, hasOlderForms, pairingSteps } from "./older.ts";
import { sidesOf } from "./sides.ts";
import { OWN, type Subject } from "./subject.ts";

const { run, row, generation } = OWN;

/** Of a line of `counted`: it is one of the rows that the archive is to have. */
export function stays(subject: Subject): Sql {
  const { alias } = subject;
  const isCopy = sql`${alias("kind")} <> 'other'`;
  return sql`CASE WHEN ${alias("sealed")} THEN ${isArchived(subject)} ELSE ${isCopy} AND ${alias("copy")} <= ${alias("holds")} + ${alias("copies")} END`;
}

/** It is an archived row, or an insert that takes the place of one in an older form. */
function isArchived(subject: Subject): Sql {
  const { alias } = subject;
  const isOwn = sql`${alias("order")} IS NULL`;
  return hasOlderForms(subject) ? sql`(${isOwn} AND ${alias("kind")} <> 'other' OR ${alias("adopts")})` : isOwn;
}

/** From `sides`, the relation `counted`: each line with how many mirrored `copies` of its row there are in the end, and how many it `holds`. */
export function countingSteps(subject: Subject, turns = FORMS_AT_ONCE): Sql[] {
  const { alias } = subject;
  const [kind, order, mirrored, held] = [alias("kind"), alias("order"), alias("mirrored"), alias("held")];
  const columns = wrapped(subject.columns);
  const pairs = hasOlderForms(subject);
  const soFar = (figure: Sql) => (figure === held ? alias("held_so_far") : alias("mirrored_so_far"));
  const inTheEnd = (figure: Sql) => sql`sum(${figure}) OVER equal - least(min(${soFar(figure)}) OVER equal, 0)`;
  return [
    ...(pairs ? pairingSteps(subject, turns) : []),
    step(
      sql`walked`,
      sql`
        SELECT
          *, count_if(${kind} <> 'other') OVER in_turn AS ${alias("copy")},
          sum(${mirrored}) OVER in_turn AS ${soFar(mirrored)}, sum(${held}) OVER in_turn AS ${soFar(held)}
        FROM ${pairs ? sql`paired` : sidesOf(subject)}
        WINDOW in_turn AS (
          PARTITION BY ${columns}
          ORDER BY ${order} NULLS FIRST, ${kind}, ${run} NULLS LAST, ${row} ROWS UNBOUNDED PRECEDING
        )
      `,
      sql`-- Among equal rows the archived ones come first, and then the events in their order.`,
    ),
    step(
      sql`counted`,
      sql`
        SELECT
          *, bool_or(${kind} = 'sealed') OVER equal AS ${alias("sealed")},
          ${pairs ? sql`bool_or(${alias("adopts")}) OVER equal AS ${alias("any_adopts")},` : nothing}
          ${inTheEnd(mirrored)} AS ${alias("copies")}, count_if(${kind} = 'mirrored') OVER equal AS ${alias("had")},
          ${inTheEnd(held)} AS ${alias("holds")}, count_if(${kind} = 'held') OVER equal AS ${alias("had_held")}
        FROM walked
        WINDOW equal AS (PARTITION BY ${columns})
      `,
      sql`-- A running count that stops at zero ends as the sum, less its lowest point. So a delete that finds no row is forgotten.`,
    ),
  ];
}

/**
 * From `sides`, the relation `changes`. Its action is add, remove, or update for each surviving equal of a row that
 * changes. `held` says what a row becomes, and is NULL for one that stays held.
 */
export function changeSteps(subject: Subject, turns?: number): Sql[] {
  const { alias, definition } = subject;
  const [kind, copy, holds] = [alias("kind"), alias("copy"), alias("holds")];
  const [columns, present] = [wrapped(subject.columns), literal(definition.generation)];
  const pairs = hasOlderForms(subject);
  const differs = [
    sql`${alias("copies")} <> ${alias("had")}`,
    sql`${holds} <> ${alias("had_held")}`,
    pairs ? alias("any_adopts") : nothing,
  ];
  return [
    ...countingSteps(subject, turns),
    step(
      sql`changes`,
      sql`
        SELECT
          ${columns}, ${run}, ${row},
          CASE WHEN ${copy} > ${holds} THEN FALSE WHEN ${kind} <> 'held' THEN TRUE END AS ${OWN.held},
          CASE WHEN ${copy} <= ${holds} AND ${kind} = 'held' THEN ${generation} ELSE ${present} END AS ${generation},
          CASE WHEN NOT ${isArchived(subject)} THEN 'add' WHEN _coldtier_stays THEN 'update' ELSE 'remove' END AS _coldtier_action
        FROM (SELECT *, ${stays(subject)} AS _coldtier_stays FROM counted) AS judged
        WHERE NOT ${alias("sealed")} AND (${join(differs, " OR ")}) AND (${isArchived(subject)} OR _coldtier_stays)
          ${pairs ? sql`OR ${alias("adopts")}` : nothing}
      `,
    ),
  ];
}
