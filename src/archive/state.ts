import { z } from "zod";
import { ColdtierError, hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, qualified, sql, type TableName } from "../sql/fragment.ts";
import { suggestion } from "../text.ts";
import { isoTime } from "../time.ts";
import { type Definition, definitionSchema, FORMAT, outputsOf } from "./definition.ts";
import { type Feeder, feederSchema } from "./feeder.ts";
import { CHANGES_STATE, ENTRY_AS_TEXT, type Entry, lastEntryQuery, toEntry } from "./statements/log.ts";

const deploymentSchema = z.object({
  definition: definitionSchema,
  history: z.object({ catalog: z.string(), schema: z.string(), name: z.string() }),
  feeder: feederSchema.optional(),
});

/** Where an archive stands. */
export interface ArchiveState {
  definition: Definition;
  /** The history that it was deployed on, which may lie outside today's `history_schema`. */
  history: TableName;
  /** The shadow behind that history. Absent until `deploy-views` has been able to ask Postgres. */
  feeder?: Feeder | undefined;
  /** The log's last entry that changed the state. */
  entry: Entry;
}

const LOG_SUFFIX = "_refresh_log";

/** The tables that have a refresh log in the output schema. */
export async function deployedTables(project: Project): Promise<string[]> {
  return tablesWithLog((await (await project.lakehouse()).list(project.config.lakehouse.outputSchema)) ?? []);
}

function tablesWithLog(objects: readonly string[]): string[] {
  const names = objects.map((name) => name.toLowerCase());
  return names.flatMap((name) => (name.endsWith(LOG_SUFFIX) ? [name.slice(0, -LOG_SUFFIX.length)] : [])).sort();
}

/** Undefined if `deploy-views` has not yet set the table up. */
export async function findState(project: Project, table: string): Promise<ArchiveState | undefined> {
  const { log } = outputsOf(project.config.lakehouse, table.toLowerCase());
  const lakehouse = await project.lakehouse();
  const statement = sql`
    SELECT
      ${ENTRY_AS_TEXT}
    FROM (
      SELECT *, row_number() OVER (PARTITION BY deployment IS NULL ORDER BY entry DESC) AS age
      FROM ${qualified(log)}
      WHERE ${CHANGES_STATE}
    ) AS entries
    WHERE age = 1
  `;
  let entries: Entry[];
  try {
    entries = (await lakehouse.query(statement, project)) as Entry[];
  } catch (error) {
    if (hasCode(error, "LAKEHOUSE_NOT_FOUND")) return undefined;
    // A newer release may have changed the log's columns.
    if (hasCode(error, "LAKEHOUSE_FAILED")) checkFormat(log, (await lakehouse.properties(log))["coldtier.format"]);
    throw error;
  }
  const [entry] = entries.sort((a, b) => Number(b.entry) - Number(a.entry));
  const deployment = entries.find((each) => each.deployment)?.deployment;
  if (!entry || !deployment) return undefined;
  checkFormat(log, entry.format);
  return { ...deploymentSchema.parse(JSON.parse(deployment)), entry };
}

export async function readState(project: Project, table: string): Promise<ArchiveState> {
  const state = await findState(project, table);
  if (state) return state;
  throw notDeployed(table, await deployedTables(project));
}

export function notDeployed(table: string, deployed: readonly string[] = []): ColdtierError {
  const others = deployed.filter((name) => name !== table);
  return new ColdtierError({
    code: "NOT_DEPLOYED",
    kind: "usage",
    table,
    message: `There is no archive of ${table}.${suggestion(table, others)}`,
    hint: "Run `coldtier deploy-views` to create it.",
  });
}

export function checkFormat(object: TableName, format: string | null | undefined): void {
  if (!(Number(format) > FORMAT)) return;
  throw new ColdtierError({
    code: "NEWER_FORMAT",
    message: `${displayName(object)} has format ${format}, and this release of coldtier reads up to format ${FORMAT}.`,
    hint: "Upgrade coldtier.",
  });
}

/** One refresh, as the log has it. */
export interface Run {
  run: number;
  /** `started` is a run that is under way, or that was cut short. */
  outcome: "started" | "done" | "stopped" | "failed";
  runner: "cli" | "job";
  /** ISO 8601, in UTC. */
  startedAt: string;
  loggedAt: string;
  eventsRead: number;
  rowsAdded: number;
  rowsRemoved: number;
  reason?: string | undefined;
  detail?: string | undefined;
}

/** The latest refresh, or the latest with a given outcome. */
export async function lastRun(project: Project, table: string, outcome?: "done"): Promise<Run | undefined> {
  const log = qualified(outputsOf(project.config.lakehouse, table.toLowerCase()).log);
  const which = outcome ? sql`outcome = 'done'` : sql`outcome IN ('started', 'done', 'stopped', 'failed')`;
  const entry = toEntry((await (await project.lakehouse()).query(lastEntryQuery(log, which), project))[0]);
  return (
    entry && {
      run: Number(entry.run),
      outcome: entry.outcome as Run["outcome"],
      runner: entry.runner === "job" ? "job" : "cli",
      startedAt: isoTime(entry.started_at ?? ""),
      loggedAt: isoTime(entry.logged_at ?? ""),
      eventsRead: Number(entry.events_read),
      rowsAdded: Number(entry.rows_added),
      rowsRemoved: Number(entry.rows_removed),
      reason: entry.reason ?? undefined,
      detail: entry.detail ?? undefined,
    }
  );
}
