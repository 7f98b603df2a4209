import type { Connection } from "../lakebase/lakebase.ts";
import type { Project } from "../project.ts";
import { joinPg, type Pg, pg, quoteText } from "../sql/postgres.ts";
import type { Relation } from "./targets.ts";

// Rows are found by a scan that locks none of them, and then deleted by their places, a few at a time.

/** A relation, and the condition that picks its rows to erase. */
export interface Doomed extends Relation {
  where: Pg;
}

/** For each partition, the text after `FROM` that picks its share of the batch. */
export type Batch = readonly Pg[];

interface Found {
  part: string;
  place: string;
  digest: string;
}

/** A row that writers keep changing is left after so many scans, and the erasure's report then names it. */
const MOST_SCANS = 5;

export const rowText = (columns: Relation["columns"]) =>
  pg`ROW(${columns.map(({ quoted }) => quoted)})::text COLLATE "C"`;

// Not xmin: a rewrite of the table keeps that, and may put another row of the same transaction in the place.
const digestOf = ({ columns }: Doomed) => pg`md5(${rowText(columns)})`;

/** Hands `remove` the rows, which says how many it deleted. If some had moved or changed, it looks again. */
export async function inBatches(
  { signal }: Project,
  connection: Connection,
  doomed: Doomed,
  size: number,
  remove: (batch: Batch) => Promise<number>,
): Promise<void> {
  const fetch = () => connection.query<Found>(pg`FETCH ${size} FROM coldtier_doomed`);
  for (let scan = 0, isOvertaken = true; isOvertaken && scan < MOST_SCANS; scan++) {
    isOvertaken = false;
    signal?.throwIfAborted();
    await connection.script(pg`
      DECLARE coldtier_doomed NO SCROLL CURSOR WITH HOLD FOR
      SELECT tableoid::text AS part, ctid::text AS place, ${digestOf(doomed)} AS digest FROM ${doomed.relation} WHERE ${doomed.where}`);
    try {
      for (let found = await fetch(); found.length > 0; found = await fetch()) {
        const batch = await locate(connection, doomed, found);
        const gone = batch.length > 0 ? await remove(batch) : 0;
        isOvertaken ||= gone < found.length;
      }
    } finally {
      await connection.script(pg`CLOSE coldtier_doomed`).catch(() => {});
    }
  }
}

/**
 * A delete from the partition itself fires none of the table's statement triggers, which lock LakeTS' record of the
 * chunk against all its writers. A role without rights on the partition goes through the table.
 */
async function locate(connection: Connection, doomed: Doomed, found: readonly Found[]): Promise<Batch> {
  const parts = await connection.query<{ oid: string; leaf: Pg | null }>(
    pg`SELECT oid::text, CASE WHEN has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'UPDATE')
        AND has_table_privilege(oid, 'DELETE') AND has_schema_privilege(relnamespace, 'USAGE')
        THEN format('%s.%I', relnamespace::regnamespace, relname) END AS leaf
      FROM pg_class WHERE oid = ANY ($1::oid[])`,
    [[...new Set(found.map(({ part }) => part))]],
  );
  return parts.map(({ oid, leaf }) => {
    const own = found.filter(({ part }) => part === oid);
    const list = (item: (row: Found) => string) => quoteText(`{"${own.map(item).join('","')}"}`);
    return pg`${leaf ?? doomed.relation}
      WHERE tableoid = ${quoteText(oid)}::oid AND ctid = ANY (${list(({ place }) => place)}::tid[])
        AND ctid::text || ${digestOf(doomed)} = ANY (${list(({ place, digest }) => place + digest)}::text[])`;
  });
}

/** Fails at once if a writer has one of the rows: to wait for it while holding others could deadlock. */
export const lockBatch = (batch: Batch) =>
  joinPg(
    batch.map((rows) => pg`SELECT FROM ${rows} FOR UPDATE NOWAIT;`),
    "\n",
  );

/** `then` is an expression that is worked out once the rows have been picked, and before their triggers fire. */
export async function deleteBatch(connection: Connection, batch: Batch, then = pg`NULL`): Promise<number> {
  const steps = batch.map((rows, place) => pg`gone_${place} AS (DELETE FROM ${rows} RETURNING 1)`);
  const gone = joinPg(
    batch.map((_, place) => pg`TABLE gone_${place}`),
    " UNION ALL ",
  );
  return Number(
    (
      await connection.query(
        pg`WITH ${steps} SELECT count(*), CASE WHEN count(*) > 0 THEN ${then} END FROM (${gone}) AS gone`,
      )
    )[0]?.count,
  );
}
