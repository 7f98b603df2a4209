import { type Backlog, readBacklog } from "../archive/backlog.ts";
import { lastRun, type Run } from "../archive/log.ts";
import { findOutsideChange } from "../archive/run.ts";
import { type ArchiveState, deployedTables, findState } from "../archive/state.ts";
import { forEachTable } from "../archive/tables.ts";
import { command } from "../command.ts";
import { ColdtierError, hasCode, type Problem, toProblem } from "../errors.ts";
import { discoverHistories, type Histories } from "../history/discover.ts";
import { type TableJob, tableJobs } from "../jobs/deployed.ts";
import { findInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { type FeedStatus, listSources, readFeedStatus, type Source, sourceAmong } from "../lakets/catalog.ts";
import { type Chunk, listChunks, outlineChunks } from "../lakets/chunks.ts";
import { type Gate, readGate } from "../lakets/gate.ts";
import { type Lease, listLeases } from "../lakets/leases.ts";
import { findRenamed, type Renamed } from "../lakets/renamed.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { sameName, suggestion } from "../text.ts";
import { joined, without } from "../values/spans.ts";

export type Side = "lakebase" | "lakehouse" | "workspace";

/** What is known of one table. A part is absent if the table lacks it, or if its side could not be read. */
export interface TableOverview {
  table: string;
  source?: Source | undefined;
  /** Where the table no longer has its registered name. Under LakeTS' own trigger it then has no `source`. */
  renamed?: Renamed | undefined;
  /** No check looks into sealed chunks, so a run of them is one. */
  chunks: Chunk[];
  gate?: Gate | undefined;
  leases: Lease[];
  histories?: Histories | undefined;
  state?: ArchiveState | undefined;
  backlog?: Backlog | undefined;
  lastRun?: Run | undefined;
  job?: TableJob | undefined;
  /** Why its history or its archive could not be read. */
  problem?: Problem | undefined;
}

export interface Overview {
  /** The sides that were read. Postgres is optional, and DuckDB has no workspace. */
  read: Side[];
  unreachable: (Problem & { side: Side })[];
  sources: Source[];
  feed: FeedStatus | undefined;
  tables: TableOverview[];
}

/** What `status` and `doctor` start from. A side that fails is noted, and the others are still read.
 * With `namesOnly` it finds the tables and their sources, and reads no archive. */
export async function readOverview(
  project: Project,
  named: readonly string[] = [],
  { namesOnly = false } = {},
): Promise<Overview> {
  const { config } = project;
  const read: Side[] = [];
  const unreachable: Overview["unreachable"] = [];
  async function from<T>(side: Side, work: () => Promise<T>): Promise<T | undefined> {
    try {
      const result = await work();
      read.push(side);
      return result;
    } catch (error) {
      project.signal?.throwIfAborted();
      unreachable.push({ ...toProblem(error), side });
      return undefined;
    }
  }

  const [postgres, lake] = await Promise.all([
    config.lakebase &&
      from("lakebase", async () =>
        inPostgres(project, (connection) => readPostgres(connection, namesOnly ? undefined : named)),
      ),
    from("lakehouse", () => listLakehouse(project)),
  ]);
  if (!namesOnly && postgres?.schema?.isCurrent === false) {
    const message = `The coldtier schema in Postgres is an earlier release's. \`${command(project, "install", undefined)}\` upgrades it, as does any command that needs it.`;
    project.notify({ kind: "warning", message });
  }
  const sources = postgres?.sources ?? [];
  const known = new Set([
    ...sources.filter((source) => source.synced).map((source) => source.table),
    ...(postgres?.renamed.map(({ table }) => table) ?? []),
    ...(lake?.histories.keys() ?? []),
    ...(lake?.deployed ?? []),
    ...config.tables.keys(),
  ]);
  const covered = [...known].filter((table) => !config.exclude.includes(table)).sort();
  const wanted = [...new Set(named.map((name) => name.toLowerCase()))];
  if (unreachable.length === 0) refuseUnknown(wanted, [...known, ...sources.map((source) => source.table)]);
  const names = wanted.length > 0 ? wanted : covered;
  const jobs =
    !namesOnly && "warehouseId" in config.lakehouse
      ? await from("workspace", () => tableJobs(project, names))
      : undefined;

  const tables = await forEachTable(names, async (table): Promise<TableOverview> => {
    const source = sourceAmong(sources, table);
    const hasArchive = !namesOnly && (lake?.deployed.includes(table) || lake?.histories.has(table));
    const archive = hasArchive ? await readArchive(project, table) : {};
    let chunks = (source && postgres?.chunks.get(source)) ?? [];
    const sealed = countedRanges(archive.state);
    if (
      source &&
      without(
        chunks.filter(({ state }) => state === "dropped"),
        sealed,
      ).length > 0
    )
      chunks = await inPostgres(project, (connection) => listChunks(connection, source, sealed));
    return {
      table,
      source,
      renamed: postgres?.renamed.find((each) => each.table === table),
      chunks,
      gate: source && postgres?.gates.get(source),
      leases: postgres?.leases.filter((lease) => lease.table.toLowerCase() === table) ?? [],
      histories: lake?.histories.get(table),
      job: jobs?.get(table),
      ...archive,
    };
  });
  return { read, unreachable, sources, feed: postgres?.feed, tables };
}

/** The sealed time, if the ledger has the counts of all of it. */
export const countedRanges = (state: ArchiveState | undefined) =>
  state?.sealing && !state.sealing.hasGaps ? joined(state.sealing.ranges) : [];

/** It reads the chunks of the `named` tables, and of all if the list is empty. */
async function readPostgres(connection: Connection, named: readonly string[] | undefined) {
  const schema = await findInstalled(connection);
  const sources = await listSources(connection);
  const chunks = new Map<Source, Chunk[]>();
  const gates = new Map<Source, Gate | undefined>();
  for (const source of sources) {
    if (!named || (named.length > 0 && !named.some((name) => sameName(name, source.table)))) continue;
    chunks.set(source, await outlineChunks(connection, source));
    gates.set(source, await readGate(connection, source));
  }
  const renamed = await findRenamed(connection);
  return {
    schema,
    sources,
    renamed,
    chunks,
    gates,
    feed: await readFeedStatus(connection),
    leases: await listLeases(connection),
  };
}

/** Before the feed has been started, its schema may not exist. */
async function listLakehouse(project: Project) {
  const deployed = await deployedTables(project);
  try {
    return { deployed, histories: await discoverHistories(project) };
  } catch (error) {
    if (!hasCode(error, "HISTORY_SCHEMA_NOT_FOUND")) throw error;
    project.notify({ kind: "warning", message: `${error.message} ${error.hint}` });
    return { deployed, histories: new Map<string, Histories>() };
  }
}

async function readArchive(project: Project, table: string): Promise<Partial<TableOverview>> {
  const found: Partial<TableOverview> = {};
  try {
    found.state = await findState(project, table);
    found.lastRun = found.state && (await lastRun(project, table));
    found.backlog = found.state && (await readBacklog(project, found.state));
    const changed = found.state && !found.backlog?.changed && (await findOutsideChange(project, found.state));
    if (changed) found.backlog = { events: 0, changed };
  } catch (error) {
    project.signal?.throwIfAborted();
    if (hasCode(error, "LOG_DAMAGED")) found.backlog = { events: 0, changed: toProblem(error, table) };
    else found.problem = toProblem(error, table);
  }
  return found;
}

function refuseUnknown(wanted: readonly string[], known: readonly string[]): void {
  const unknown = wanted.find((table) => !known.includes(table));
  if (unknown === undefined) return;
  const message = `Neither LakeTS nor the lakehouse has a table ${unknown}.${suggestion(unknown, known)}`;
  throw new ColdtierError({
    code: "UNKNOWN_TABLE",
    kind: "usage",
    message,
    hint: "Leave the name out to see every table.",
  });
}
