import { z } from "zod";
import type { Project } from "../project.ts";
import { literal, qualified, sql } from "../sql/fragment.ts";
import { typed } from "../sql/functions.ts";
import { isoTime, type Range } from "../time.ts";
import { outputsOf } from "./definition.ts";
import { nameOfSeal } from "./seals.ts";
import { appendStatement, IS_PASS, lastEntryQuery, newRunner } from "./statements/log.ts";
import { amongWriters } from "./writer.ts";

/** One pass of `maintain` over one table. */
export interface Pass {
  /** ISO 8601, in UTC. */
  at: string;
  /** What it had to wait for, and since when. */
  waiting: Record<string, string>;
}

const logOf = ({ config }: Project, table: string) => qualified(outputsOf(config.lakehouse, table).log);

export async function lastPass(project: Project, table: string): Promise<Pass | undefined> {
  const [entry] = await (await project.lakehouse()).query(lastEntryQuery(logOf(project, table), IS_PASS), project);
  if (!entry) return undefined;
  return {
    at: isoTime(String(entry.logged_at)),
    waiting: z.record(z.string(), z.string()).parse(JSON.parse(entry.detail ?? "{}")),
  };
}

/** The entry changes no state. `whole` are the seals that the pass has found whole, in that version of the archive. */
export async function logPass(
  project: Project,
  table: string,
  waiting: Pass["waiting"],
  { whole, version }: { whole: readonly Range[]; version: number | undefined },
) {
  const values = {
    runner: literal(newRunner()),
    outcome: sql`'maintained'`,
    detail: literal(JSON.stringify(waiting)),
    audited: typed(whole.map(nameOfSeal).join(",") || null, "STRING"),
    archive_version: typed(version === undefined ? null : String(version), "BIGINT"),
  };
  const statement = appendStatement(logOf(project, table), { values });
  await amongWriters(project, table, async () => (await project.lakehouse()).query(statement, project));
}
