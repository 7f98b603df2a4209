import type { ArchiveState } from "../archive/state.ts";
import { eventColumns } from "../history/system-columns.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { qualified, sql } from "../sql/fragment.ts";
import { type Pg, pg, quoteText } from "../sql/postgres.ts";

/** The feed has no event for a TRUNCATE. It leaves the shadow in a new file, with fewer rows than its history. */
export async function wasTruncated(project: Project, { shadow }: Mirrored, state: ArchiveState): Promise<boolean> {
  const ask = async (statement: Pg) => (await inPostgres(project, (connection) => connection.query(statement)))[0];
  if ((await ask(pg`SELECT pg_relation_filenode(${quoteText(shadow.oid)}::oid)::text AS file`))?.file === shadow.oid)
    return false;
  const event = eventColumns(state.definition.system);
  const held = sql`SELECT sum(CASE WHEN ${event.adds} THEN 1 ELSE -1 END) AS net FROM ${qualified(state.history)}`;
  const [history] = await (await project.lakehouse()).query(held, project);
  return Number(history?.net) > Number((await ask(pg`SELECT count(*) FROM ${shadow.relation}`))?.count);
}
