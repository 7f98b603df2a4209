import { z } from "zod";
import { countersSchema } from "../lakets/counters.ts";
import type { Project } from "../project.ts";
import { literal, qualified, sql } from "../sql/fragment.ts";
import { typed } from "../sql/functions.ts";
import { isoTime, type Range } from "../time.ts";
import { outputsOf } from "./definition.ts";
import { nameOfSeal } from "./seals.ts";
import { appendStatement, IS_PASS, lastEntryQuery, newRunner } from "./statements/log.ts";
import { bookmarkSchema } from "./touched.ts";
import { amongWriters } from "./writer.ts";

const notesSchema = z
  .object({
    /** The shadow that has been seen to have the rows of every chunk. */
    shadow: z.string(),
    /** As they were when the shadow last had every row of the table. */
    counters: countersSchema,
    /** The last count at which the history had no more rows than the shadow. `writes` are the shadow's counters then. */
    delivery: z.object({
      shadow: z.string(),
      generation: z.int(),
      writes: z.string().optional(),
      shadowRows: z.number(),
      historyRows: z.number(),
      lastEventAt: z.string().optional(),
    }),
    /** Up to which each clearance was known to stand. */
    bookmark: bookmarkSchema,
    /** The archive's version up to which others' commits have been seen, and what has yet to be found whole of those. */
    version: z.int(),
    doubted: z.array(z.object({ from: z.string(), to: z.string() })),
  })
  .partial();

/** What a pass leaves for the next. */
export type Notes = z.infer<typeof notesSchema>;

/** One pass of `maintain` over one table. */
export interface Pass {
  /** ISO 8601, in UTC. */
  at: string;
  /** What it had to wait for, and since when. */
  waiting: Record<string, string>;
  notes: Notes;
}

const logOf = ({ config }: Project, table: string) => qualified(outputsOf(config.lakehouse, table).log);

export async function lastPass(project: Project, table: string): Promise<Pass | undefined> {
  const [entry] = await (await project.lakehouse()).query(lastEntryQuery(logOf(project, table), IS_PASS), project);
  if (!entry) return undefined;
  return {
    at: isoTime(String(entry.logged_at)),
    waiting: z.record(z.string(), z.string()).parse(JSON.parse(entry.detail ?? "{}")),
    notes: notesSchema.safeParse(JSON.parse(entry.notes ?? "{}")).data ?? {},
  };
}

/** The entry changes no state. `whole` are the seals that the pass has found whole, in that version of the archive. */
export async function logPass(
  project: Project,
  table: string,
  { waiting, notes }: Omit<Pass, "at">,
  { whole, version }: { whole: readonly Range[]; version: number | undefined },
) {
  const values = {
    runner: literal(newRunner()),
    outcome: sql`'maintained'`,
    detail: literal(JSON.stringify(waiting)),
    notes: literal(JSON.stringify(notes)),
    audited: typed(whole.map(nameOfSeal).join(",") || null, "STRING"),
    archive_version: typed(version === undefined ? null : String(version), "BIGINT"),
  };
  const statement = appendStatement(logOf(project, table), { values });
  await amongWriters(project, table, async () => (await project.lakehouse()).query(statement, project));
}
