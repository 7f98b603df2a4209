import { readBacklog } from "../archive/backlog.ts";
import { readStanding } from "../archive/standing.ts";
import { findState } from "../archive/state.ts";
import { command } from "../command.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { listSources, pickSource } from "../lakets/catalog.ts";
import { listPartitions } from "../lakets/chunks.ts";
import { holdAll, release } from "../lakets/holds.ts";
import { type Mirrored, refuseVirtual, requireMirror, withShadowLock } from "../lakets/mirror.ts";
import type { Partition } from "../lakets/partitions.ts";
import { requirePrivileges } from "../lakets/privileges.ts";
import { hasOldVersions, isLoss, reconcile } from "../lakets/reconcile.ts";
import { inPostgres } from "../lakets/session.ts";
import { upgradeArchive } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { describeRange } from "../time.ts";
import { total } from "../total.ts";
import { findGaps, type Gap } from "../verify/gaps.ts";
import { truncatedRows, wasTruncated } from "../verify/truncated.ts";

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
    const source = requireMirror(project, pickSource(sources, options.table), sources);
    await refuseVirtual(connection, source);
    if (options.dryRun) return planBackfill(project, connection, source);
    await requirePrivileges(connection, source);
    return withShadowLock(connection, source, () => fillShadow(project, connection, source, options));
  });
}

/** What `sync enable` has just done: made a shadow, or taken the one that an earlier table left. */
export type Start = "created" | "adopted";

/** Where the archive stands. A backfill needs no lakehouse, so not knowing is only a warning. */
async function readArchive(project: Project, connection: Connection, source: Mirrored, dryRun: boolean) {
  try {
    if (!dryRun) await upgradeArchive(project, source.table);
    const state = await findState(project, source.table);
    if (!state) return undefined;
    const standing = await readStanding(project, connection, source, state);
    const { changed } = await readBacklog(project, state);
    const movesOn = standing.is === "other shadow" || Boolean(changed?.code.startsWith("HISTORY_"));
    // A new history takes such rows over, and under a key equal rows count once.
    return { movesOn, isTruncated: !movesOn && !state.definition.key && (await wasTruncated(project, source, state)) };
  } catch (error) {
    project.signal?.throwIfAborted();
    if (error instanceof ColdtierError && error.kind === "check") throw error;
    const message = `Cannot tell whether the history has rows that the shadow has lost, which a backfill would double. ${messageOf(error)}`;
    project.notify({ kind: "warning", table: source.table, message });
    return undefined;
  }
}

/**
 * A row would be counted again if the shadow has an earlier version of it, in whichever chunk, or if the shadow has
 * been truncated. The rows that an earlier table took with it are no such versions.
 */
async function refuseDoubling(
  project: Project,
  connection: Connection,
  source: Mirrored,
  gaps: Gap[],
  { start, dryRun }: { start: Start | undefined; dryRun: boolean },
) {
  const { table } = source;
  const missing = total(gaps, (gap) => gap.missing);
  if (missing === 0 || start === "created") return;
  const archive = await readArchive(project, connection, source, dryRun);
  if (archive?.isTruncated) throw truncatedRows(project, table);

  const outdated = gaps.filter((gap) => !gap.late && hasOldVersions(gap) && !(start === "adopted" && isLoss(gap)));
  if (outdated.length === 0) return;
  // A repair would leave such a chunk alone, and verify says how to go on.
  const mend = command(project, "verify", table, ...(outdated.some(isLoss) ? [] : ["--repair"]));
  throw new ColdtierError({
    code: "WOULD_DOUBLE",
    kind: "check",
    table,
    message:
      `The shadow lacks ${count(missing, "row")}, and has ${total(outdated, (gap) => gap.surplus).toLocaleString("en-US")} ` +
      "that the table does not. These may be their earlier versions, so a backfill could double them. None is added.",
    hint: [
      "A repair replaces them:",
      ...(!archive || archive.movesOn ? [deployOnceFed(project, table)] : []),
      mend,
    ].join("\n"),
  });
}

function warnOfLoss(project: Project, { table }: Mirrored, gaps: readonly Gap[]): void {
  const lost = gaps.filter((gap) => !gap.late && isLoss(gap));
  if (lost.length === 0) return;
  const range = describeRange({ from: lost[0]?.from ?? null, to: lost.at(-1)?.to ?? null });
  const message =
    `The table has lost ${count(
      total(lost, (gap) => gap.surplus - gap.replaced),
      "row",
    )} that the shadow still has (${range}). ` + `\`${command(project, "verify", table)}\` says how to put them back.`;
  project.notify({ kind: "warning", table, message });
}

export function backfillResult(table: string, dryRun: boolean, all: readonly BackfilledChunk[]): BackfillResult {
  const chunks = all.filter((chunk) => chunk.rows > 0);
  return { table, dryRun, rows: total(chunks, (chunk) => chunk.rows), chunks };
}

export async function planBackfill(project: Project, connection: Connection, source: Mirrored, start?: Start) {
  const gaps = await findGaps(project, source);
  warnOfLoss(project, source, gaps);
  await refuseDoubling(project, connection, source, gaps, { start, dryRun: true });
  const chunks = gaps.map(({ from, to, missing }) => ({ from, to, rows: missing }));
  return backfillResult(source.table, true, chunks);
}

/** Holds every chunk first, then fills and releases them one by one, oldest first. The caller has the shadow's lock. */
export async function fillShadow(
  project: Project,
  connection: Connection,
  source: Mirrored,
  { batchSize }: BackfillOptions,
  start?: Start,
): Promise<BackfillResult> {
  const { signal } = project;
  const before = await listPartitions(connection, source);
  await holdAll(connection, source, before, signal);
  const partitions = await listPartitions(connection, source);
  const letGo = (partition: Partition, lsn: string | null) =>
    yielding(connection, signal, () => release(connection, source, partition, lsn));

  const gaps = await findGaps(project, source);
  const lacking = new Map<string, Gap[]>();
  for (const gap of gaps.filter(({ missing }) => missing > 0))
    lacking.set(gap.partition.oid, [...(lacking.get(gap.partition.oid) ?? []), gap]);
  warnOfLoss(project, source, gaps);
  await refuseDoubling(project, connection, source, gaps, { start, dryRun: false }).catch(async (error) => {
    // An earlier hold on rows that the shadow lacks stays until the repair.
    const staying = new Set(before.filter(({ oid, held }) => held && lacking.has(oid)).map(({ oid }) => oid));
    for (const partition of partitions) if (!staying.has(partition.oid)) await letGo(partition, null);
    throw error;
  });

  const chunks: BackfilledChunk[] = [];
  const label = `${source.table}: backfill`;
  for (const [index, partition] of partitions.entries()) {
    let position: string | null = null;
    for (const gap of lacking.get(partition.oid) ?? []) {
      const { added, lsn } = await reconcile(connection, { ...gap, source, batchSize, signal });
      chunks.push({ from: gap.from, to: gap.to, rows: added });
      position = lsn ?? position;
    }
    await letGo(partition, position);
    project.notify({ kind: "progress", label, done: index + 1, total: partitions.length, unit: "chunks" });
  }
  return backfillResult(source.table, false, chunks);
}
