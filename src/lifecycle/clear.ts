import type { Proof } from "../archive/proof.ts";
import { archiveName } from "../archive/properties.ts";
import type { ArchiveState } from "../archive/state.ts";
import type { Touched } from "../archive/touched.ts";
import { wantsGate } from "../config/config.ts";
import { hasCode } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { BRIEF_SECONDS, yielding } from "../lakebase/yielding.ts";
import { feedEntryOf, readFeedStatus, type Source } from "../lakets/catalog.ts";
import { outlineChunks } from "../lakets/chunks.ts";
import { type Ended, endedPartitions, isCleared, type Obstacle, readGate } from "../lakets/gate.ts";
import { isMirrored } from "../lakets/mirror.ts";
import { handBack, isManaged, spareBuckets } from "../lakets/retention.ts";
import { invalidatedBy, listUncounted, type Uncounted } from "../lakets/rollups.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { joinPg, pg } from "../sql/postgres.ts";
import { count } from "../text.ts";
import { describeRange, describeRanges } from "../time.ts";
import { inOrder, overlaps } from "../values/spans.ts";
import type { Care } from "./care.ts";
import { checkEnded } from "./check.ts";
import { type Counted, recount } from "./recount.ts";
import { stillCleared, withEarlierRows } from "./standing.ts";

export interface Clearing {
  cleared: number;
  /** Late partitions that went back to retention. */
  returned: number;
  /** No clearance is left that should have been taken back. */
  isSettled: boolean;
}

/**
 * Clears the chunks that have ended, if the table has a gate, and hands late partitions back to retention. `unfit` says
 * why the archive cannot be compared now. The chunks are then only shut.
 */
export async function clearChunks(
  care: Care,
  source: Source,
  { state, unfit, touched }: { state: ArchiveState | undefined; unfit: string | undefined; touched: Touched },
): Promise<Clearing> {
  const { project, dryRun } = care;
  const { chunks, gate, uncounted, rollups } = await inPostgres(project, async (connection) => ({
    chunks: await outlineChunks(connection, source),
    gate: await readGate(connection, source),
    uncounted: await listUncounted(connection, source),
    rollups: await invalidatedBy(connection, source),
  }));
  const isGated = dryRun ? wantsGate(project.config, source) : Boolean(gate);
  const late = new Set(chunks.flatMap((chunk) => (chunk.state === "late" ? chunk.partition.oid : [])));
  const ended = endedPartitions(chunks, care.now).filter((each) =>
    isManaged(each) ? isGated : each.mirrored && late.has(each.oid),
  );
  const counted = { rollups, cold: chunks.filter(({ state }) => state !== "hot") };
  const done = { cleared: 0, returned: 0, isSettled: true };
  if (ended.length === 0) return done;

  const uncountedIn = (partition: Ended) => uncounted.find((bucket) => overlaps(bucket, partition));
  const standing = state
    ? await stillCleared(project, state, gate, ended, touched)
    : ended.filter((each) => isCleared(gate, each));
  const open = ended.filter((each) => !standing.includes(each) || uncountedIn(each));
  const candidates = state ? await withEarlierRows(care, source, state, gate, open) : open;

  const obstacles = new Map<Ended, Obstacle>();
  const shut = (partition: Ended, reason: string) => obstacles.set(partition, { differs: false, reason });
  const change = <T>(work: (connection: Connection) => Promise<T>) =>
    inPostgres(project, (connection) =>
      yielding(connection, project.signal, () => work(connection), BRIEF_SECONDS),
    ).catch((error) => {
      if (!hasCode(error, "TABLE_BUSY")) throw error;
      done.isSettled = false;
      return undefined;
    });

  const watches = new Map<Ended, string>();
  for (const partition of candidates) {
    const bucket = uncountedIn(partition);
    if (unfit) shut(partition, unfit);
    else if (partition.held) shut(partition, "A backfill holds it.");
    else if (bucket) obstacles.set(partition, asObstacle(bucket));
    else if (isGated && partition.record && !dryRun) {
      const values = [partition.record.id, source.oid, partition.oid];
      const [row] =
        (await change((connection) =>
          connection.query(pg`SELECT coldtier.watch_chunk($1, $2::oid, $3::oid) AS token`, values),
        )) ?? [];
      if (row) watches.set(partition, String(row.token));
      else shut(partition, "A transaction that writes to it has not ended.");
    }
  }

  const watched = candidates.filter((each) => !obstacles.has(each));
  const { lsn, passed } = await positions(project, source);
  const verdicts = watched.length > 0 && isMirrored(source) ? await checkEnded(care, source, watched) : [];
  for (const [index, verdict] of verdicts.entries()) {
    const partition = watched[index] as Ended;
    if ("reason" in verdict) obstacles.set(partition, verdict);
    else if (!passed) shut(partition, "The feed is not streaming.");
    else {
      const proof: Proof = { ...verdict.claim, archive: archiveName(project, source.table), lsn };
      const stamp = proof.rows > 0 ? passed : "0/0";
      const release = (connection: Connection) =>
        letGo(connection, source, partition, { token: watches.get(partition), proof, stamp, counted });
      if (!dryRun && !(await change(release))) {
        shut(partition, "It was written to during its check.");
        continue;
      }
      if (isGated && partition.record) done.cleared++;
      if (!isManaged(partition)) done.returned++;
      if (verdict.absorbed > 0) {
        const message = `${count(verdict.absorbed, "late row")} of ${describeRange(partition)} equal sealed rows, and are taken for those.`;
        project.notify({ kind: "warning", table: source.table, message });
      }
    }
  }

  for (const [partition, obstacle] of obstacles) {
    const values = [partition.record?.id, source.oid, JSON.stringify(obstacle)];
    if (gate && partition.record && !dryRun)
      await change((connection) =>
        connection.query(pg`SELECT coldtier.shut_chunk($1, $2::oid, $3::text::jsonb)`, values),
      );
  }
  for (const reason of new Set([...obstacles.values()].map((each) => each.reason))) {
    const own = inOrder([...obstacles].flatMap(([partition, each]) => (each.reason === reason ? [partition] : [])));
    const message = `Not yet cleared: ${describeRanges(own)}. ${reason}`;
    // `doctor` reports what stays shut.
    if (!obstacles.get(own[0] as Ended)?.differs) care.await({ key: "GATE_SHUT", message });
    else if (dryRun || !gate) project.notify({ kind: "warning", table: source.table, message });
  }
  return done;
}

function asObstacle({ name, endsAt }: Uncounted): Obstacle {
  if (!endsAt) return { differs: false, reason: `The RollUp ${name} has a dirty bucket in it.`, rollup: name };
  const reason = `The RollUp ${name} has a bucket in it that has yet to end and be refreshed.`;
  return { differs: false, reason, rollup: name, until: endsAt };
}

/** Where the WAL has come to, and the feed. */
function positions(project: Project, source: Source) {
  return inPostgres(project, async (connection) => {
    const [now] = await connection.query(pg`SELECT pg_current_wal_insert_lsn()::text AS lsn`);
    const entry = feedEntryOf(await readFeedStatus(connection), source);
    return { lsn: String(now?.lsn), passed: entry?.status === "STREAMING" ? entry.committedLsn : null };
  });
}

/** False if the chunk has been written to since its watch began. It then stays as it was. */
async function letGo(
  connection: Connection,
  source: Source,
  partition: Ended,
  { token, proof, stamp, counted }: { token: string | undefined; proof: Proof; stamp: string; counted: Counted },
) {
  await connection.script(pg`SAVEPOINT shut`);
  if (!isManaged(partition))
    await connection.script(joinPg([spareBuckets(source), ...handBack(source, partition, true, stamp)], "\n"));
  if (!token) return true;
  const values = [partition.record?.id, token, JSON.stringify(proof), stamp];
  const [row] = await connection.query(pg`SELECT coldtier.clear_chunk($1, $2, $3::text::jsonb, $4) AS cleared`, values);
  await (row?.cleared ? recount(connection, source, partition, counted) : connection.script(pg`ROLLBACK TO shut`));
  return Boolean(row?.cleared);
}
