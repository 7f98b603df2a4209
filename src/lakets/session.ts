import { throwPostgresFailure } from "../lakebase/failure.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Project } from "../project.ts";

/** Runs `work` on a session of its own, and gives whatever Postgres objects to a code and a next step. */
export async function inPostgres<T>(project: Project, work: (connection: Connection) => Promise<T>): Promise<T> {
  return (await project.lakebase()).withConnection(work).catch(throwPostgresFailure);
}
