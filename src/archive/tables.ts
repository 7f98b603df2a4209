import pMap from "p-map";
import { MAX_TABLES } from "../config/schema.ts";
import { ColdtierError, type Problem, toProblem } from "../errors.ts";
import { startTheFeed } from "../history/feed-advice.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { suggestion } from "../text.ts";
import { NO_TOTALS, type Totals } from "./totals.ts";

const TABLES_AT_ONCE = 4;

/** How a table ends that did not go through. `stopped` is the word of a guard or a check. */
export interface Unfinished extends Totals {
  table: string;
  outcome: "stopped" | "failed";
  problem: Problem;
}

export function unfinished(table: string, error: unknown): Unfinished {
  const problem = toProblem(error, table);
  return { table, outcome: problem.kind === "check" ? "stopped" : "failed", ...NO_TOTALS, problem };
}

/** Works on several tables at once, and keeps their order. `work` reports a failure rather than throwing it. */
export function forEachTable<T>(tables: readonly string[], work: (table: string) => Promise<T>): Promise<T[]> {
  return pMap(tables, work, { concurrency: TABLES_AT_ONCE });
}

/** The tables that a command names, or all the known ones. It warns of configured tables that have no history. */
export function selectTables(project: Project, known: readonly string[], named: readonly string[] = []): string[] {
  const { tables, exclude, lakehouse } = project.config;
  const schema = displayName(lakehouse.historySchema);
  const noHistory = (table: string) =>
    `${schema} has no ${tables.get(table)?.history ?? `history of ${table}`}.${suggestion(table, known)}`;
  const whyNone = [
    ...(known.length === 0 ? [`Most likely the feed has not been started. ${startTheFeed(project.config)}`] : []),
    "The feed creates a history once sync is on and the table has a row. A plain table must be listed under `tables`.",
  ].join(" ");

  const wanted = [...new Set(named.map((name) => name.toLowerCase()))];
  const unknown = wanted.find((table) => !known.includes(table));
  if (unknown !== undefined) {
    const [message, hint] = exclude.includes(unknown)
      ? [`${unknown} is excluded.`, "Take it out of `exclude` in the configuration."]
      : [noHistory(unknown), whyNone];
    throw new ColdtierError({ code: "UNKNOWN_TABLE", kind: "usage", message, hint });
  }
  if (wanted.length > 0) return wanted;

  if (known.length > MAX_TABLES) {
    const message = `${schema} has the histories of ${known.length} tables, and one configuration takes ${MAX_TABLES}.`;
    throw new ColdtierError({
      code: "TOO_MANY_TABLES",
      kind: "usage",
      message,
      hint: "Leave some out with `exclude`, or name the tables to work on.",
    });
  }
  const absent = [...tables.keys()].filter((table) => !known.includes(table) && !exclude.includes(table));
  for (const table of absent) project.notify({ kind: "warning", table, message: `${noHistory(table)} ${whyNone}` });
  if (known.length + absent.length === 0) {
    project.notify({ kind: "warning", message: `${schema} has no lb__shadow_*_history table. ${whyNone}` });
  }
  return [...known];
}
