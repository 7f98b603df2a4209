import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, hash, raise, same } from "../../sql/functions.ts";
import { all, step, withSteps, wrapped } from "../../sql/query.ts";
import { changeSteps, isFull } from "./changes.ts";
import { HISTORY_SHIFTED, historyNowSteps, RUN_STANDS } from "./continuity.ts";
import { type Basis, headStep } from "./log.ts";
import type { Subject } from "./subject.ts";
import { OWN } from "./subject.ts";
import { inWindows } from "./windows.ts";

const { generation, run, row, offered, offeredIn } = OWN;

/** The third step of a run, and the only one that writes to the archive. It does nothing unless the run still stands. */
export function mergeStatement(subject: Subject, basis: Basis): Sql {
  const { archive, log, columns, axis, alias, definition } = subject;
  const action = alias("action");
  const present = literal(definition.generation);
  const inherits = subject.inheritance.length > 0;

  // New rows are numbered in 1,024 groups, so that no single task has to sort them all.
  const group = cast(sql`${hash(axis ? [axis.column] : columns)} & 1023`, "BIGINT");
  const number = sql`${group} * 1000000000000 + row_number() OVER (PARTITION BY ${group} ORDER BY ${wrapped(columns)})`;
  const source = withSteps(
    [
      basis.step,
      headStep(log),
      ...historyNowSteps(subject, basis),
      step(
        sql`gate`,
        sql`
          SELECT CASE
            WHEN NOT (${RUN_STANDS}) THEN FALSE
            WHEN overwritten OR surplus <> 0 THEN ${raise(literal(HISTORY_SHIFTED))}
            ELSE TRUE
          END AS is_open
          FROM basis CROSS JOIN head CROSS JOIN history_now
        `,
        sql`-- A slow run must not bring back what a later one removed, nor read a history that has changed under it.`,
      ),
      ...changeSteps(subject, basis),
    ],
    sql`
      SELECT
        ${wrapped([...columns, action, inherits ? offered : nothing])},
        coalesce(${run}, ${basis.value("run")}) AS ${run},
        coalesce(${row}, ${number}) AS ${row}
      FROM changes
      WHERE (SELECT is_open FROM gate LIMIT 1)
      UNION ALL
      -- Never a row. It has the gate evaluated even when there are no changes.
      SELECT ${wrapped(Array.from({ length: columns.length + (inherits ? 4 : 3) }, () => sql`NULL`))}
      FROM gate
      WHERE CAST(is_open AS INT) > 1
    `,
  );

  // Delta allows no subquery here, so a job has only the join on the axis to skip files by.
  const bounded = basis.entry && !isFull(subject, basis) ? inWindows(subject, basis, sql`archive.`) : nothing;
  const takeover = sql`
    WHEN MATCHED AND change.${action} = 'adopt' THEN UPDATE SET
      ${join([...columns.map((column) => sql`${column} = change.${column}`), sql`${generation} = ${present}`], ",\n")}
    WHEN MATCHED AND change.${action} = 'recount' THEN UPDATE SET
      ${offered} = change.${offered},
      ${offeredIn} = ${present}
  `;
  return sql`
    MERGE INTO ${archive} AS archive
    USING (
      ${source}
    ) AS change
    ON ${all(
      sql`archive.${run} = change.${run} AND archive.${row} = change.${row}`,
      axis ? same(sql`archive.${axis.column}`, sql`change.${axis.column}`) : nothing,
      bounded,
    )}
    ${onlyAdds(subject, basis) ? nothing : sql`WHEN MATCHED AND change.${action} = 'remove' THEN DELETE`}
    ${inherits ? takeover : nothing}
    WHEN NOT MATCHED AND change.${action} = 'add' THEN INSERT (
      ${wrapped([...columns, run, row, generation])}
    ) VALUES (
      ${wrapped([...[...columns, run, row].map((column) => sql`change.${column}`), present])}
    )
  `;
}

/** Whether the run is known to remove nothing. Delta has a much quicker way with a MERGE that only inserts. */
function onlyAdds(subject: Subject, basis: Basis): boolean {
  if (basis.entry?.rows_before === "0") return true;
  return basis.entry?.appends === "true" && !subject.key && subject.inheritance.length === 0 && !isFull(subject, basis);
}
