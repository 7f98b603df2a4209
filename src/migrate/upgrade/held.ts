import { anyRow } from "../../archive/any-row.ts";
import { outputsOf, timeColumnOf } from "../../archive/definition.ts";
import { findDrainSource } from "../../archive/lineage.ts";
import type { ArchiveState } from "../../archive/state.ts";
import { versionSteps } from "../../archive/statements/keyed.ts";
import { KEPT, keepSteps } from "../../archive/statements/kinds.ts";
import { BEGINNING, OWN, positionAt, type Subject, subjectOf } from "../../archive/statements/subject.ts";
import type { Project } from "../../project.ts";
import { join, literal, type Sql, sql } from "../../sql/fragment.ts";
import { step, withSteps, wrapped } from "../../sql/query.ts";
import { inRange } from "../../values/ranges.ts";
import { reshapeIn } from "../reshape.ts";
import { columnNames } from "./columns.ts";
import { queryRows } from "./old-log.ts";

// Up to format 5 the log's lists kept a row that the history had lost, and an import had no generation. Today both are
// held. No statement here touches a sealed row, or any row once the ledger has the state that it prepares.

const { run, row, generation, held, mark } = OWN;

function isUnsealed({ definition, sealing }: Pick<ArchiveState, "definition" | "sealing">): Sql {
  const time = timeColumnOf(definition);
  const sealed = (sealing?.ranges ?? []).map(
    (range) => sql`${inRange(time, range)} AND ${run} <= ${literal(range.run)}`,
  );
  return sql`NOT coalesce(${join([sql`FALSE`, ...sealed], "\nOR ")}, FALSE)`;
}

const whileDue = ({ ledger }: Subject, { entry }: ArchiveState) =>
  sql`(SELECT 1 AS _coldtier_due FROM (SELECT count(*) AS states FROM ${ledger} WHERE fact = 'state' AND entry >= ${literal(entry)}) AS counted WHERE states = 0) AS due`;

/** These rows become held, and an import of the present generation. */
async function holdAll(project: Project, subject: Subject, state: ArchiveState, which: Sql): Promise<void> {
  const isDue = sql`${which} AND ${held} IS NULL`;
  if (!(await anyRow(project, subject.archive, isDue))) return;
  const statement = sql`
    MERGE INTO ${subject.archive} USING ${whileDue(subject, state)} ON ${isDue}
    WHEN MATCHED THEN UPDATE SET ${held} = TRUE, ${generation} = coalesce(${generation}, ${literal(subject.definition.generation)})
  `;
  await queryRows(project, statement);
}

/**
 * Of the present generation's rows and the imports, those that the history accounts for at the cursor are mirrored, and
 * the others held. A removal past the last run that `ended` may have yet to be applied, so its row is still accounted for.
 */
function holdingStatement(subject: Subject, state: ArchiveState, ended: string): Sql {
  const { archive, event, definition, key, alias } = subject;
  const columns = wrapped(subject.columns);
  const sign = alias("sign");
  const upTo = (cursor: string) => sql`${event.position} <= ${positionAt(subject, cursor)}`;
  const present = literal(definition.generation);
  const isWeighed = sql`${run} IS NOT NULL AND coalesce(${generation}, ${present}) = ${present} AND ${isUnsealed(state)}`;
  const net = key
    ? sql`SELECT ${columns}, NULL, NULL, 1 FROM versions WHERE ${alias("wins")}`
    : sql`SELECT ${columns}, NULL, NULL, ${subject.event.sign} FROM applied`;
  const source = withSteps(
    [
      ...keepSteps(subject, BEGINNING),
      step(
        sql`applied`,
        sql`SELECT * FROM with_keeps WHERE ${upTo(state.lowestCursor)} AND (${upTo(ended)} OR ${event.adds} OR ${KEPT})`,
      ),
      ...(key ? versionSteps(subject, key, sql`applied`) : []),
    ],
    sql`
      SELECT
        ${run} AS _coldtier_its_run, ${row} AS _coldtier_its_row,
        row_number() OVER (PARTITION BY ${columns} ORDER BY ${run} DESC NULLS LAST, ${row}) > sum(${sign}) OVER (PARTITION BY ${columns}) AS _coldtier_holds
      FROM (
        SELECT ${columns}, ${run}, ${row}, 0 AS ${sign} FROM ${archive} WHERE ${isWeighed}
        UNION ALL
        ${net}
      ) AS both_sides CROSS JOIN ${whileDue(subject, state)}
    `,
  );
  return sql`
    MERGE INTO ${archive}
    USING (
      SELECT _coldtier_its_run, _coldtier_its_row, bool_or(_coldtier_holds) AS _coldtier_holds
      FROM (
        ${source}
      ) AS weighed
      WHERE _coldtier_its_run IS NOT NULL
      -- A row that was copied by hand shares its id with the original.
      GROUP BY 1, 2
    ) AS found
    ON ${run} = _coldtier_its_run AND ${row} = _coldtier_its_row AND ${isWeighed}
    WHEN MATCHED AND (_coldtier_holds AND ${held} IS NULL OR ${generation} IS NULL) THEN UPDATE SET
      ${held} = _coldtier_holds, ${generation} = ${present}, ${mark} = NULL
  `;
}

/** `keeps` says whether a keep or a restore may have left rows. True if the archive now has to be recomputed. */
export async function holdRows(
  project: Project,
  state: ArchiveState,
  { keeps, ended }: { keeps: boolean; ended: string },
): Promise<boolean> {
  const { definition } = state;
  const { lakehouse } = project.config;
  const subject = subjectOf(lakehouse, definition);
  const present = literal(definition.generation);
  // Under an unfinished migration the archive may lack the definition's columns.
  const { renames, closing = [], rejoin } = reshapeIn(state);
  const isReshaping = renames.length + closing.length > 0 || rejoin !== undefined;
  const names = await columnNames(project, outputsOf(lakehouse, definition.table).archive);
  const unsealed = definition.time && names.includes(definition.time) ? isUnsealed(state) : sql`TRUE`;
  const isImport = sql`${run} = 0 AND ${unsealed}`;

  // Where the history is out of reach, the next generation inherits every row.
  const isAsked = keeps || (await anyRow(project, subject.archive, sql`${isImport} AND ${generation} IS NULL`));
  const source = isAsked && state.lowestCursor !== BEGINNING && (await findDrainSource(project, state));
  if (source && !isReshaping)
    await queryRows(project, holdingStatement(subjectOf(lakehouse, definition, source), state, ended));
  // The recomputation gives the history back those that are its own.
  if (source && isReshaping) await holdAll(project, subject, state, sql`${generation} = ${present} AND ${unsealed}`);
  await holdAll(project, subject, state, sql`${isImport} AND coalesce(${generation} < ${present}, TRUE)`);
  return Boolean(source) && isReshaping;
}
