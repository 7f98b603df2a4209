import type { Row } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import { qualified, type Sql, sql, type TableName } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { type ComparedColumn, lakehouseRowText, sumOf, type Total } from "../values/checksum.ts";
import { lakehouseTotals } from "../values/totals.ts";
import { eventColumns, type SystemColumns } from "./system-columns.ts";

/** The count and checksum of the rows that a history's events leave, for each number that `part` gives them. */
export async function readNetTotals(
  project: Project,
  { table, system, columns }: { table: TableName; system: SystemColumns; columns: readonly ComparedColumn[] },
  { part = sql`0`, where = sql`TRUE` }: { part?: Sql; where?: Sql } = {},
): Promise<(part: number) => Total> {
  const statement = lakehouseTotals({
    line: lakehouseRowText(columns),
    from: sql`${qualified(table)} WHERE ${where}`,
    by: { part: cast(part, "INT"), sign: eventColumns(system).sign },
  });
  const rows = await (await project.lakehouse()).query(statement, project);
  const signOf = ({ sign }: Row) => Number(sign);
  return (wanted) =>
    sumOf(
      rows.filter((row) => Number(row.part) === wanted),
      signOf,
    );
}
