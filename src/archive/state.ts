import { command, type Place } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { eventColumns } from "../history/system-columns.ts";
import type { Project } from "../project.ts";
import { qualified, type Sql, sql, type TableName } from "../sql/fragment.ts";
import { typed } from "../sql/functions.ts";
import { suggestion } from "../text.ts";
import type { Range } from "../time.ts";
import { anyRow } from "./any-row.ts";
import type { Conversion } from "./conversions.ts";
import { checkFormat, type Definition, FORMAT, outputsOf, revisionOf } from "./definition.ts";
import type { Feeder, Traces } from "./feeder.ts";
import { readLedger, record } from "./ledger.ts";
import { notedIn, policyIn, readProperties } from "./properties.ts";
import { isLogged, markerIn } from "./seal-marker.ts";
import type { Fact } from "./statements/ledger.ts";
import { isMarked } from "./statements/objects.ts";
import type { Lookup, Progress } from "./statements/progress.ts";
import { BEGINNING, positionAt } from "./statements/subject.ts";
import { stopError } from "./stops.ts";
import { amongWriters } from "./writer.ts";

/** What the ledger's last entry says. */
export interface Deployment {
  definition: Definition;
  /** The history that it was deployed on, which may lie outside today's `history_schema`. */
  history: TableName;
  /** The shadow behind that history. Absent until `deploy-views` has been able to ask Postgres. */
  feeder?: Feeder | undefined;
  /** Its columns in the ChronoTable, as far as those are known. */
  traces?: Traces | undefined;
  conversions?: Conversion[] | undefined;
  /** Absent until the first seal. */
  sealing?: Sealing | undefined;
  erasure?: Erasure | undefined;
  /** The `expire_after` that someone has confirmed. */
  expireAfter?: string | undefined;
  /** Ranges that have expired under the present history. Its events there, up to the cursor, add no row again. */
  forgotten?: (Range & { cursor: string })[] | undefined;
  /** The archive's columns are being changed, and no refresh may run. */
  isMigrating?: boolean | undefined;
  /** JSON: what that migration has yet to do. */
  reshape?: string | undefined;
  base: string;
  lowestCursor: string;
  /** The next run has to make the mirrored rows those of the history. If a run has merely `begun` to, events still apply to them. */
  recomputes?: boolean | "begun" | undefined;
}

/** The rows of a range are sealed if this run, or an earlier one, added them. */
export interface SealedRange extends Range {
  run: number;
}

export interface Sealing {
  /** Oldest first, and without overlap. */
  ranges: SealedRange[];
  /** The seals up to this entry of the ledger no longer count. */
  voidUntil?: number | undefined;
  /** Some of that time has no seal with a count and a checksum. */
  hasGaps?: boolean | undefined;
  /** The part of `ranges` that has left the archive, and the part of that whose rows may have yet to go. */
  expired?: Range[] | undefined;
  expiring?: Range[] | undefined;
}

/** The last erasure. All but its time is of the present history. */
export interface Erasure {
  /** When it last changed the table, in ISO 8601. */
  at: string;
  /** The cursor then. */
  cursor?: string | undefined;
  /** A WAL position just before its last deletes from the shadow. */
  lsn?: string | undefined;
  /** How many deletes the erasures' transactions must have in the history before no erased row is alive there. */
  deletesOwed?: number | undefined;
}

/** Where an archive stands. */
export interface ArchiveState extends Deployment {
  /** The ledger's last entry, and the log's for the last run since, or 0. */
  entry: number;
  logged: number;
  progress: Progress;
  /** The log is due for a trim. */
  isLong?: boolean | undefined;
}

/** A cursor up to which the archive is known to be exact. */
export const exactUpTo = ({ recomputes, progress }: ArchiveState) =>
  recomputes ? BEGINNING : String(progress.reached);

/** A condition on an event of the state's history: the archive may lack it. */
export function isUnapplied(state: ArchiveState): Sql {
  const { system, timestampType } = state.definition;
  const positionType = system === "current" ? "BIGINT" : timestampType;
  return sql`${eventColumns(system).position} > ${positionAt({ positionType }, exactUpTo(state))}`;
}

/** The tables that have a ledger or a refresh log in the output schema. Someone else's table may have such a name too. */
export async function deployedTables(project: Project): Promise<string[]> {
  const lakehouse = await project.lakehouse();
  const names = new Set(
    (await lakehouse.list(project.config.lakehouse.outputSchema))?.map((name) => name.toLowerCase()),
  );
  const tables: string[] = [];
  for (const table of new Set([...names].flatMap((name) => /^(.*)_(?:refresh_log|ledger)$/s.exec(name)?.[1] ?? []))) {
    const { log, ledger, archive, current } = outputsOf(project.config.lakehouse, table);
    const unlessForeign = (error: unknown) =>
      hasCode(error, "LAKEHOUSE_NOT_FOUND", "UNSAFE_NAME") ||
      (hasCode(error, "LAKEHOUSE_DENIED") && !names.has(archive.name))
        ? {}
        : Promise.reject(error);
    const isWhole = names.has(archive.name) && names.has(current.name);
    const book = names.has(log.name) ? log : ledger;
    if (isWhole || isMarked(await lakehouse.properties(book).catch(unlessForeign), table)) tables.push(table);
  }
  return tables.sort();
}

/** Undefined if `deploy-views` has not yet set the table up. An archive whose ledger or log is damaged or gone is an error. */
export async function findState(project: Project, given: string): Promise<ArchiveState | undefined> {
  const table = given.toLowerCase();
  // The ledger has a seal or a generation before the archive does, so it is read last.
  const carried = await readProperties(project, table);
  const { state, isWhole } = await readLedger(project, table);
  const damaged = (detail: string | null) => stopError(project, table, { reason: "LOG_DAMAGED", detail });
  if (!state) {
    if (!isMarked(carried, table)) return undefined;
    const { archive } = outputsOf(project.config.lakehouse, table);
    checkFormat(archive, carried["coldtier.format"]);
    if (Number(carried["coldtier.format"]) < FORMAT) throw upgradeDue(project, table);
    if (await anyRow(project, qualified(archive)))
      throw damaged("The archive has rows, and its ledger is gone or empty.");
    return undefined;
  }
  if (!isWhole || (notedIn(carried)?.definition.generation ?? 0) > state.definition.generation) throw damaged(null);
  const hasAllSeals = async () => isLogged(markerIn(await readProperties(project, table)), state.sealing);
  if (!isLogged(markerIn(carried), state.sealing) && !(await hasAllSeals()))
    throw damaged("The archive has seals that its ledger has lost.");
  const policySeconds = policyIn(carried);
  const { conversions } = state;
  const known = { ...(policySeconds && { policySeconds }), ...(conversions && { conversions }) };
  return { ...state, definition: { ...state.definition, ...known } };
}

const upgradeDue = (place: Place, table: string) =>
  new ColdtierError({
    code: "UPGRADE_DUE",
    kind: "check",
    table,
    message: "The archive is an earlier release's.",
    hint: `\`${command(place, "deploy-views", table)}\` upgrades it, as does any command that writes to it.`,
  });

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

export const progressIn =
  ({ progress, recomputes }: ArchiveState): Lookup =>
  (column, type) =>
    typed(column === "recomputes" ? String(Boolean(recomputes)) : progress[column], type);

/** The archive's state, if it still has this definition. */
export async function stateOf(project: Project, definition: Definition): Promise<ArchiveState> {
  const state = await readState(project, definition.table);
  if (!state.isMigrating && revisionOf(state.definition) === revisionOf(definition)) return state;
  throw stopError(project, definition.table, { reason: "REDEPLOYED", detail: null });
}

/** Records a change to the present state. `change` is called again if another writer comes first. */
export function amendState(
  project: Project,
  definition: Definition,
  change: (state: ArchiveState) => ArchiveState,
  facts?: readonly Fact[],
): Promise<ArchiveState> {
  return amongWriters(project, definition.table, async () =>
    record(project, change(await stateOf(project, definition)), facts),
  );
}
