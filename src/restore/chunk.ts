import { takeCensus } from "../archive/claims.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { feedEntryOf, readFeedStatus } from "../lakets/catalog.ts";
import { outlineChunks } from "../lakets/chunks.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { LATE_MARK, type Partition } from "../lakets/partitions.ts";
import { handBack, spareBuckets } from "../lakets/retention.ts";
import { inPostgres } from "../lakets/session.ts";
import { asInstant, callLakeTs, chunkBoundOf, instantIn, isDated } from "../lakets/zone.ts";
import type { StagingTable } from "../reheat/functions.ts";
import { joinPg, type Pg, pg, quoteText } from "../sql/postgres.ts";
import { describeRange, type Range, secondsSince } from "../time.ts";
import { covers, isBounded, overlaps } from "../values/spans.ts";
import { type Filled, fillPiece } from "./fill.ts";
import type { Piece, Restoring } from "./plan.ts";
import { canSwap } from "./swap.ts";

/** The partition that takes a piece's rows. */
export interface Home {
  partition: Partition;
  /** It is new or late, and so may lack rows of its chunk. */
  isOverDropped: boolean;
}

/** Finds the piece's partition, or has LakeTS create it. */
export function homeOf(restoring: Restoring, piece: Piece): Promise<Home> {
  const { project, source } = restoring;
  return inPostgres(project, async (connection) => {
    const locate = async () => {
      const chunks = (await outlineChunks(connection, source)).filter((chunk) => chunk.state !== "dropped");
      const partition = chunks.find((chunk) => overlaps(chunk, piece) && covers(chunk.partition, piece))?.partition;
      const isOverDropped = chunks.some((chunk) => chunk.partition.oid === partition?.oid && chunk.state === "late");
      return partition && { partition, isOverDropped };
    };
    const existing = await locate();
    if (existing) return existing;
    if (piece.create) await createChunk(restoring, connection, piece.create);
    return { ...((await locate()) ?? noChunk(piece, "LakeTS made none with those bounds.")), isOverDropped: true };
  });
}

/** Puts a piece's staged rows in place, and returns how many the table lacked. `sealed` is what stays sealed. */
export function restorePiece(
  restoring: Restoring,
  { piece, stage, partition, isOverDropped, blanked }: Home & { piece: Piece; stage: StagingTable; blanked: string[] },
  sealed: readonly Range[],
): Promise<number> {
  const { project, source, state } = restoring;
  return inPostgres(project, async (connection) => {
    const isRecorded = isBounded(partition) && !partition.isDefault && partition.mirrored;
    const [census] =
      isRecorded && !covers(piece, partition) ? await takeCensus(project, state.definition, [partition]) : [];

    const [found] = await connection.query<{ name: Pg }>(
      pg`SELECT relation::text AS name FROM coldtier.staging WHERE id = $1`,
      [stage.id],
    );
    const staged = found?.name as Pg;
    await connection.script(
      pg`DROP TRIGGER IF EXISTS coldtier_read_only ON ${staged}; DROP TRIGGER IF EXISTS coldtier_no_truncate ON ${staged}`,
    );
    const swaps = piece.load.action === "load" && isRecorded && (await canSwap(connection, source, partition, staged));
    return yielding(connection, project.signal, async () => {
      const filled = await fillPiece(connection, restoring, { piece, partition, staged, swaps, blanked });
      if (isRecorded) {
        const [counted] =
          census && !swaps ? await connection.query(pg`SELECT count(*) FROM ${partition.relation}`) : [];
        const held = Number(counted?.count ?? filled.table);
        const lacksRows = census && (held < census.rows || sealed.some((each) => overlaps(each, partition)));
        await register(connection, source, partition, filled, Boolean(lacksRows && isOverDropped));
      }
      await connection.query(pg`SELECT coldtier.drop_staging(own) FROM coldtier.staging AS own WHERE id = $1`, [
        stage.id,
      ]);
      return filled.table;
    });
  });
}

/** LakeTS makes chunks of its present interval, so it is lent the chunk's own for the moment. */
async function createChunk({ project, source }: Restoring, connection: Connection, chunk: Range): Promise<void> {
  const [from, to] = [pg`${quoteText(chunk.from)}::timestamptz`, pg`${quoteText(chunk.to)}::timestamptz`];
  const width = isDated(source) ? pg`(${to} - ${from})` : pg`(${asInstant(source, to)} - ${asInstant(source, from)})`;
  const within = instantIn(source, from);
  const setInterval = (interval: unknown) =>
    connection.query(pg`UPDATE lakets._chronotable_registry SET chunk_interval = $2::interval WHERE id = $1`, [
      source.id,
      interval,
    ]);
  await yielding(connection, project.signal, async () => {
    const [{ present, own } = {}] = await connection.query(
      pg`SELECT chunk_interval::text AS present, ${width}::text AS own
        FROM lakets._chronotable_registry WHERE id = $1 AND chunk_interval <> ${width}`,
      [source.id],
    );
    // After a bare DROP TABLE the record says that the chunk is there, and LakeTS would pass over it.
    await connection.query(
      pg`UPDATE lakets._chunk_metadata SET status = 'dropped' WHERE chronotable_id = $1 AND ${chunkBoundOf(source, pg`range_start`)} = ${from} AND status <> 'dropped'`,
      [source.id],
    );
    if (own) await setInterval(own);
    await callLakeTs(connection, source, pg`lakets._ensure_partitions(${source.id}, 0, 0, ${within}, ${within})`);
    if (own) await setInterval(present);
  }).catch((error) =>
    (error as { code?: string }).code === "42P17" ? noChunk(chunk, `${messageOf(error)}.`) : Promise.reject(error),
  );
}

function noChunk(range: Range, cause: string): never {
  throw new ColdtierError({
    code: "CHUNK_IN_THE_WAY",
    kind: "check",
    message: `No partition can be made for ${describeRange(range)}: ${cause}`,
    hint: "Create one that covers that range as a partition of the table, and run this again.",
  });
}

/** Has retention treat the partition as any other. One that `lacksRows` of its chunk is marked as a late one. */
async function register(
  connection: Connection,
  source: Mirrored,
  partition: Partition & Range,
  filled: Filled,
  lacksRows: boolean,
) {
  if (lacksRows && secondsSince(partition.to) < 0) return;
  // The feed never passes a position that comes after its shadow's last write.
  const passed = filled.shadow === 0 ? feedEntryOf(await readFeedStatus(connection), source)?.committedLsn : null;
  const [stamp] = await connection.query(
    pg`SELECT greatest(coalesce($1::pg_lsn, pg_current_wal_insert_lsn()), max(last_write_lsn))::text AS lsn
      FROM lakets._chunk_metadata WHERE id = $2 AND status <> 'dropped'`,
    [passed ?? null, partition.record?.id ?? null],
  );
  const isWithin = pg`chronotable_id = ${source.id}
    AND ${chunkBoundOf(source, pg`range_start`)} >= ${quoteText(partition.from)} AND ${chunkBoundOf(source, pg`range_end`)} <= ${quoteText(partition.to)}`;
  // The proof of the chunk that was dropped says nothing of this one.
  await connection.query(
    pg`DELETE FROM coldtier.clearance USING lakets._chunk_metadata AS chunk
      WHERE chunk_id = chunk.id AND ${isWithin} AND relations[1] <> $1::regclass`,
    [partition.relation],
  );
  await connection.script(joinPg(handBack(source, partition, lacksRows, String(stamp?.lsn)), "\n"));
  if (lacksRows) return connection.script(spareBuckets(source));
  const [comment] = await connection.query(pg`SELECT obj_description($1::regclass, 'pg_class') AS text`, [
    partition.relation,
  ]);
  if (comment?.text === LATE_MARK) await connection.script(pg`COMMENT ON TABLE ${partition.relation} IS NULL`);
  await connection.query(pg`DELETE FROM lakets._chunk_metadata WHERE ${isWithin} AND status = 'dropped'`);
}
