import { command, type Place } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, qualified, sql, type TableName } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { suggestion } from "../text.ts";
import { anyRow } from "./any-row.ts";
import { BOOKKEEPING, type Definition, FORMAT, outputsOf, revisionOf } from "./definition.ts";
import { deploymentSchema, type Erasure, type Sealing } from "./deployment.ts";
import type { Feeder } from "./feeder.ts";
import { policyIn, readProperties } from "./properties.ts";
import { isLogged, markerIn } from "./seal-marker.ts";
import { keepCounts, keepsLost } from "./statements/kept.ts";
import { CHANGES_STATE, ENTRY_AS_TEXT, type Entry, partsOf } from "./statements/log.ts";
import { isMarked } from "./statements/objects.ts";
import { type RuledRanges, SEAL_COUNTS } from "./statements/sealed.ts";
import { IS_LONG } from "./statements/trim.ts";
import { stopError } from "./stops.ts";

/** Where an archive stands. */
export interface ArchiveState {
  definition: Definition;
  /** The history that it was deployed on, which may lie outside today's `history_schema`. */
  history: TableName;
  /** The shadow behind that history. Absent until `deploy-views` has been able to ask Postgres. */
  feeder?: Feeder | undefined;
  /** Absent until the first seal. */
  sealing?: Sealing | undefined;
  erasure?: Erasure | undefined;
  /** The `expire_after` that someone has confirmed. */
  expireAfter?: string | undefined;
  /** The log's last entry that changed the state. */
  entry: Entry;
  /** The log's record of runs is due for a trim. */
  isLong?: boolean | undefined;
}

const LOG_SUFFIX = "_refresh_log";

/** The tables that have a refresh log in the output schema. Someone else's table may have such a name too. */
export async function deployedTables(project: Project): Promise<string[]> {
  const lakehouse = await project.lakehouse();
  const names = new Set(
    (await lakehouse.list(project.config.lakehouse.outputSchema))?.map((name) => name.toLowerCase()),
  );
  const tables: string[] = [];
  for (const table of [...names].flatMap((name) =>
    name.endsWith(LOG_SUFFIX) ? name.slice(0, -LOG_SUFFIX.length) : [],
  )) {
    const { log, archive, current } = outputsOf(project.config.lakehouse, table);
    const unlessForeign = (error: unknown) =>
      hasCode(error, "LAKEHOUSE_NOT_FOUND", "UNSAFE_NAME") ||
      (hasCode(error, "LAKEHOUSE_DENIED") && !names.has(archive.name))
        ? {}
        : Promise.reject(error);
    const isWhole = names.has(archive.name) && names.has(current.name);
    if (isWhole || isMarked(await lakehouse.properties(log).catch(unlessForeign), table)) tables.push(table);
  }
  return tables.sort();
}

/** What a log still has: its last state, and its last deployment. */
export interface LogRemains {
  entry?: Entry | undefined;
  deployment?: Omit<ArchiveState, "entry"> | undefined;
  /** The state has its deployment, and all the keeps and seals that it tells of. */
  isWhole: boolean;
  isLong?: boolean | undefined;
}

export async function readLog(project: Project, table: string): Promise<LogRemains> {
  const { log } = outputsOf(project.config.lakehouse, table.toLowerCase());
  const lakehouse = await project.lakehouse();
  const lost = keepsLost(
    { revision: sql`revision`, keeps: sql`keeps` },
    keepCounts((which) => sql`count_if(${which}) OVER (PARTITION BY generation)`),
  );
  const statement = sql`
    SELECT
      ${ENTRY_AS_TEXT},
      ${cast(sql`keeps_lost`, "STRING")} AS keeps_lost,
      (SELECT concat_ws('/', ${SEAL_COUNTS.found}, ${cast(IS_LONG, "STRING")}) FROM ${qualified(log)}) AS counts
    FROM (
      SELECT
        *,
        row_number() OVER (PARTITION BY deployment IS NULL ORDER BY entry DESC) AS age,
        ${lost} AS keeps_lost
      FROM ${qualified(log)}
      WHERE ${CHANGES_STATE}
    ) AS entries
    WHERE age = 1
  `;
  let entries: (Entry & { keeps_lost: string; counts: string })[];
  try {
    entries = (await lakehouse.query(statement, project)) as typeof entries;
  } catch (error) {
    if (hasCode(error, "LAKEHOUSE_NOT_FOUND")) return { isWhole: false };
    if (!hasCode(error, "LAKEHOUSE_FAILED")) throw error;
    // A newer release may have changed the log's columns, or the table is not ours at all.
    const properties = await lakehouse.properties(log);
    checkFormat(log, properties["coldtier.format"]);
    if (
      isMarked(properties, table.toLowerCase()) ||
      (await lakehouse.columns(log)).some(({ name }) => name === "applied_to")
    )
      throw error;
    return { isWhole: false };
  }
  const [last] = entries.sort((a, b) => Number(b.entry) - Number(a.entry));
  if (!last) return { isWhole: false };
  const { keeps_lost, counts, ...entry } = last;
  const [seals, isLong] = counts.split("/");
  checkFormat(log, entry.format);
  const { deployment: text, revision } = entries.find((each) => each.deployment) ?? {};
  const found = text ? deploymentSchema.parse(JSON.parse(text)) : undefined;
  const deployment = found && isRevisionOf(entry, found.definition) ? found : undefined;
  const recorded = partsOf(entry.revision).seals;
  const hasSeals = recorded === partsOf(revision).seals && Number(seals) >= Number(recorded ?? 0);
  const isWhole = deployment !== undefined && keeps_lost !== "true" && hasSeals;
  return { entry, deployment, isWhole, isLong: isLong === "true" };
}

/** Whether the archive has been told to keep rows that the present history removes. An erasure's lists keep none. */
export function hasKeeps({ entry, erasure, definition }: ArchiveState): boolean {
  const ofErasures = erasure?.generation === definition.generation ? erasure.lists : undefined;
  return entry.keeps === "true" && (ofErasures === undefined || Number(partsOf(entry.revision).lists) !== ofErasures);
}

export const isRevisionOf = ({ revision }: Entry, definition: Definition) =>
  partsOf(revision).definition === revisionOf(definition);

/** Undefined if `deploy-views` has not yet set the table up. An archive whose log is damaged or gone is an error. */
export async function findState(project: Project, table: string): Promise<ArchiveState | undefined> {
  const { entry, deployment, isWhole, isLong } = await readLog(project, table);
  let detail = entry ? null : "The archive has rows, and its refresh log is gone or empty.";
  if (entry && deployment && isWhole) {
    const carried = deployment.definition.kind === "chronotable" ? await readProperties(project, table) : {};
    const policySeconds = policyIn(carried);
    const definition = { ...deployment.definition, ...(policySeconds && { policySeconds }) };
    if (await hasAllSeals(project, deployment, markerIn(carried))) return { ...deployment, definition, entry, isLong };
    detail = "The archive has seals that its refresh log has lost.";
  }
  if (!entry && !(await hasArchivedRows(project, table))) return undefined;
  throw stopError(project, table.toLowerCase(), { reason: "LOG_DAMAGED", detail });
}

async function hasAllSeals(
  project: Project,
  { definition: { table }, sealing }: Omit<ArchiveState, "entry">,
  marked: RuledRanges,
) {
  if (isLogged(marked, sealing)) return true;
  // A seal may have come in between the two readings.
  return isLogged(marked, (await readLog(project, table)).deployment?.sealing);
}

async function hasArchivedRows(project: Project, table: string): Promise<boolean> {
  const lakehouse = await project.lakehouse();
  const { archive } = outputsOf(project.config.lakehouse, table.toLowerCase());
  try {
    const isOurs = (await lakehouse.columns(archive)).some(({ name }) => name === BOOKKEEPING.run);
    return isOurs && (await anyRow(project, qualified(archive)));
  } catch (error) {
    if (hasCode(error, "LAKEHOUSE_NOT_FOUND")) return false;
    throw error;
  }
}

export async function readState(project: Project, table: string): Promise<ArchiveState> {
  const state = await findState(project, table);
  if (state) return state;
  throw notDeployed(table, await deployedTables(project), project);
}

export function notDeployed(table: string, deployed: readonly string[], place: Place): ColdtierError {
  const others = deployed.filter((name) => name !== table);
  return new ColdtierError({
    code: "NOT_DEPLOYED",
    kind: "usage",
    table,
    message: `There is no archive of ${table}.${suggestion(table, others)}`,
    hint: `Run \`${command(place, "deploy-views", table)}\` to create it.`,
  });
}

/** An earlier release wrote it. */
export const isOutdated = ({ format }: Partial<Entry>) => Number(format ?? FORMAT) < FORMAT;

export function checkFormat(object: TableName, format: string | null | undefined): void {
  if (!(Number(format) > FORMAT)) return;
  throw new ColdtierError({
    code: "NEWER_FORMAT",
    message: `${displayName(object)} has format ${format}, and this release of coldtier reads up to format ${FORMAT}.`,
    hint: "Upgrade coldtier.",
  });
}
