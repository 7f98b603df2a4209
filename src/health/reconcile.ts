import type { Partition } from "../lakebase/chunks.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { quoteName } from "../lakebase/quote.ts";
import { incomparableColumns, type Mirrored } from "./mirror.ts";
import { yielding } from "./yielding.ts";

const BATCH_ROWS = 10_000;

export interface Reconciliation {
  source: Mirrored;
  partition: Partition;
  /** Narrows the partition's own condition. */
  only?: string | undefined;
  /** Also remove the rows that only the shadow has, and tell 1.0 from 1.00. */
  exact?: boolean | undefined;
  batchSize?: number | undefined;
  signal?: AbortSignal | undefined;
}

export interface Reconciled {
  added: number;
  removed: number;
  /** A WAL position within the last transaction that wrote to the shadow. */
  lsn: string | null;
}

/** One stored version of a row. A place alone could be reused by another. */
interface Mark {
  side: 1 | -1;
  place: string;
  version: string;
}

const VERSION = "stored.xmin::text || '.' || hashtextextended(ROW(stored.*)::text, 0)";
const MARKED = `stored.ctid = ANY ($1::tid[]) AND (stored.ctid, ${VERSION}) IN (SELECT * FROM unnest($1::tid[], $2::text[]))`;

/** The rows that one side has more often than the other, oldest first, as one snapshot sees them. */
async function differences(connection: Connection, { source, partition, only = "true", exact }: Reconciliation) {
  const incomparable = await incomparableColumns(connection, source);
  const byValue = source.columns.map((column) =>
    incomparable.includes(column) ? `${column.quoted}::text` : column.quoted,
  );
  const identity = exact ? `ROW(${byValue})::text COLLATE "C"` : `ROW(${byValue})`;
  const time = source.columns.some((column) => column.name === source.time) ? quoteName(String(source.time)) : "0";
  const rows = (side: number, relation: string) => `
    SELECT ${side} AS side, stored.ctid AS place, ${VERSION} AS version, ${time} AS time, ${identity} AS identity
    FROM ${relation} AS stored WHERE ${partition.condition} AND ${only}`;
  return `
    SELECT side, place::text, version, time FROM (
      SELECT side, place, version, time,
        side * sum(side) OVER (PARTITION BY time, identity) AS excess,
        row_number() OVER (PARTITION BY time, identity, side) AS copy
      FROM (${rows(1, partition.relation)} UNION ALL ${rows(-1, source.shadow.relation)}) AS both_sides
    ) AS counted
    WHERE copy <= excess`;
}

/** How many rows only the partition has, and how many only the shadow. */
export async function countDifferences(connection: Connection, work: Reconciliation) {
  const [row] = await connection.query(`
    SELECT count(*) FILTER (WHERE side = 1) AS missing, count(*) FILTER (WHERE side = -1) AS surplus
    FROM (${await differences(connection, work)}) AS marks`);
  return { missing: Number(row?.missing), surplus: Number(row?.surplus) };
}

/**
 * Whether a backfill could double rows: the shadow lacks some of the partition's, and has others that may be their
 * earlier versions. A repair replaces those instead.
 */
export async function wouldDouble(connection: Connection, source: Mirrored, partition: Partition): Promise<boolean> {
  const { missing, surplus } = await countDifferences(connection, { source, partition });
  return missing > 0 && surplus > 0;
}

/**
 * Gives the shadow the partition's rows, in batches, while writers go on.
 *
 * A row is copied only if the version that was found missing is still there, and it is locked until the copy commits,
 * so a writer's trigger sees either no copy and no lock, or the copy. A writer that got there first has mirrored its own
 * change, but may have taken an equal row's copy; so a pass that lost a row to a writer is followed by another.
 */
export async function reconcile(connection: Connection, work: Reconciliation): Promise<Reconciled> {
  const total: Reconciled = { added: 0, removed: 0, lsn: null };
  const query = `
    SELECT side, place, version FROM (${await differences(connection, work)}) AS marks
    WHERE ${work.exact ? "true" : "side = 1"} ORDER BY time`;
  const fetch = () => connection.query<Mark>(`FETCH ${work.batchSize ?? BATCH_ROWS} FROM coldtier_marks`);
  for (let overtaken = true; overtaken; ) {
    overtaken = false;
    work.signal?.throwIfAborted();
    await connection.script(`DECLARE coldtier_marks NO SCROLL CURSOR WITH HOLD FOR ${query}`);
    try {
      for (let marks = await fetch(); marks.length > 0; marks = await fetch()) {
        const batch = await yielding(connection, work.signal, () => applyMarks(connection, work, marks));
        total.added += batch.added;
        total.removed += batch.removed;
        if (batch.added + batch.removed > 0) total.lsn = batch.lsn;
        overtaken ||= batch.added + batch.removed < marks.length;
      }
    } finally {
      await connection.script("CLOSE coldtier_marks").catch(() => {});
    }
  }
  return total;
}

async function applyMarks(connection: Connection, { source, partition }: Reconciliation, marks: readonly Mark[]) {
  const change = async (side: Mark["side"], statement: string) => {
    const own = marks.filter((mark) => mark.side === side);
    if (own.length === 0) return 0;
    const values = [`{${own.map((mark) => `"${mark.place}"`)}}`, own.map((mark) => mark.version)];
    const [row] = await connection.query(
      `WITH changed AS (${statement} RETURNING 1) SELECT count(*) FROM changed`,
      values,
    );
    return Number(row?.count);
  };
  const columns = source.columns.map((column) => column.quoted);
  const removed = await change(-1, `DELETE FROM ${source.shadow.relation} AS stored WHERE ${MARKED}`);
  // NOWAIT: a batch that never waits for a writer can never be in a deadlock with one.
  const added = await change(
    1,
    `INSERT INTO ${source.shadow.relation} (${columns})
     SELECT ${columns} FROM ${partition.relation} AS stored WHERE ${MARKED} FOR SHARE OF stored NOWAIT`,
  );
  const [position] = await connection.query<{ lsn: string }>("SELECT pg_current_wal_insert_lsn()::text AS lsn");
  return { added, removed, lsn: position?.lsn ?? null };
}
