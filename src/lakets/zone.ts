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

const timeTypeOf = ({ columns, time }: Source) => columns.find(({ name }) => name === time)?.baseType;

export const isZoneless = (source: Source) => timeTypeOf(source) !== "timestamptz";

export const isDated = (source: Source) => timeTypeOf(source) === "date";

/** A bound of a partition, which coldtier reads in UTC, as the instant that LakeTS records for it. */
export const instantOf = (source: Source, bound: string) => asInstant(source, pg`${quoteText(bound)}::timestamptz`);

/** The same, of an expression. */
export const asInstant = (source: Source, bound: Pg) =>
  isZoneless(source) ? pg`(${bound} AT TIME ZONE 'UTC' AT TIME ZONE ${zoneOf(source)})` : bound;

/** The inverse, for the time of the table or of one of its RollUps. */
export const boundOf = (source: Source, instant: Pg, of = source) =>
  isZoneless(of) ? pg`((${instant}) AT TIME ZONE ${zoneOf(source)} AT TIME ZONE 'UTC')` : instant;

// In summer time the grid does not fall on midnight, and a chunk of dates begins with the day on which it falls.

/** An end of a chunk that LakeTS has recorded, as the bound of its partition. */
export const chunkBoundOf = (source: Source, instant: Pg) =>
  isDated(source) ? pg`date_trunc('day', ${boundOf(source, instant)})` : boundOf(source, instant);

/** An instant of the chunk that holds this time of the table. */
export const instantIn = (source: Source, time: Pg) =>
  asInstant(source, isDated(source) ? pg`(${time} + interval '23:59:59.999999')` : time);

/** The start of the chunk of this width that LakeTS would make for an instant. */
export const onGrid = (source: Source, width: Pg, instant: Pg) =>
  pg`date_bin(${width}, ${instant}, timestamp '2000-01-01' AT TIME ZONE ${zoneOf(source)})`;
