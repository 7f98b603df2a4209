import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { step, wrapped } from "../../sql/query.ts";
import { FORMS_AT_ONCE, hasOlderForms, pairingSteps } from "./older.ts";
import { OWN, type Subject } from "./subject.ts";

const { run, row, generation } = OWN;

/**
 * The relation `changes`, from `sides`. Its `action` is add, remove, or update for each surviving equal of a row that
 * changes. `held` says what a row becomes, and is NULL for one that stays held or sealed. A row that is taken over in
 * an older form is updated to the new one. `withImports` lists each row that has no id yet, changed or not.
 */
export function changeSteps(subject: Subject, { turns = FORMS_AT_ONCE, withImports = false } = {}): Sql[] {
  const { alias } = subject;
  const [kind, order, mirrored, held] = [alias("kind"), alias("order"), alias("mirrored"), alias("held")];
  const [copy, copies, holds] = [alias("copy"), alias("copies"), alias("holds")];
  const [isSealed, isSame] = [alias("sealed"), alias("same")];
  const columns = wrapped(subject.columns);
  const pairs = hasOlderForms(subject);
  const adopts = pairs ? alias("adopts") : undefined;
  const soFar = (figure: Sql) => (figure === held ? alias("held_so_far") : alias("mirrored_so_far"));
  const inTheEnd = (figure: Sql) => sql`sum(${figure}) OVER equal - least(min(${soFar(figure)}) OVER equal, 0)`;
  const isArchived = sql`(${order} IS NULL${adopts ? sql` OR ${adopts}` : nothing})`;
  return [
    ...(pairs ? pairingSteps(subject, turns) : []),
    step(
      sql`walked`,
      sql`
        SELECT
          *, count_if(${kind} <> 'other') OVER in_turn AS ${copy},
          sum(${mirrored}) OVER in_turn AS ${soFar(mirrored)}, sum(${held}) OVER in_turn AS ${soFar(held)}
        FROM ${pairs ? sql`paired` : sql`sides`}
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
        SELECT *, ${join([sql`${copies} = ${alias("had")} AND ${holds} = ${alias("had_held")}`, adopts ? sql`NOT ${alias("any_adopts")}` : nothing], " AND ")} AS ${isSame}
        FROM (
          SELECT
            *, bool_or(${kind} = 'sealed') OVER equal AS ${isSealed},
            ${adopts ? sql`bool_or(${adopts}) OVER equal AS ${alias("any_adopts")},` : nothing}
            ${inTheEnd(mirrored)} AS ${copies}, count_if(${kind} = 'mirrored') OVER equal AS ${alias("had")},
            ${inTheEnd(held)} AS ${holds}, count_if(${kind} = 'held') OVER equal AS ${alias("had_held")}
          FROM walked
          WINDOW equal AS (PARTITION BY ${columns})
        ) AS totals
      `,
      sql`-- A running count that stops at zero ends as the sum, less its lowest point. So a delete that finds no row is forgotten.`,
    ),
    step(
      sql`changes`,
      sql`
        SELECT
          ${columns}, ${run}, ${row},
          CASE WHEN ${copy} > ${holds} THEN FALSE WHEN ${kind} <> 'held' THEN TRUE END AS ${OWN.held},
          CASE WHEN ${copy} <= ${holds} AND ${kind} = 'held' THEN ${generation} ELSE ${literal(subject.definition.generation)} END AS ${generation},
          CASE WHEN NOT ${isArchived} THEN 'add' WHEN ${copy} <= ${holds} + ${copies} OR ${isSealed} THEN 'update' ELSE 'remove' END AS _coldtier_action
        FROM counted
        WHERE ${join(
          [
            sql`NOT (${isSealed} OR ${isSame}) AND (${isArchived} OR ${kind} = 'new' AND ${copy} <= ${holds} + ${copies})`,
            adopts ?? nothing,
            withImports ? sql`${order} IS NULL AND ${run} IS NULL` : nothing,
          ],
          " OR ",
        )}
      `,
    ),
  ];
}
