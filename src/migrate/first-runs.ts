import type { Definition } from "../archive/definition.ts";
import { booksOf } from "../archive/definition.ts";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import type { FirstRuns } from "./rejoin-statements.ts";

export async function readFirstRuns(project: Project, { table }: Definition): Promise<FirstRuns> {
  const statement = sql`
    SELECT generation, ${cast(sql`min(run) + 1`, "STRING")} AS run
    FROM ${booksOf(project, table).ledger}
    WHERE fact = 'state'
    GROUP BY generation
    HAVING min(entry) = min(CASE WHEN act = 'migrating' AND events_seen = 0 THEN entry END)
    ORDER BY generation
  `;
  const rows = await (await project.lakehouse()).query(statement, project);
  return rows.map(({ generation, run }) => ({ generation: Number(generation), run: Number(run) }));
}
