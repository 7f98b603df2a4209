import { ColdtierError } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Partition } from "../lakets/partitions.ts";
import { withoutRowTriggers } from "../lakets/quiet.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import { postgresRowText, type Total } from "../values/checksum.ts";
import { comparedColumns } from "../verify/columns.ts";
import { quickChecksum, within } from "../verify/postgres-side.ts";
import { sameTotal } from "../verify/segments.ts";
import type { Piece, Restoring } from "./plan.ts";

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

/**
 * Gives a partition and the shadow the `staged` rows that each lacks, with no row trigger firing. Call it in a
 * transaction. It throws `MOVED_ON` unless both then have just those rows.
 */
export function fillPiece(
  connection: Connection,
  { project, source, state }: Restoring,
  { piece, partition, staged }: { piece: Piece; partition: Partition; staged: Pg },
): Promise<Filled> {
  const columns = comparedColumns(project, source, state.definition.columns);
  const keyed = columns.filter(({ name }) => state.definition.key?.includes(name));
  const line = postgresRowText(columns);
  const names = source.columns.map(({ quoted }) => quoted);
  const inPiece = (relation: Pg) => pg`${relation} WHERE ${within(source, piece)}`;
  const [table, shadow] = [partition.relation, source.shadow.relation];

  const countOf = async (rows: Pg) => Number((await connection.query(pg`SELECT count(*) AS n FROM ${rows}`))[0]?.n);
  async function totalOf(relation: Pg): Promise<Total> {
    const [row] = await connection.query(
      pg`SELECT count(*) AS n, ${quickChecksum(line)} AS checksum FROM ${inPiece(relation)}`,
    );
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

  return withoutRowTriggers(connection, table, async () => {
    const [inTable, inShadow] = [await countOf(inPiece(table)), await countOf(inPiece(shadow))];
    if (inShadow !== piece.rows.shadow) throw MOVED_ON;
    if (keyed.length > 0 && inTable > 0) await letTableWin();

    if (inTable + inShadow === 0) {
      // The staged rows have the archive's checksum, and the table's own column types.
      const filled = { table: await copy(staged, table, 0), shadow: await copy(staged, shadow, 0) };
      if (filled.table !== piece.rows.archive || filled.shadow !== filled.table) throw MOVED_ON;
      return filled;
    }
    const wanted = await totalOf(staged);
    const filled = { table: await copy(staged, table, inTable), shadow: 0 };
    if (!sameTotal(await totalOf(table), wanted)) throw MOVED_ON;
    if (inShadow > 0 && sameTotal(await totalOf(shadow), wanted)) return filled;
    filled.shadow = await copy(staged, shadow, inShadow);
    // Under a key that is not unique, the shadow also has the rows that lost theirs.
    if (keyed.length === 0 && inShadow + filled.shadow !== wanted.rows) throw MOVED_ON;
    return filled;
  });
}
