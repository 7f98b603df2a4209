import { ColdtierError } from "../errors.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { TEXT_BYTES } from "../reheat/queries.ts";
import { batchRowsFor, slicesOf } from "../reheat/slices.ts";
import { id, type Sql, sql } from "../sql/fragment.ts";
import { hash } from "../sql/functions.ts";
import { type Pg, pg, quoteName, quoteText } from "../sql/postgres.ts";
import type { Column } from "../sql/types.ts";
import type { Range } from "../time.ts";
import { lakehouseRowText, postgresRowText, sameTotal, sumOf, type Total } from "../values/checksum.ts";
import { copyRows } from "../values/copy-rows.ts";
import { spansIn, timeSpan } from "../values/hours.ts";
import type { OpenRange } from "../values/ranges.ts";
import { copyLine } from "../values/text.ts";
import { lakehouseTotals, postgresTotals } from "../values/totals.ts";
import { tableExists } from "./new-table.ts";

export interface CopiedColumn extends Column {
  postgresName: string;
  postgresType: string;
  /** Its type in the new table, as DDL writes it. */
  declared: Pg;
}

/** Rows on their way into a new table. */
export interface Copy {
  columns: readonly CopiedColumn[];
  time: Column | undefined;
  range: OpenRange;
  rowsIn(range: OpenRange): Sql;
}

export interface CopySurvey extends Total {
  textBytes: number;
  estimatedBytes: number;
  /** From the first time to the last. */
  span: Range | undefined;
}

/** What a row takes in Postgres beyond its text, as a lease's estimate counts it. */
const ROW_BYTES = 16;

const asRelation = (rows: Sql) => sql`
  (
    ${rows}
  ) AS copied
`;

export async function surveyCopy(project: Project, { columns, time, range, rowsIn }: Copy): Promise<CopySurvey> {
  const statement = lakehouseTotals({
    line: lakehouseRowText(columns),
    from: asRelation(rowsIn(range)),
    ...(time && { kept: { moment: id(time.name) } }),
    also: [TEXT_BYTES, ...(time ? [timeSpan({ ...time, name: "moment" })] : [])],
  });
  const found = await (await project.lakehouse()).query(statement, project);
  const [total, textBytes] = [sumOf(found), Number(found[0]?.text_bytes)];
  return { ...total, textBytes, estimatedBytes: textBytes + total.rows * ROW_BYTES, span: spansIn(found)[0] };
}

/** One transaction creates, fills and checks the table. */
export async function loadCopy(
  project: Project,
  { columns, time, range, rowsIn }: Copy,
  survey: CopySurvey,
  { table, into, comment }: { table: string; into: Pg; comment: string },
): Promise<void> {
  const names = columns.map(({ postgresName }) => quoteName(postgresName));
  const line = copyLine(
    columns.map(({ name, type, postgresType }) => ({ value: id(name), type, uuid: postgresType === "uuid" })),
  );
  const slices = await slicesOf(project, {
    ...survey,
    from: asRelation(rowsIn(range)),
    span: time && survey.span && { ...survey.span, time },
    spread: hash(columns.map(({ name }) => id(name))),
  });
  const queries = slices.map(({ from, to, holdsNulls, share }) => {
    const rows = rowsIn({ from: from ?? range.from, to: to ?? range.to, holdsNulls: holdsNulls && range.holdsNulls });
    return sql`
      SELECT ${line} AS line
      FROM ${asRelation(rows)}
      WHERE ${share}
    `;
  });
  await inPostgres(project, async (connection) => {
    try {
      await connection.script(pg`BEGIN;
        CREATE TABLE ${into} (${columns.map(({ postgresName, declared }) => pg`${quoteName(postgresName)} ${declared}`)});
        COMMENT ON TABLE ${into} IS ${quoteText(comment)}`);
      await copyRows(
        project,
        connection,
        pg`${into} (${names})`,
        { queries, batchRows: batchRowsFor(survey) },
        (done) => project.notify({ kind: "progress", label: table, done, total: survey.rows, unit: "rows" }),
      );
      const loaded = await connection.query(postgresTotals({ line: postgresRowText(columns), from: into }));
      if (!sameTotal(sumOf(loaded), survey)) {
        throw new ColdtierError({
          code: "CHECKSUM_MISMATCH",
          kind: "check",
          table,
          message: "The rows that reached Postgres do not have the archive's count and checksum. No table was made.",
          hint: "Run it again. If a column's type has just changed, wait for the feed's new snapshot.",
        });
      }
      await connection.script(pg`ANALYZE ${into}; COMMIT`);
    } catch (error) {
      await connection.script(pg`ROLLBACK`).catch(() => {});
      // Someone else has taken the name meanwhile.
      throw ["42P07", "23505"].includes(String((error as { code?: string }).code)) ? tableExists(into) : error;
    }
  });
}
