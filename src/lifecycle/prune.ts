import { takeCensus } from "../archive/claims.ts";
import { isPastExpiry } from "../archive/expiry.ts";
import { writeMarker } from "../archive/seal-marker.ts";
import { type ArchiveState, readState } from "../archive/state.ts";
import { ensureInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { BRIEF_SECONDS, yielding } from "../lakebase/yielding.ts";
import { feedEntryOf, lsnValue, readFeedStatus } from "../lakets/catalog.ts";
import { listChunks } from "../lakets/chunks.ts";
import { readColdness } from "../lakets/cold.ts";
import { type Mirrored, withShadowLock } from "../lakets/mirror.ts";
import { asIsoText } from "../lakets/partitions.ts";
import { requirePrivileges } from "../lakets/privileges.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { pg, quoteName } from "../sql/postgres.ts";
import { count } from "../text.ts";
import type { Range } from "../time.ts";
import { total } from "../total.ts";
import { untilSettled } from "../until-settled.ts";
import type { OpenRange } from "../values/ranges.ts";
import { cutAt, joined, without } from "../values/spans.ts";
import { type Batch, type Held, matchShadow, PAGES_PER_BATCH, placing, ROW_VERSION } from "../verify/held.ts";
import { readLevels } from "../verify/level.ts";
import type { Care } from "./care.ts";

/** No more than so many deletes wait for the feed. Once one has waited this long, the rest are left to the next pass. */
const FEED_ALLOWANCE = { seconds: 60, rows: 5_000_000 };

/** Deletes from the shadow the rows that it finds sealed, and returns how many. What is left is for the next pass. */
export async function pruneShadow(
  care: Care,
  source: Mirrored,
  { allowance = FEED_ALLOWANCE, only }: { allowance?: typeof FEED_ALLOWANCE; only?: readonly Range[] } = {},
): Promise<number> {
  const { project, dryRun } = care;
  const state = await readState(project, source.table);
  const { sealing } = state;
  if (!sealing) return 0;
  const ranges = await inPostgres(project, (connection) =>
    findPrunable(connection, source, only ?? sealing.ranges, sealing.expired),
  );
  if (ranges.length === 0) return 0;
  const pause = (left: string) =>
    care.await({ key: "PRUNE", message: `Pruning pauses until the feed has caught up${left}.` });
  if (!(await inPostgres(project, (connection) => isFeedLevel(connection, source)))) {
    pause("");
    return 0;
  }

  const compared = await matchShadow(project, source, state, ranges, { sealedOnly: true });
  const givenUp = await findGivenUp(care, source, state, compared);
  const matched = compared.filter(({ range, rows, unheld }) => rows > 0 && (unheld === 0 || givenUp.includes(range)));
  const rows = total(matched, (each) => each.rows);
  if (dryRun || rows === 0) return rows;
  await writeMarker(project, state);

  return inPostgres(project, async (connection) => {
    await requirePrivileges(connection, source);
    await ensureInstalled(project, connection);
    const { pruned, isBehind } = await withShadowLock(connection, source, () =>
      deleteMatched(project, connection, source, matched, allowance),
    );
    const left = count(rows - pruned, "row");
    if (isBehind) pause(`, with ${left} to go`);
    else if (pruned < rows)
      care.await({ key: "PRUNE", message: `The shadow changed after its check, which leaves ${left} to prune.` });
    return pruned;
  });
}

/** An expiry without Postgres leaves the shadow its copies. These are such ranges, to which no late row is on its way. */
async function findGivenUp({ project, now }: Care, source: Mirrored, state: ArchiveState, compared: readonly Held[]) {
  const expired = compared.flatMap(({ range, unheld }) =>
    unheld > 0 &&
    without([range], state.sealing?.expired ?? []).length === 0 &&
    isPastExpiry(project, state, range, now)
      ? range
      : [],
  );
  const [levels, census] = [
    await readLevels(project, source, state, expired),
    await takeCensus(project, state.definition, expired),
  ];
  return expired.filter((_, index) => levels[index]?.isLevel && census[index]?.rows === 0);
}

/** The sealed chunks without a writable partition, from the shadow's first row in any of them to its last. */
async function findPrunable(
  connection: Connection,
  source: Mirrored,
  sealed: readonly Range[],
  expired: readonly Range[] = [],
): Promise<Range[]> {
  const { writable } = await readColdness(connection, source, sealed);
  const cold = without(joined(sealed), writable);
  if (cold.length === 0) return [];
  const time = quoteName(String(source.time));
  const [span] = await connection.query<{ first: string | null; last: string }>(pg`
    SELECT ${asIsoText(pg`min(${time})`)} AS first, ${asIsoText(pg`max(${time})`)} AS last
    FROM ${source.shadow.relation} WHERE ${placing(source, cold).where}`);
  const { first, last = "" } = span ?? {};
  if (!first) return [];
  const hasRows = ({ from, to }: OpenRange) => (from ?? "") <= last && first < (to ?? "~");
  const chunks = await listChunks(connection, source, without(sealed, [{ from: first, to: null }]));
  return cutAt(cold, [...chunks.filter(hasRows), ...expired]).filter(hasRows);
}

/** Whether the feed is streaming, and has delivered the last pass's deletes. A restored server may never reach their position. */
async function isFeedLevel(connection: Connection, source: Mirrored): Promise<boolean> {
  const passed = await feedPosition(connection, source);
  const [schema] = await connection.query(pg`SELECT to_regclass('coldtier.prune') IS NOT NULL AS installed`);
  if (passed === undefined || !schema?.installed) return passed !== undefined;
  const [last] = await connection.query<{ lsn: string }>(
    pg`SELECT lsn::text FROM coldtier.prune WHERE shadow = $1::oid AND lsn <= pg_current_wal_insert_lsn()`,
    [source.shadow.oid],
  );
  return !last || passed > lsnValue(last.lsn);
}

async function feedPosition(connection: Connection, source: Mirrored): Promise<bigint | undefined> {
  const entry = feedEntryOf(await readFeedStatus(connection), source);
  return entry?.status === "STREAMING" && entry.committedLsn ? lsnValue(entry.committedLsn) : undefined;
}

const CHANGED = new Error("The shadow has changed since its check.");

/** A transaction for each batch, which is undone unless it has deleted the very row versions that were matched. */
export async function deleteMatched(
  project: Project,
  connection: Connection,
  source: Mirrored,
  matched: readonly Held[],
  allowance = FEED_ALLOWANCE,
) {
  const batches = new Map<number, Batch>();
  for (const batch of matched.flatMap((each) => each.batches)) {
    const { rows = 0, versions = 0n } = batches.get(batch.firstPage) ?? {};
    batches.set(batch.firstPage, { ...batch, rows: rows + batch.rows, versions: versions + batch.versions });
  }
  const statement = pg`
    WITH gone AS (
      DELETE FROM ${source.shadow.relation}
      WHERE ctid >= $1::tid AND ctid < $2::tid AND ${placing(source, joined(matched.map(({ range }) => range))).where}
      RETURNING ${ROW_VERSION} AS version)
    SELECT count(*) AS n, sum(version)::text AS versions FROM gone`;
  async function remove({ firstPage, rows, versions }: Batch): Promise<bigint> {
    const [before] = await connection.query<{ lsn: string }>(
      pg`INSERT INTO coldtier.prune VALUES ($1::oid, $2::oid, pg_current_wal_insert_lsn())
       ON CONFLICT (parent) DO UPDATE SET shadow = excluded.shadow, lsn = excluded.lsn RETURNING lsn::text`,
      [source.oid, source.shadow.oid],
    );
    const [gone] = await connection.query(statement, [`(${firstPage},0)`, `(${firstPage + PAGES_PER_BATCH},0)`]);
    if (Number(gone?.n) !== rows || gone?.versions !== String(versions)) throw CHANGED;
    return lsnValue(String(before?.lsn));
  }

  const progress = {
    kind: "progress",
    label: `${source.table}: pruning`,
    total: total(matched, ({ rows }) => rows),
    unit: "rows",
  } as const;
  let undelivered: { lsn: bigint; rows: number; at: number }[] = [];
  const isPastAllowance = () =>
    total(undelivered, ({ rows }) => rows) >= allowance.rows ||
    Date.now() - (undelivered[0]?.at ?? Infinity) >= allowance.seconds * 1000;
  async function askFeed(): Promise<boolean> {
    const passed = (await feedPosition(connection, source)) ?? 0n;
    undelivered = undelivered.filter(({ lsn }) => lsn >= passed);
    return isPastAllowance();
  }
  let pruned = 0;
  for (const batch of [...batches.values()].sort((a, b) => a.firstPage - b.firstPage)) {
    project.signal?.throwIfAborted();
    const deadline = (undelivered[0]?.at ?? 0) + allowance.seconds * 1000;
    if (
      isPastAllowance() &&
      (await untilSettled(askFeed, Boolean, { deadline, signal: project.signal, isCheap: true }))
    )
      return { pruned, isBehind: true };
    try {
      undelivered.push({
        lsn: await yielding(connection, project.signal, () => remove(batch), BRIEF_SECONDS),
        rows: batch.rows,
        at: Date.now(),
      });
      pruned += batch.rows;
    } catch (error) {
      if (error !== CHANGED) throw error;
    }
    project.notify({ ...progress, done: pruned });
  }
  return { pruned, isBehind: false };
}
