import type { Row } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import { qualified, type Sql, sql, type TableName } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { type ComparedColumn, lakehouseChecksum, lakehouseRowText, sumOf, type Total } from "../values/checksum.ts";
import { eventColumns, type SystemColumns } from "./system-columns.ts";

/** The count and checksum of the rows that a history's events leave, for each number that `part` gives them. */
export async function readNetTotals(
  project: Project,
  { table, system, columns }: { table: TableName; system: SystemColumns; columns: readonly ComparedColumn[] },
  { part = sql`0`, where = sql`TRUE` }: { part?: Sql; where?: Sql } = {},
): Promise<(part: number) => Total> {
  const { adds, removes } = eventColumns(system);
  const statement = sql`
    SELECT
      ${cast(part, "INT")} AS part, CASE WHEN ${adds} THEN 1 WHEN ${removes} THEN -1 ELSE 0 END AS sign,
      count(*) AS n, ${lakehouseChecksum(lakehouseRowText(columns))} AS checksum
    FROM ${qualified(table)}
    WHERE ${where}
    GROUP BY 1, 2
  `;
  const rows = await (await project.lakehouse()).query(statement, project);
  const signOf = ({ sign }: Row) => Number(sign);
  return (wanted) =>
    sumOf(
      rows.filter((row) => Number(row.part) === wanted),
      signOf,
    );
}
