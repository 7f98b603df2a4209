import { inPostgres } from "../lakets/session.ts";
import { id, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import { decimalDigits, isInteger } from "../sql/types.ts";
import { sameName } from "../text.ts";
import type { Restoring } from "./plan.ts";

/** Each column's sequence: that of an identity, or one whose next value is its whole default. */
const SEQUENCES = pg`
  SELECT attname::text AS column, seqrelid::regclass::text AS sequence, seqincrement > 0 AS rises,
    has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT') AS "isGranted"
  FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
  JOIN pg_sequence ON NOT seqcycle AND CASE WHEN attidentity = ''
    THEN pg_get_expr(adbin, adrelid) = format('nextval(%L::regclass)', seqrelid::regclass)
    ELSE seqrelid = pg_get_serial_sequence($1::oid::regclass::text, attname)::regclass END
  WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped`;

interface Numbered {
  column: string;
  sequence: Pg;
  rises: boolean;
  isGranted: boolean;
}

/**
 * Moves the table's sequences past every value in the archive, within the restored range or not, so that a new database
 * gives out no number again. One that is past them stays.
 */
export function advanceSequences(
  { project, source, state, pinned }: Restoring,
  warn: (message: string) => void,
): Promise<void> {
  return inPostgres(project, async (connection) => {
    for (const { column, sequence, rises, isGranted } of await connection.query<Numbered>(SEQUENCES, [source.oid])) {
      const archived = state.definition.columns.find(({ name }) => sameName(name, column));
      if (!archived || !(isInteger(archived.type) || decimalDigits(archived.type))) continue;
      const end = rises ? sql`max(${id(archived.name)})` : sql`min(${id(archived.name)})`;
      const [found] = await (await project.lakehouse()).query(
        sql`SELECT ${cast(end, "STRING")} AS last FROM ${pinned.archive}`,
        project,
      );
      if (!found?.last) continue;
      if (!isGranted) {
        warn(
          `This role may not set the sequence ${sequence}. Unless it is past ${found.last}, it gives ${column} values that archived rows have.`,
        );
        continue;
      }
      await connection.query(
        pg`SELECT setval(seqrelid, least(greatest($2::numeric, seqmin), seqmax)::int8) FROM ${sequence}, pg_sequence
          WHERE seqrelid = $1::regclass AND ($2::numeric - last_value) * sign(seqincrement)::int >= is_called::int`,
        [sequence, found.last],
      );
    }
  });
}
