import { join, nothing, type Sql, sql, word } from "../sql/fragment.ts";
import { type Pg, pg, quoteName } from "../sql/postgres.ts";
import { lakehouseChecksum, postgresChecksum, type Total } from "./checksum.ts";

// The queries that count rows and add up their checksums, as the columns `n` and `checksum`.

interface Totalling<Text> {
  /** A row's text, and all that follows FROM. */
  line: Text;
  from: Text;
  /** The result has a row for each combination of these, which it has under their names. */
  by?: Record<string, Text>;
  /** Further aggregates. They can read `line`, and the values that are `kept`. */
  also?: Text[];
  kept?: Record<string, Text>;
}

export function lakehouseTotals({ line, from, by = {}, also = [], kept = {} }: Totalling<Sql>): Sql {
  const groups = Object.keys(by).map(word);
  const values = Object.entries({ ...by, ...kept, line }).map(([name, value]) => sql`${value} AS ${word(name)}`);
  return sql`
    SELECT ${join([...groups, sql`count(*) AS n`, sql`${lakehouseChecksum(sql`line`)} AS checksum`, ...also])}
    FROM (
      SELECT
        ${join(values, ",\n")}
      FROM ${from}
    ) AS lines
    ${groups.length > 0 ? sql`GROUP BY ${join(groups)}` : nothing}
  `;
}

/** Postgres' own 64-bit hash takes a tenth of MD5's time. No other engine has it, so it only compares table and shadow. */
export const QUICK_CHECKSUM = pg`sum(hashtextextended(line COLLATE "C", 0))::text`;

export function postgresTotals(
  { line, from, by = {}, also = [], kept = {} }: Totalling<Pg>,
  checksum = postgresChecksum(pg`line`),
): Pg {
  const groups = Object.keys(by).map(quoteName);
  const values = Object.entries({ ...by, ...kept, line }).map(([name, value]) => pg`${value} AS ${quoteName(name)}`);
  return pg`
    SELECT ${[...groups, pg`count(*) AS n`, pg`${checksum} AS checksum`, ...also]}
    FROM (SELECT ${values} FROM ${from}) AS lines
    ${groups.length > 0 ? pg`GROUP BY ${groups}` : pg``}`;
}

/** By the number of a segment or a bucket. One without rows is absent. */
export type Totals = Map<number, Total>;

/** For a result that is grouped by `part`. */
export function toTotals(rows: readonly Record<string, unknown>[], checksum = "checksum"): Totals {
  return new Map(rows.map((row) => [Number(row.part), { rows: Number(row.n), checksum: String(row[checksum]) }]));
}
