import { join, literal, nothing, type Sql, sql } from "../../sql/fragment.ts";
import { cast, raise, same } from "../../sql/functions.ts";
import { all, withSteps, wrapped } from "../../sql/query.ts";
import type { Basis } from "./basis.ts";
import { changeSteps, isFull, reachOf } from "./changes.ts";
import { HISTORY_SHIFTED, historyNowSteps } from "./continuity.ts";
import type { Slice } from "./slices.ts";
import { OWN, type Subject } from "./subject.ts";

const { generation, run, row, offered, offeredIn } = OWN;

/** The third step of a run, and the only one that writes to the archive. It does nothing unless the run still `stands`. */
export function mergeStatement(subject: Subject, basis: Basis, stands: Sql, slice?: Slice): Sql {
  const { archive, columns, axis, alias, definition } = subject;
  const action = alias("action");
  const present = literal(definition.generation);
  const inherits = subject.inheritance.length > 0;

  const source = withSteps(
    [...historyNowSteps(subject, basis), ...changeSteps(subject, basis, slice)],
    sql`
      SELECT
        ${wrapped([...columns, inherits ? offered : nothing])},
        coalesce(${run}, ${basis.value("run")}) AS ${run},
        coalesce(${row}, ${alias("number")}) AS ${row},
        ${action}
      FROM changes
      -- A slow run must not bring back what a later one removed.
      WHERE ${stands}
      UNION ALL
      -- This row matches none and adds none. To learn that, the MERGE has to check the history.
      SELECT
        ${wrapped(Array.from({ length: columns.length + (inherits ? 3 : 2) }, () => sql`NULL`))},
        CASE WHEN overwritten OR surplus <> 0 THEN ${cast(raise(literal(HISTORY_SHIFTED)), "STRING")} END
      FROM history_now
      ${basis.surveyed ? sql`WHERE NOT ${basis.surveyed.isIdle}` : nothing}
    `,
  );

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
      reachOf(subject, basis, slice, sql`archive.`),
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
