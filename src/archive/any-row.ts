import type { Project } from "../project.ts";
import { type Sql, sql } from "../sql/fragment.ts";

/** Whether a relation in the lakehouse has a row that meets the condition. */
export async function anyRow(project: Project, relation: Sql, condition: Sql = sql`TRUE`): Promise<boolean> {
  const statement = sql`SELECT 1 FROM ${relation} WHERE ${condition} LIMIT 1`;
  return (await (await project.lakehouse()).query(statement, project)).length > 0;
}
