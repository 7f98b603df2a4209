import { readBacklog } from "../archive/backlog.ts";
import { findState } from "../archive/state.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import { restartSync } from "../health/advice.ts";
import { holdAll, release } from "../health/holds.ts";
import { type Mirrored, requireMirror, withShadowLock } from "../health/mirror.ts";
import { requirePrivileges } from "../health/privileges.ts";
import { countDifferences, reconcile } from "../health/reconcile.ts";
import { inPostgres } from "../health/session.ts";
import { yielding } from "../health/yielding.ts";
import { listPartitions } from "../lakebase/chunks.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { listSources, pickSource } from "../lakebase/lakets.ts";
import type { Project } from "../project.ts";

export interface BackfillOptions {
  table: string;
  /** Rows in one transaction. */
  batchSize?: number | undefined;
  dryRun?: boolean | undefined;
}

export interface BackfilledChunk {
  /** A RollUp has one chunk, without bounds. */
  from: string | null;
  to: string | null;
  rows: number;
}

export interface BackfillResult {
  table: string;
  dryRun: boolean;
  /** The rows that were added to the shadow, or would be. */
  rows: number;
  /** The chunks that they are in. */
  chunks: BackfilledChunk[];
}

/** Adds to the shadow whatever the table has and the shadow lacks, re-heated rows aside. */
export async function backfill(project: Project, options: BackfillOptions): Promise<BackfillResult> {
  return inPostgres(project, async (connection) => {
    const sources = await listSources(connection);
    const source = requireMirror(pickSource(sources, options.table), sources);
    await refuseDoubling(project, connection, source);
    if (options.dryRun) return planBackfill(connection, source);
    await requirePrivileges(connection, source);
    return withShadowLock(connection, source, () => fillShadow(project, connection, source, options));
  });
}

/** Rows that were pruned from the shadow and kept in the archive would be counted again. A key makes that harmless. */
async function refuseDoubling(project: Project, connection: Connection, source: Mirrored): Promise<void> {
  const { table } = source;
  const state = await findState(project, table).catch((error) => {
    const message = `Cannot tell whether the archive has kept pruned rows, which a backfill would double. ${messageOf(error)}`;
    project.notify({ kind: "warning", table, message });
  });
  if (state?.entry.keeps !== "true" || state.definition.key) return;
  if ((await readBacklog(project, state)).changed || (await planBackfill(connection, source)).rows === 0) return;
  throw new ColdtierError({
    code: "SHADOW_PRUNED",
    kind: "check",
    table,
    message: "The archive has kept rows that were pruned from the shadow, and a backfill could double them.",
    hint: restartSync(table, "--force"),
  });
}

export function backfillResult(table: string, dryRun: boolean, all: readonly BackfilledChunk[]): BackfillResult {
  const chunks = all.filter((chunk) => chunk.rows > 0);
  return { table, dryRun, rows: chunks.reduce((sum, chunk) => sum + chunk.rows, 0), chunks };
}

export async function planBackfill(connection: Connection, source: Mirrored): Promise<BackfillResult> {
  const chunks = [];
  for (const partition of await listPartitions(connection, source)) {
    const { missing } = await countDifferences(connection, { source, partition });
    chunks.push({ from: partition.from, to: partition.to, rows: missing });
  }
  return backfillResult(source.table, true, chunks);
}

/** Holds every chunk first, then fills and releases them one by one, oldest first. The caller has the shadow's lock. */
export async function fillShadow(
  project: Project,
  connection: Connection,
  source: Mirrored,
  { batchSize }: BackfillOptions,
): Promise<BackfillResult> {
  const { signal } = project;
  await holdAll(connection, source, await listPartitions(connection, source), signal);
  const partitions = await listPartitions(connection, source);

  const chunks: BackfilledChunk[] = [];
  const label = `${source.table}: backfill`;
  const report = (done: number) =>
    project.notify({ kind: "progress", label, done, total: partitions.length, unit: "chunks" });
  for (const partition of partitions) {
    // An empty chunk is not worth a scan of the shadow.
    const isEmpty = (await connection.query(`SELECT FROM ${partition.relation} LIMIT 1`)).length === 0;
    const { added, lsn } = isEmpty
      ? { added: 0, lsn: null }
      : await reconcile(connection, { source, partition, batchSize, signal });
    await yielding(connection, signal, () => release(connection, source, partition, lsn));
    report(chunks.push({ from: partition.from, to: partition.to, rows: added }));
  }
  return backfillResult(source.table, false, chunks);
}
