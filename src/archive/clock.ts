import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import { asText } from "../sql/functions.ts";
import { pg } from "../sql/postgres.ts";
import { isoTime } from "../time.ts";

/** The time that decides what has ended or expired: the lakehouse's, or Postgres' if that is earlier. Never this machine's. */
export async function readClock(project: Project, hasPostgres = project.config.lakebase !== undefined): Promise<Date> {
  const statement = sql`SELECT ${asText(sql`now()`, "TIMESTAMP")} AS moment`;
  const rows: Record<string, unknown>[] = await (await project.lakehouse()).query(statement, project);
  if (hasPostgres)
    rows.push(...(await inPostgres(project, (connection) => connection.query(pg`SELECT now()::text AS moment`))));
  return new Date(Math.min(...rows.map(({ moment }) => Date.parse(isoTime(String(moment))))));
}
