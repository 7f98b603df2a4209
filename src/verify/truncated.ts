import type { ArchiveState } from "../archive/state.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { eventColumns, type SystemColumns } from "../history/system-columns.ts";
import { restartSyncAdvice } from "../lakets/advice.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { qualified, sql, type TableName } from "../sql/fragment.ts";
import { type Pg, pg, quoteText } from "../sql/postgres.ts";

const ask = async (project: Project, statement: Pg) =>
  (await inPostgres(project, (connection) => connection.query(statement)))[0];

/** A history's removing events, and how many more rows it holds than the shadow. The shadow is counted last. */
export async function countAgainstShadow(
  project: Project,
  { shadow }: Mirrored,
  history: TableName,
  system: SystemColumns,
) {
  const event = eventColumns(system);
  const counts = sql`SELECT count(*) AS events, count_if(${event.removes}) AS removes FROM ${qualified(history)}`;
  const [found] = await (await project.lakehouse()).query(counts, project);
  const removes = Number(found?.removes);
  const inShadow = Number((await ask(project, pg`SELECT count(*) FROM ${shadow.relation}`))?.count);
  return { removes, surplus: Number(found?.events) - 2 * removes - inShadow };
}

/** The feed has no event for a TRUNCATE. It leaves the shadow in a new file, with fewer rows than its history. */
export async function wasTruncated(project: Project, source: Mirrored, state: ArchiveState): Promise<boolean> {
  const { oid } = source.shadow;
  if ((await ask(project, pg`SELECT pg_relation_filenode(${quoteText(oid)}::oid)::text AS file`))?.file === oid)
    return false;
  return (await countAgainstShadow(project, source, state.history, state.definition.system)).surplus > 0;
}

export function truncatedRows(project: Project, table: string): ColdtierError {
  return new ColdtierError({
    code: "SHADOW_PRUNED",
    kind: "check",
    table,
    message:
      "The history still has rows that were truncated from the shadow, and mirroring them again would double them.",
    hint: `Start a new shadow:\n${command(project, "refresh", table)}\n${restartSyncAdvice(project, table, "--force")}`,
  });
}
