import { ColdtierError } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { type Pg, pg, quoteName } from "../sql/postgres.ts";
import { readableRelation } from "./chunks.ts";
import { incomparableColumns, type Mirrored, refuseQueued } from "./mirror.ts";
import type { Partition } from "./partitions.ts";

const BATCH_ROWS = 10_000;

export interface Reconciliation {
  source: Mirrored;
  partition: Partition;
  /** Narrows the partition's own condition. */
  only?: Pg | undefined;
  /** The partition lies over a dropped chunk. */
  late?: boolean | undefined;
  /** Tell 1.0 from 1.00. */
  exact?: boolean | undefined;
  /** Also remove the rows that only the shadow has. It fails if they have grown beyond this number. */
  remove?: number | undefined;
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
  /** How many marks each side has in all. */
  missing: number;
  surplus: number;
}

const VERSION = pg`stored.xmin::text || '.' || hashtextextended(ROW(stored.*)::text, 0)`;
const MARKED = pg`stored.ctid = ANY ($1::tid[]) AND (stored.ctid, ${VERSION}) IN (SELECT * FROM unnest($1::tid[], $2::text[]))`;

type Reader = Pick<Connection, "query">;

const VOLATILE = pg`
  SELECT attname AS name FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
  WHERE attrelid = $1::oid AND (attidentity <> '' OR EXISTS (
    SELECT FROM regexp_matches(adbin::text, ':funcid (\\d+)', 'g') AS called JOIN pg_proc ON pg_proc.oid = called[1]::oid
    WHERE provolatile = 'v'))`;

/**
 * Every row of both sides. A column that was added with a volatile default has other values in each, and nothing
 * replaces a late partition's rows, so there such a column is left out.
 */
async function bothSides(connection: Reader, { source, partition, only = pg`true`, late, exact }: Reconciliation) {
  const incomparable = await incomparableColumns(connection, source);
  const ignored = late ? await connection.query<{ name: string }>(VOLATILE, [source.oid]) : [];
  const byValue = source.columns
    .filter((column) => !ignored.some(({ name }) => name === column.name))
    .map((column) => (incomparable.includes(column) ? pg`${column.quoted}::text` : column.quoted));
  const identity = exact ? pg`ROW(${byValue})::text COLLATE "C"` : pg`ROW(${byValue})`;
  const time = source.columns.some((column) => column.name === source.time) ? quoteName(String(source.time)) : pg`0`;
  const rows = (side: number, relation: Pg) => pg`
    SELECT ${side} AS side, stored.ctid AS place, ${VERSION} AS version, ${time} AS time, ${identity} AS identity
    FROM ${relation} AS stored WHERE ${partition.condition} AND ${only}`;
  return pg`(${rows(1, readableRelation(source, partition))} UNION ALL ${rows(-1, source.shadow.relation)}) AS both_sides`;
}

/** The rows that one side has more often than the other, oldest first, as one snapshot sees them. */
async function marksQuery(connection: Reader, work: Reconciliation) {
  const marks = (side: number) => (work.remove ? pg`count(*) FILTER (WHERE side = ${side}) OVER ()::float8` : pg`0`);
  return pg`
    SELECT side, place::text, version, ${marks(1)} AS missing, ${marks(-1)} AS surplus FROM (
      SELECT side, place, version, time,
        side * sum(side) OVER (PARTITION BY time, identity) AS excess,
        row_number() OVER (PARTITION BY time, identity, side) AS copy
      FROM ${await bothSides(connection, work)}
    ) AS counted
    WHERE copy <= excess ${work.remove ? pg`` : pg`AND side = 1`}
    ORDER BY time`;
}

export interface Differences {
  /** All the partition's rows, and those of them that the shadow lacks. */
  rows: number;
  missing: number;
  /** Rows that only the shadow has, and those of them that look updated: a missing row has their time. */
  surplus: number;
  replaced: number;
}

export async function countDifferences(connection: Reader, work: Reconciliation): Promise<Differences> {
  const total = (amount: Pg) => pg`coalesce(sum(${amount}), 0)::float8`;
  const [counted] = await connection.query<Differences>(pg`
    SELECT ${total(pg`held`)} AS rows, ${total(pg`missing`)} AS missing, ${total(pg`surplus`)} AS surplus,
      ${total(pg`least(missing, surplus)`)} AS replaced
    FROM (
      SELECT sum(held) AS held, sum(greatest(net, 0)) AS missing, sum(greatest(-net, 0)) AS surplus
      FROM (
        SELECT time, sum(greatest(side, 0)) AS held, sum(side) AS net FROM ${await bothSides(connection, work)}
        GROUP BY time, identity
      ) AS by_row
      GROUP BY time
    ) AS by_time`);
  return counted as Differences;
}

/** A chunk that is empty, or would lose more rows than it keeps, has had a loss in Postgres. An update is none. */
export const isLoss = ({ rows, surplus, replaced }: Omit<Differences, "missing">) => surplus - replaced > rows;

/** Whether the rows that only the shadow has may be earlier versions of rows that it lacks. */
export const hasOldVersions = (found: Differences) => (isLoss(found) ? found.replaced : found.surplus) > 0;

/**
 * Gives the shadow the partition's rows, in batches, while writers go on.
 *
 * A row is copied only if the version that was found missing is still there, and it is locked until the copy commits,
 * so a writer's trigger sees either no copy and no lock, or the copy. A writer that got there first has mirrored its own
 * change, but may have taken an equal row's copy; so a pass that lost a row to a writer is followed by another.
 */
export async function reconcile(connection: Connection, work: Reconciliation): Promise<Reconciled> {
  const total: Reconciled = { added: 0, removed: 0, lsn: null };
  const query = await marksQuery(connection, work);
  const fetch = () => connection.query<Mark>(pg`FETCH ${work.batchSize ?? BATCH_ROWS} FROM coldtier_marks`);
  for (let overtaken = true; overtaken; ) {
    overtaken = false;
    work.signal?.throwIfAborted();
    await connection.script(pg`DECLARE coldtier_marks NO SCROLL CURSOR WITH HOLD FOR ${query}`);
    try {
      for (let marks = await fetch(); marks.length > 0; marks = await fetch()) {
        refuseMoreRemovals(work, marks[0] as Mark);
        const batch = await yielding(connection, work.signal, () => applyMarks(connection, work, marks));
        total.added += batch.added;
        total.removed += batch.removed;
        if (batch.added + batch.removed > 0) total.lsn = batch.lsn;
        overtaken ||= batch.added + batch.removed < marks.length;
      }
    } finally {
      await connection.script(pg`CLOSE coldtier_marks`).catch(() => {});
    }
  }
  return total;
}

function refuseMoreRemovals({ source, remove = 0 }: Reconciliation, { missing, surplus }: Mark): void {
  if (surplus <= Math.max(remove, missing)) return;
  throw new ColdtierError({
    code: "REMOVALS",
    kind: "check",
    table: source.table,
    message: "The table has lost rows since the repair was planned. They stay in the shadow.",
    hint: "Run it again for a new plan.",
  });
}

async function applyMarks(connection: Connection, { source, partition }: Reconciliation, marks: readonly Mark[]) {
  const change = async (side: Mark["side"], statement: Pg) => {
    const own = marks.filter((mark) => mark.side === side);
    if (own.length === 0) return 0;
    const values = [`{${own.map((mark) => `"${mark.place}"`)}}`, own.map((mark) => mark.version)];
    const [row] = await connection.query(
      pg`WITH changed AS (${statement} RETURNING 1) SELECT count(*) FROM changed`,
      values,
    );
    return Number(row?.count);
  };
  const columns = source.columns.map((column) => column.quoted);
  const removed = await change(-1, pg`DELETE FROM ${source.shadow.relation} AS stored WHERE ${MARKED}`);
  // NOWAIT: a batch that never waits for a writer can never be in a deadlock with one.
  const added = await change(
    1,
    pg`INSERT INTO ${source.shadow.relation} (${columns})
     SELECT ${columns} FROM ${partition.relation} AS stored WHERE ${MARKED} FOR SHARE OF stored NOWAIT`,
  );
  await refuseQueued(connection, source);
  const [position] = await connection.query<{ lsn: string }>(pg`SELECT pg_current_wal_insert_lsn()::text AS lsn`);
  return { added, removed, lsn: position?.lsn ?? null };
}
