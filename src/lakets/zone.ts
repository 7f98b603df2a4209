import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg, quoteText } from "../sql/postgres.ts";
import type { Source } from "./catalog.ts";

// LakeTS cuts chunks and buckets, and reads a zoneless time, in its session's zone. coldtier's sessions are in UTC.

/** The database's own zone, unless none of the table's chunks lies on its grid. */
const zoneOf = ({ id }: Source) => pg`(
  SELECT CASE WHEN NOT bool_or(date_bin(chunk_interval, range_start, timestamp '2000-01-01' AT TIME ZONE reset_val) = range_start)
    THEN 'UTC' ELSE reset_val END
  FROM pg_settings LEFT JOIN (lakets._chronotable_registry AS entry JOIN lakets._chunk_metadata ON chronotable_id = entry.id)
    ON entry.id = ${id} AND extract(month FROM chunk_interval) + extract(year FROM chunk_interval) = 0
  WHERE pg_settings.name = 'TimeZone' GROUP BY reset_val)`;

/** An expression that puts the rest of the transaction in LakeTS' zone. */
export const enterZone = (source: Source) => pg`set_config('TimeZone', ${zoneOf(source)}, true)`;

export const LEAVE_ZONE = pg`SET LOCAL TimeZone = 'UTC';`;

/** Calls LakeTS as its own jobs would. It needs a transaction. */
export async function callLakeTs(connection: Connection, source: Source, call: Pg): Promise<void> {
  await connection.script(pg`SELECT ${enterZone(source)}; SELECT ${call}; ${LEAVE_ZONE}`);
}

export const isZoneless = ({ columns, time }: Source) =>
  columns.find(({ name }) => name === time)?.baseType !== "timestamptz";

/** A bound of a partition, which coldtier reads in UTC, as the instant that LakeTS records for it. */
export const instantOf = (source: Source, bound: string) => asInstant(source, pg`${quoteText(bound)}::timestamptz`);

/** The same, of an expression. */
export const asInstant = (source: Source, bound: Pg) =>
  isZoneless(source) ? pg`(${bound} AT TIME ZONE 'UTC' AT TIME ZONE ${zoneOf(source)})` : bound;

/** The inverse, for the time of the table or of one of its RollUps. */
export const boundOf = (source: Source, instant: Pg, of = source) =>
  isZoneless(of) ? pg`((${instant}) AT TIME ZONE ${zoneOf(source)} AT TIME ZONE 'UTC')` : instant;
