import { ColdtierError } from "../errors.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { batchRowsFor } from "../reheat/load.ts";
import { SLICE_BYTES } from "../reheat/slices.ts";
import { id, type Sql, sql } from "../sql/fragment.ts";
import { cast, magnitude, typed } from "../sql/functions.ts";
import { type Pg, pg, quoteName, quoteText } from "../sql/postgres.ts";
import type { Column } from "../sql/types.ts";
import { fullTime, ORDINARY_TIMES } from "../time.ts";
import { total } from "../total.ts";
import {
  lakehouseChecksum,
  lakehouseRowText,
  postgresChecksum,
  postgresRowText,
  type Total,
} from "../values/checksum.ts";
import { copyRows } from "../values/copy-rows.ts";
import { inRange, type OpenRange } from "../values/ranges.ts";
import { cutAt } from "../values/spans.ts";
import { copyLine } from "../values/text.ts";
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
  rowsIn(range: OpenRange): Sql;
}

export interface CopySurvey extends Total {
  textBytes: number;
  estimatedBytes: number;
  /** Each row is in exactly one. They are cut at whole hours. */
  slices: OpenRange[];
}

/** What a row takes in Postgres beyond its text, as a lease's estimate counts it. */
const ROW_BYTES = 16;

export async function surveyCopy(
  project: Project,
  { columns, time, rowsIn }: Copy,
  range: OpenRange,
): Promise<CopySurvey> {
  const hour = time
    ? sql`CASE WHEN ${inRange(time, ORDINARY_TIMES)} THEN ${cast(sql`floor(${magnitude(id(time.name), time.type)} / 3600)`, "BIGINT")} END`
    : typed(null, "BIGINT");
  const hours = await (await project.lakehouse()).query(
    sql`
      SELECT hour, count(*) AS n, ${lakehouseChecksum(sql`line`)} AS checksum, ${cast(sql`sum(length(line))`, "STRING")} AS bytes
      FROM (
        SELECT ${hour} AS hour, ${lakehouseRowText(columns)} AS line
        FROM (
          ${rowsIn(range)}
        ) AS copied
      ) AS lines
      GROUP BY hour
      ORDER BY hour
    `,
    project,
  );
  const cuts: OpenRange[] = [];
  let filled = 0;
  for (const { hour, bytes } of hours) {
    if (hour !== null && filled > 0 && filled + Number(bytes) > SLICE_BYTES) {
      cuts.push({ from: fullTime(new Date(Number(hour) * 3_600_000).toISOString()), to: null });
      filled = 0;
    }
    filled += Number(bytes);
  }
  const [rows, textBytes] = [total(hours, ({ n }) => Number(n)), total(hours, ({ bytes }) => Number(bytes))];
  return {
    rows,
    checksum: String(hours.reduce((sum, { checksum }) => sum + BigInt(checksum ?? 0), 0n)),
    textBytes,
    estimatedBytes: textBytes + rows * ROW_BYTES,
    slices: cutAt([range], cuts).map((slice, index) => ({ ...slice, holdsNulls: range.holdsNulls && index === 0 })),
  };
}

/** One transaction creates, fills and checks the table. */
export async function loadCopy(
  project: Project,
  { columns, rowsIn }: Copy,
  survey: CopySurvey,
  { table, into, comment }: { table: string; into: Pg; comment: string },
): Promise<void> {
  const names = columns.map(({ postgresName }) => quoteName(postgresName));
  const line = copyLine(
    columns.map(({ name, type, postgresType }) => ({ value: id(name), type, uuid: postgresType === "uuid" })),
  );
  const queries = survey.slices.map(
    (slice) => sql`
      SELECT ${line} AS line
      FROM (
        ${rowsIn(slice)}
      ) AS copied
    `,
  );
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
      const [loaded] = await connection.query(
        pg`SELECT count(*) AS n, ${postgresChecksum(postgresRowText(columns))} AS checksum FROM ${into}`,
      );
      if (Number(loaded?.n) !== survey.rows || loaded?.checksum !== survey.checksum) {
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
