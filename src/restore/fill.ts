import { comparedColumns } from "../archive/compared.ts";
import { ColdtierError } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { refuseQueued } from "../lakets/mirror.ts";
import type { Partition } from "../lakets/partitions.ts";
import { withoutRowTriggers } from "../lakets/quiet.ts";
import { type Pg, pg, quoteName } from "../sql/postgres.ts";
import { postgresRowText, sameTotal, type Total } from "../values/checksum.ts";
import { postgresTotals, QUICK_CHECKSUM } from "../values/totals.ts";
import { ROW_VERSION } from "../verify/held.ts";
import { within } from "../verify/postgres-side.ts";
import type { Piece, Restoring } from "./plan.ts";
import { swapIn } from "./swap.ts";

/** Postgres has a change to the piece that the staged rows do not show. */
export const MOVED_ON = new ColdtierError({
  code: "RESTORE_PENDING",
  kind: "check",
  message: "Postgres has rows there that the archive has yet to get.",
});

export interface Filled {
  table: number;
  shadow: number;
}

interface Filling {
  piece: Piece;
  partition: Partition;
  staged: Pg;
  /** The staged table takes the place of the partition, which is empty. */
  swaps: boolean;
  /** The shadow's rows that are NULL in one of these columns are written anew. */
  blanked: readonly string[];
}

/**
 * Gives a partition and the shadow the `staged` rows that each lacks, with no row trigger firing. Call it in a
 * transaction. It throws `MOVED_ON` unless both then have just those rows.
 */
export async function fillPiece(
  connection: Connection,
  { project, source, state }: Restoring,
  { piece, partition, staged, swaps, blanked }: Filling,
): Promise<Filled> {
  const columns = comparedColumns(project, source, state.definition);
  const keyed = columns.filter(({ name }) => state.definition.key?.includes(name));
  const line = postgresRowText(columns);
  const names = source.columns.map(({ quoted }) => quoted);
  const inPiece = (relation: Pg) => pg`${relation} WHERE ${within(source, piece)}`;
  const [table, shadow] = [partition.relation, source.shadow.relation];

  const countOf = async (rows: Pg) => Number((await connection.query(pg`SELECT count(*) AS n FROM ${rows}`))[0]?.n);
  async function totalOf(relation: Pg): Promise<Total> {
    const [row] = await connection.query(postgresTotals({ line, from: inPiece(relation) }, QUICK_CHECKSUM));
    return { rows: Number(row?.n), checksum: String(row?.checksum) };
  }

  /** Inserts the copies that `to`, which has so many `rows`, has fewer of than `from`. */
  async function copy(from: Pg, to: Pg, rows: number): Promise<number> {
    const generated = await connection.query<{ name: Pg }>(
      pg`SELECT quote_ident(attname) AS name FROM pg_attribute WHERE attrelid = $1::regclass AND attgenerated <> ''`,
      [to],
    );
    const written = names.filter((each) => !generated.some(({ name }) => name === each));
    const lacking = pg`(
        SELECT *, row_number() OVER (PARTITION BY _coldtier_line) AS _coldtier_copy
        FROM (SELECT ${names}, (${line}) COLLATE "C" AS _coldtier_line FROM ${inPiece(from)}) AS lines
      ) AS wanted LEFT JOIN (
        SELECT (${line}) COLLATE "C" AS _coldtier_line, count(*) AS _coldtier_copies FROM ${inPiece(to)} GROUP BY 1
      ) AS held USING (_coldtier_line)
      WHERE _coldtier_copy > coalesce(_coldtier_copies, 0)`;
    const [added] = await connection.query(pg`
      WITH added AS (
        INSERT INTO ${to} (${written}) OVERRIDING SYSTEM VALUE
        SELECT ${written} FROM ${rows === 0 ? inPiece(from) : lacking} RETURNING 1)
      SELECT count(*) AS n FROM added`);
    return Number(added?.n);
  }

  /** The table's row takes the place of the staged one with its key, in the shadow too. */
  async function letTableWin(): Promise<void> {
    const key = postgresRowText(keyed);
    const lacks = (text: Pg, relation: Pg, outer: Pg) =>
      pg`NOT EXISTS (SELECT FROM (SELECT ${text} AS text FROM ${inPiece(relation)}) AS others WHERE others.text = ${outer})`;
    const keysOf = (relation: Pg) => pg`(SELECT ${key} AS key FROM ${inPiece(relation)}) AS keys`;
    if ((await countOf(pg`${keysOf(table)} WHERE ${lacks(key, staged, pg`keys.key`)}`)) > 0) throw MOVED_ON;
    await connection.script(pg`
      WITH taken AS (DELETE FROM ${staged} WHERE (${key}) IN (SELECT key FROM ${keysOf(table)}) RETURNING ${line} AS line)
      DELETE FROM ${inPiece(shadow)} AND (${line}) IN (SELECT line FROM taken WHERE ${lacks(line, table, pg`taken.line`)})`);
    await copy(table, staged, 0);
  }

  /** The shadow's rows, once the blank ones have gone. */
  async function countShadow(): Promise<number> {
    const [now] = await connection.query(
      pg`SELECT count(*) AS n, coalesce(sum(${ROW_VERSION}), 0)::text AS versions FROM ${inPiece(shadow)}`,
    );
    if (Number(now?.n) !== piece.rows.shadow || now?.versions !== piece.versions) throw MOVED_ON;
    const blanks = columns
      .filter(({ name }) => blanked.includes(name))
      .map(({ postgresName, name }) => quoteName(postgresName ?? name));
    if (blanks.length === 0) return piece.rows.shadow;
    await connection.script(pg`DELETE FROM ${inPiece(shadow)} AND num_nulls(${blanks}) > 0`);
    return countOf(inPiece(shadow));
  }

  /** `wanted` is the staged rows' total, if that is known. */
  async function fillShadow(rows: number, wanted?: Total): Promise<number> {
    if (rows === 0) return copy(staged, shadow, 0);
    const total = wanted ?? (await totalOf(staged));
    if (sameTotal(await totalOf(shadow), total)) return 0;
    const added = await copy(staged, shadow, rows);
    // Under a key that is not unique, the shadow also has the rows that lost theirs.
    if (keyed.length === 0 && rows + added !== total.rows) throw MOVED_ON;
    return added;
  }

  if (swaps) {
    const added = await fillShadow(await countShadow());
    if (!(await swapIn(project, connection, source, partition, staged))) throw MOVED_ON;
    await refuseQueued(connection, source);
    return { table: piece.rows.archive, shadow: added };
  }
  return withoutRowTriggers(connection, table, async () => {
    const [inTable, inShadow] = [await countOf(inPiece(table)), await countShadow()];
    if (keyed.length > 0 && inTable > 0) await letTableWin();
    const wanted = await totalOf(staged);
    const added = await copy(staged, table, inTable);
    if (!sameTotal(await totalOf(table), wanted)) throw MOVED_ON;
    await refuseQueued(connection, source);
    return { table: added, shadow: await fillShadow(inShadow, wanted) };
  });
}
