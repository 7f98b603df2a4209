import type { Connection } from "../lakebase/lakebase.ts";
import { whenFree, yielding } from "../lakebase/yielding.ts";
import { registryOf } from "../lakets/catalog.ts";
import { listLeases } from "../lakets/leases.ts";
import { withoutRowTriggers } from "../lakets/quiet.ts";
import { enterZone, LEAVE_ZONE } from "../lakets/zone.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import { joinPg, type Pg, pg, quoteName } from "../sql/postgres.ts";
import { sameName } from "../text.ts";
import { type ComparedColumn, postgresRowHash, postgresRowText } from "../values/checksum.ts";
import { copyRows } from "../values/copy-rows.ts";
import { type Batch, type Doomed, deleteBatch, inBatches, lockBatch, rowText } from "./batches.ts";
import { bucketsOf } from "./buckets.ts";
import type { ArchiveSide } from "./lakehouse.ts";
import { conditionOn, isInStep, type Relation, relationsWhere, type Target } from "./targets.ts";

export interface PostgresCounts {
  leases: number;
  table: number;
  shadow: number;
  /** The last-value cache. */
  cache: number;
}

export interface Places {
  leases: Doomed[];
  /** Its rows include those of the leases. */
  table: Doomed | undefined;
  shadow: Doomed | undefined;
  cache: Doomed[];
}

const HASHES_PER_BATCH = 100_000;

/** Rows to a transaction. Each that is deleted from a live table also fires LakeTS' row triggers. */
const BATCH_ROWS = { withTriggers: 2000, plain: 20_000 };

const CACHES = pg`(own.relnamespace, own.relname) IN (
  SELECT parent.relnamespace, cache_table_name::name FROM lakets._lvc_registry, pg_class AS parent WHERE chronotable_id = $1 AND parent.oid = $2::oid)`;

/** Runs `work` on the rows to erase. Those that only the archive can tell are found by hashes, in temporary tables. */
export async function withPlaces<T>(
  project: Project,
  connection: Connection,
  target: Target,
  archive: ArchiveSide | undefined,
  work: (places: Places) => Promise<T>,
): Promise<T> {
  const { source, state } = target;
  const temporary: Pg[] = [];
  async function load(columns: Pg, lines: Sql): Promise<Pg> {
    const name = pg`pg_temp.coldtier_erased_${temporary.length}`;
    await connection.script(pg`CREATE TABLE ${name} (${columns})`);
    temporary.push(name);
    await copyRows(project, connection, name, { queries: [lines], batchRows: HASHES_PER_BATCH }, () => {});
    await connection.script(pg`ANALYZE ${name}`);
    return name;
  }

  /** The columns that a relation shares with the archive. */
  const shared = ({ columns }: Relation) =>
    columns.flatMap(({ name, baseType }): ComparedColumn[] => {
      const archived = state?.definition.columns.find((column) => sameName(column.name, name));
      return archived ? [{ ...archived, postgresName: name, postgresType: baseType }] : [];
    });

  try {
    const own = source ?? target.shadow;
    const hidden =
      own &&
      isInStep(target) &&
      archive &&
      (await archive.hasHidden()) &&
      (await load(pg`_coldtier_hash int8, _coldtier_others int8`, archive.hiddenLines(shared(own))));

    async function doomedIn(of: Relation, relation = of.relation): Promise<Doomed> {
      const tests = [(await conditionOn(connection, of, target, { byIndex: true })) ?? pg`false`];
      if (hidden && own) {
        tests.push(pg`(tableoid, ctid) IN (
          SELECT part, place FROM (
            SELECT own.tableoid AS part, own.ctid AS place, _coldtier_others, row_number() OVER (PARTITION BY _coldtier_hash) AS nth
            FROM ${relation} AS own JOIN ${hidden} ON _coldtier_hash = ${postgresRowHash(postgresRowText(shared(own)))}) AS copies
          WHERE nth > _coldtier_others)`);
      }
      return { relation, columns: of.columns, where: pg`(${joinPg(tests, " OR ")})` };
    }

    const table = source && (await doomedIn(source));
    const shadow =
      target.shadow && target.shadow.relation !== source?.relation ? await doomedIn(target.shadow) : undefined;
    const places: Places = { leases: [], table, shadow, cache: [] };
    if (source?.kind !== "chronotable") return await work(places);

    for (const lease of await listLeases(connection))
      if (lease.table === target.table) places.leases.push(await doomedIn(source, lease.partition as Pg));
    for (const cache of await relationsWhere(connection, CACHES, [source.id, source.oid])) {
      const direct = await conditionOn(connection, cache, target);
      const tests = direct ? [direct] : [];
      // Without the column, an entry goes if it has the values of an erased row.
      const columns = shared(cache);
      if ((!direct || hidden) && archive && columns.length > 0) {
        const erased = await load(pg`hash int8`, archive.hashLines(columns));
        tests.push(pg`${postgresRowHash(postgresRowText(columns))} IN (TABLE ${erased})`);
      }
      const names = cache.columns
        .filter(({ name }) => source.columns.some((each) => each.name === name))
        .map(({ name }) => quoteName(name));
      if (!direct && table)
        tests.push(pg`ROW(${names})::text IN (SELECT ROW(${names})::text FROM ${table.relation} WHERE ${table.where})`);
      places.cache.push({ ...cache, where: joinPg(tests, " OR ") });
    }
    return await work(places);
  } finally {
    if (temporary.length > 0) await connection.script(pg`DROP TABLE ${temporary}`).catch(() => {});
  }
}

export async function countPlaces(connection: Connection, places: Places): Promise<PostgresCounts> {
  async function countIn(doomed: Doomed | readonly Doomed[] = []): Promise<number> {
    let rows = 0;
    for (const { relation, where } of [doomed].flat())
      rows += Number((await connection.query(pg`SELECT count(*) FROM ${relation} WHERE ${where}`))[0]?.count);
    return rows;
  }
  const leases = await countIn(places.leases);
  const table = Math.max((await countIn(places.table)) - leases, 0);
  return { leases, table, shadow: await countIn(places.shadow), cache: await countIn(places.cache) };
}

/** A lease stays, without those rows. It has no checksum then, so an eviction compares it with the archive row by row. */
export async function eraseLeases(project: Project, connection: Connection, { leases }: Places): Promise<void> {
  const restate = pg`UPDATE coldtier.lease SET row_count = row_count - $2, checksum = '' WHERE relation = $1::regclass`;
  for (const lease of leases) {
    await inBatches(project, connection, lease, BATCH_ROWS.plain, (batch) =>
      yielding(connection, project.signal, async () => {
        const gone = await withoutRowTriggers(connection, lease.relation, () => deleteBatch(connection, batch));
        await connection.query(restate, [lease.relation, gone]);
        return gone;
      }),
    );
  }
}

/**
 * Deletes from cache, table and shadow, in that order. `announce` gets the id of each transaction that may delete from
 * the shadow, in both spellings that a feed may use, and a WAL position before its deletes.
 */
export async function eraseLive(
  project: Project,
  connection: Connection,
  { source }: Target,
  { table, shadow, cache }: Places,
  announce: (xids: string[], lsn: string) => Promise<void>,
): Promise<void> {
  const { signal } = project;
  const isMirrored = source?.synced && shadow;

  // This waits for the lakehouse, so it comes before any lock.
  async function announceOwn(): Promise<void> {
    const [own] = await connection.query(
      pg`SELECT txid_current()::text AS xid, pg_current_wal_insert_lsn()::text AS lsn`,
    );
    const xid = BigInt(String(own?.xid));
    await announce([...new Set([BigInt.asIntN(32, xid), BigInt.asUintN(32, xid)].map(String))], String(own?.lsn));
  }

  async function plainly(batch: Batch): Promise<number> {
    await whenFree(connection, signal, lockBatch(batch));
    return deleteBatch(connection, batch);
  }

  // LakeTS' own mirror would scan the shadow once for each row. No other transaction sees it switched off.
  const mirror = (isOn: boolean) =>
    isMirrored
      ? pg`UPDATE ${registryOf(source.kind)} SET sync_enabled = ${isOn} WHERE id = ${source.id};`
      : pg`SELECT;`;

  async function fromTable(batch: Batch): Promise<number> {
    if (!source) return plainly(batch);
    const buckets = await bucketsOf(connection, source);
    await whenFree(connection, signal, joinPg([mirror(false), lockBatch(batch)], "\n"));
    const zone = source.kind === "chronotable" ? enterZone(source) : undefined;
    const gone = await buckets.dirtying(batch, () => deleteBatch(connection, batch, zone));
    await connection.script(pg`${LEAVE_ZONE} ${mirror(true)}`);
    return gone;
  }

  const announced = (remove: (batch: Batch) => Promise<number>) => (batch: Batch) =>
    yielding(connection, signal, () => announceOwn().then(() => remove(batch)));

  for (const each of cache)
    await inBatches(project, connection, each, BATCH_ROWS.plain, (batch) =>
      yielding(connection, signal, () => plainly(batch)),
    );
  if (table) await inBatches(project, connection, table, BATCH_ROWS.withTriggers, announced(fromTable));
  // coldtier's own mirror has taken a copy with each of the table's rows, so only now is it known which are left.
  if (shadow) {
    const left = isMirrored && table ? withoutCopiesOf(table, shadow) : shadow;
    await inBatches(project, connection, left, BATCH_ROWS.plain, announced(plainly));
  }
}

/** A matching row that was written since the table's turn stays in both, until the next erasure. */
function withoutCopiesOf(table: Doomed, shadow: Doomed): Doomed {
  const text = rowText(table.columns.filter(({ name }) => shadow.columns.some((each) => each.name === name)));
  return {
    ...shadow,
    where: pg`${shadow.where} AND ${text} NOT IN (SELECT ${text} FROM ${table.relation} WHERE ${table.where})`,
  };
}
