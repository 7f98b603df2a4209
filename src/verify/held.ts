import { inSlices } from "../archive/claims.ts";
import { comparedColumns } from "../archive/compared.ts";
import { outputsOf, timeColumnOf } from "../archive/definition.ts";
import type { ArchiveState } from "../archive/state.ts";
import { OWN } from "../archive/statements/subject.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { join, literal, nothing, qualified, type Sql, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { pg, quoteName, quoteText } from "../sql/postgres.ts";
import { all } from "../sql/query.ts";
import type { Column } from "../sql/types.ts";
import type { Range } from "../time.ts";
import {
  type ComparedColumn,
  lakehouseRowHash,
  lakehouseRowText,
  postgresRowHash,
  postgresRowText,
  sameTotal,
} from "../values/checksum.ts";
import { inRange, inRanges, segmentNumber } from "../values/ranges.ts";
import { joined, overlaps } from "../values/spans.ts";
import { lakehouseTotals, postgresTotals, toTotals } from "../values/totals.ts";
import { within } from "./postgres-side.ts";

// Whether an archive holds what a shadow has in ranges of which the archive may rightly have more.

/** The shadow's rows of one range in 256 pages. Their count and the sum of their `xmin` tell if any has changed. */
export interface Batch {
  firstPage: number;
  rows: number;
  versions: bigint;
}

export const PAGES_PER_BATCH = 256;

/** Their bounds make a statement of about 60 kB. */
const RANGES_PER_SCAN = 1000;

export const ROW_VERSION = pg`xmin::text::int8`;

/** Adds their sum to a query for totals. */
export const VERSIONS = { kept: { version: ROW_VERSION }, also: [pg`sum(version)::text AS versions`] };

export interface Held {
  range: Range;
  /** The shadow's rows, and those of them that the archive does not hold. */
  rows: number;
  unheld: number;
  batches: Batch[];
}

/** In Postgres, for ranges in order and without overlap: the condition that a row is in one, and the position of that. */
export function placing(source: Mirrored, ranges: readonly Range[]) {
  const edges = ranges.flatMap(({ from, to }) => [quoteText(from), quoteText(to)]);
  const bucket = pg`width_bucket(${quoteName(String(source.time))}::timestamptz, ARRAY[${edges}]::timestamptz[])`;
  const span = within(source, { from: ranges[0]?.from ?? null, to: ranges.at(-1)?.to ?? null });
  return {
    where: joined(ranges).length > 1 ? pg`${span} AND ${bucket} % 2 = 1` : span,
    part: ranges.length > 1 ? pg`${bucket} / 2` : pg`0::int`,
  };
}

/**
 * Matches each of the shadow's rows with an archived one, or with a sealed one if `sealedOnly`. Equal rows count as
 * one under a key, and where one is sealed. The ranges must be in order, and not overlap.
 */
export async function matchShadow(
  project: Project,
  source: Mirrored,
  state: ArchiveState,
  ranges: readonly Range[],
  { sealedOnly = false } = {},
): Promise<Held[]> {
  if (ranges.length === 0) return [];
  const columns = comparedColumns(project, source, state.definition);
  const found = ranges.map((range) => ({ range, rows: 0, unheld: 0, checksum: 0n, batches: [] as Batch[] }));
  for (const slice of inSlices(found, RANGES_PER_SCAN)) {
    const { where, part } = placing(
      source,
      slice.map(({ range }) => range),
    );
    // The first three bytes of a ctid number its 256 pages.
    const survey = postgresTotals({
      line: postgresRowText(columns),
      from: pg`${source.shadow.relation} WHERE ${where}`,
      by: { part, pages: pg`substr(tidsend(ctid), 1, 3)` },
      ...VERSIONS,
    });
    const statement = pg`SELECT *, encode(pages, 'hex') AS hex FROM (${survey}) AS batches`;
    for (const row of await inPostgres(project, (connection) => connection.query<Record<string, string>>(statement))) {
      const own = slice[Number(row.part)] as (typeof found)[number];
      own.rows += Number(row.n);
      own.checksum += BigInt(String(row.checksum));
      const firstPage = Number.parseInt(String(row.hex), 16) * PAGES_PER_BATCH;
      own.batches.push({ firstPage, rows: Number(row.n), versions: BigInt(String(row.versions)) });
    }
  }

  const archived = archiveSide(project, state, columns, sealedOnly);
  for (const slice of inSlices(found.filter(({ rows }) => rows > 0))) {
    const totals = await archived.totals(slice.map(({ range }) => range));
    const differing = slice.filter(
      ({ rows, checksum }, place) => !sameTotal(totals.get(place), { rows, checksum: String(checksum) }),
    );
    if (differing.length > 0) await matchRows(project, source, archived, differing);
  }
  return found;
}

function archiveSide(
  project: Project,
  { definition, sealing }: ArchiveState,
  columns: readonly ComparedColumn[],
  sealedOnly: boolean,
) {
  const time = timeColumnOf(definition) as Column;
  const text = lakehouseRowText(columns);
  function isSealed(ranges: readonly Range[]): Sql {
    const sealed = (sealing?.ranges ?? []).filter((each) => ranges.some((range) => overlaps(each, range)));
    const tests = sealed.map((each) => sql`${inRange(time, each)} AND coalesce(${OWN.run}, 0) <= ${literal(each.run)}`);
    return sql`(${join([sql`FALSE`, ...tests], " OR ")})`;
  }
  const rowsIn = (ranges: readonly Range[]) => sql`
    ${qualified(outputsOf(project.config.lakehouse, definition.table).archive)}
    WHERE ${all(inRanges(time, joined(ranges)), sealedOnly ? isSealed(ranges) : nothing)}
  `;
  return {
    columns,
    async totals(ranges: readonly Range[]) {
      const part = cast(segmentNumber(time, ranges), "INT");
      const statement = lakehouseTotals({ line: text, from: rowsIn(ranges), by: { part } });
      return toTotals(await (await project.lakehouse()).query(statement, project));
    },
    /** For COPY. */
    async hashes(ranges: readonly Range[]) {
      const standsForAll = definition.key ? sql`TRUE` : sql`coalesce(${isSealed(ranges)}, FALSE)`;
      const line = sql`concat_ws(chr(9), ${cast(lakehouseRowHash(text), "STRING")}, ${cast(standsForAll, "STRING")})`;
      return (await project.lakehouse()).stream(sql`SELECT ${line} AS line FROM ${rowsIn(ranges)}`, project);
    },
  };
}

/** Row by row, in Postgres. A range that has changed since its batches were counted is not held at all. */
async function matchRows(
  project: Project,
  source: Mirrored,
  archived: ReturnType<typeof archiveSide>,
  surveyed: Held[],
) {
  const ranges = surveyed.map(({ range }) => range);
  const { where, part } = placing(source, ranges);
  const unheld = pg`CASE WHEN stands_for_all THEN 0 ELSE greatest(n - coalesce(copies, 0), 0) END`;
  const rows = await inPostgres(project, async (connection) => {
    await connection.script(pg`CREATE TEMP TABLE coldtier_archived (hash int8, stands_for_all bool)`);
    try {
      await connection.copy(pg`pg_temp.coldtier_archived (hash, stands_for_all)`, await archived.hashes(ranges));
      await connection.script(pg`ANALYZE pg_temp.coldtier_archived`);
      return await connection.query(pg`
        SELECT part, sum(n) AS n, sum(versions)::text AS versions, sum(${unheld}) AS unheld
        FROM (
          SELECT ${part} AS part, ${postgresRowHash(postgresRowText(archived.columns))} AS hash,
            count(*) AS n, sum(${ROW_VERSION}) AS versions
          FROM ${source.shadow.relation} WHERE ${where} GROUP BY 1, 2) AS shadow
        LEFT JOIN (SELECT hash, count(*) AS copies, bool_or(stands_for_all) AS stands_for_all FROM pg_temp.coldtier_archived GROUP BY hash) AS held USING (hash)
        GROUP BY part`);
    } finally {
      await connection.script(pg`DROP TABLE pg_temp.coldtier_archived`).catch(() => {});
    }
  });
  for (const [place, own] of surveyed.entries()) {
    const row = rows.find((each) => Number(each.part) === place);
    const isSame =
      Number(row?.n) === own.rows &&
      row?.versions === String(own.batches.reduce((sum, { versions }) => sum + versions, 0n));
    own.unheld = isSame ? Number(row?.unheld) : own.rows;
  }
}
