import { hasCode, messageOf } from "../errors.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";

/** A log that stays long for now harms nothing, so a trim that fails holds up no other work. */
export async function trimLog(project: Project, table: string, statement: Sql): Promise<void> {
  await (await project.lakehouse()).query(statement, project).catch((error) => {
    if (hasCode(error, "LAKEHOUSE_CONFLICT")) return;
    if (!hasCode(error, "LAKEHOUSE_FAILED")) throw error;
    project.notify({ kind: "warning", table, message: `Could not trim the refresh log: ${messageOf(error)}` });
  });
}
