import { join, literal, type Sql, sql } from "../../sql/fragment.ts";
import { ROW_NUMBER } from "../../sql/functions.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import type { Range } from "../../time.ts";
import { inRange } from "../../values/ranges.ts";
import { timeColumnOf } from "../definition.ts";
import type { Editing } from "../edit.ts";
import { isMirroredRow, OWN, positionAt, type Subject } from "./subject.ts";

/** Some of a RollUp's buckets, and where the rows are that they should have. */
export interface Buckets extends Range {
  /** What the history had before a WAL position, what it has at the cursor, or what earlier histories left. */
  truth: { before: bigint } | "applied" | "inherited";
}

/**
 * Gives each bucket the rows of its `truth`, as mirrored ones. A bucket of which that has none keeps its rows, held,
 * and imports stay. No insert that `isForgotten` adds a row.
 */
export function bucketsStatement(
  subject: Subject,
  buckets: readonly Buckets[],
  { once, run: thisRun, mark, state }: Editing,
  isForgotten: (position: Sql) => Sql,
): Sql {
  const { history, archive, ledger, event, alias, definition } = subject;
  const { run, row, generation, held } = OWN;
  const [columns, present] = [wrapped(subject.columns), literal(definition.generation)];
  const [sign, mayAdd, copy] = [alias("sign"), alias("may_add"), alias("copy")];
  const [isWanted, isKnown] = [alias("is_wanted"), alias("is_known")];
  const within = (condition: (truth: Buckets["truth"]) => Sql) => {
    const tests = buckets.map((each) => sql`${inRange(timeColumnOf(definition), each)} AND ${condition(each.truth)}`);
    return sql`(${join(tests, "\nOR ")})`;
  };
  const isApplied = sql`${event.position} <= ${positionAt(subject, state.lowestCursor)}`;
  function counts(truth: Buckets["truth"]): Sql {
    if (truth === "inherited") return sql`FALSE`;
    return truth === "applied" ? sql`TRUE` : sql`(${event.xid} = 0 OR ${event.lsn} < ${literal(truth.before)})`;
  }
  const isInherited = sql`${within((truth) => (truth === "inherited" ? sql`TRUE` : sql`FALSE`))} AND ${run} BETWEEN 1 AND _coldtier_before`;

  const steps = [
    step(
      sql`lines`,
      sql`
        SELECT ${columns}, ${run}, ${row}, CASE WHEN ${isInherited} THEN 1 ELSE 0 END AS ${sign}, FALSE AS ${mayAdd}
        FROM ${archive}
        CROSS JOIN (SELECT min(run) AS _coldtier_before FROM ${ledger} WHERE fact = 'state' AND generation = ${present}) AS began
        WHERE ${within(() => sql`${run} IS NOT NULL`)}
        UNION ALL
        SELECT ${columns}, NULL, NULL, ${subject.event.sign}, ${event.adds} AND NOT ${isForgotten(event.position)}
        FROM ${history}
        WHERE ${isApplied} AND ${within(counts)}
      `,
    ),
    step(
      sql`judged`,
      sql`
        SELECT *, ${copy} <= sum(${sign}) OVER (PARTITION BY ${columns}) AS ${isWanted},
          sum(${sign}) OVER (PARTITION BY ${subject.time?.column ?? columns}) > 0 AS ${isKnown}
        FROM (
          SELECT *, row_number() OVER (PARTITION BY ${columns} ORDER BY ${run} NULLS LAST, ${row}, ${mayAdd} DESC) AS ${copy} FROM lines
        ) AS numbered
      `,
    ),
  ];
  const source = sql`
    SELECT *, ${ROW_NUMBER} AS _coldtier_number FROM judged CROSS JOIN ${once}
    WHERE ${run} IS NOT NULL OR ${isWanted} AND ${mayAdd}
  `;
  return sql`
    MERGE INTO ${archive} AS archive
    USING (
      ${withSteps(steps, source)}
    ) AS found
    ON archive.${run} = found.${run} AND archive.${row} = found.${row}
    WHEN MATCHED AND ${isKnown} AND NOT ${isWanted} AND archive.${run} > 0 THEN DELETE
    WHEN MATCHED AND ${isWanted} AND NOT (${isMirroredRow(definition)}) THEN UPDATE SET ${held} = FALSE, ${generation} = ${present}
    WHEN MATCHED AND NOT ${isWanted} AND ${held} IS NOT TRUE THEN UPDATE SET ${held} = TRUE
    WHEN NOT MATCHED AND ${mayAdd} THEN INSERT (
      ${wrapped([...subject.columns, row, run, generation, held, OWN.mark])}
    ) VALUES (
      ${wrapped([...subject.columns.map((column) => sql`found.${column}`), sql`_coldtier_number`, thisRun, present, sql`FALSE`, mark])}
    )
  `;
}
