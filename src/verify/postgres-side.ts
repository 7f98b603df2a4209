import type { Connection } from "../lakebase/lakebase.ts";
import { readableRelation } from "../lakets/chunks.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import type { Partition } from "../lakets/partitions.ts";
import { joinPg, type Pg, pg, quoteName, quoteText } from "../sql/postgres.ts";
import { type ComparedColumn, postgresRowHash, postgresRowText } from "../values/checksum.ts";
import type { OpenRange } from "../values/ranges.ts";
import { postgresTotals, QUICK_CHECKSUM, type Totals, toTotals } from "../values/totals.ts";
import { type Grid, holderOf, type Segment, shareOf } from "./segments.ts";

export type Values = Record<string, string | null>;
export type PostgresSide = ReturnType<typeof postgresSide>;

/** Queries over a table and its shadow. `query` gives all of them the same snapshot. */
export function postgresSide(query: Connection["query"], source: Mirrored, columns: readonly ComparedColumn[]) {
  const text = postgresRowText(columns);
  const hash = postgresRowHash(text);
  const shadow = source.shadow.relation;

  const bucket = ({ slices, spread }: Grid) => {
    const seconds = pg`floor(extract(epoch FROM ${timeOf(source)}::timestamptz))::int8`;
    const slice = slices ? pg`(${seconds} - ${slices.start}) / ${slices.seconds}` : pg`0`;
    return pg`${slice} * ${spread} + ${hash} % ${spread}`;
  };
  const totals = async (relation: Pg, part: Pg, where: Pg, checksum?: Pg): Promise<Totals> =>
    toTotals(await query(postgresTotals({ line: text, from: pg`${relation} WHERE ${where}`, by: { part } }, checksum)));
  const rowsOf = (partition: Partition) => readableRelation(source, partition);
  const bothSides = (segment: Segment, select: (side: Pg) => Pg) => [
    pg`${select(pg`false`)} FROM ${shadow}`,
    ...[holderOf(segment) ?? []].flat().map((partition) => pg`${select(pg`true`)} FROM ${rowsOf(partition)}`),
  ];

  return {
    /** By position in `segments`, which leave no gap. `table` compares with `shadowForTable`, and `shadow` with the archive. */
    async segmentTotals(segments: readonly Segment[]) {
      const { part, where, edges } = cutInto(source, segments);
      // The clock keeps Postgres from folding the subquery in, and writing the text twice. OFFSET 0 would cost its workers.
      const statement = postgresTotals({
        line: text,
        from: pg`${shadow} WHERE ${where}`,
        by: { part },
        kept: { clock: pg`clock_timestamp()` },
        also: [pg`${QUICK_CHECKSUM} AS quick`],
      });
      const inShadow = await query(statement, [edges]);
      const table: Totals = new Map();
      for (const [index, segment] of segments.entries()) {
        const partition = holderOf(segment);
        if (!partition) continue;
        const own = await totals(rowsOf(partition), pg`0`, within(source, segment), QUICK_CHECKSUM);
        for (const total of own.values()) table.set(index, total);
      }
      return { table, shadowForTable: toTotals(inShadow, "quick"), shadow: toTotals(inShadow) };
    },

    async bucketTotals(segment: Segment, grid: Grid) {
      const partition = holderOf(segment);
      const of = (relation: Pg) => totals(relation, bucket(grid), within(source, grid));
      return { table: partition ? await of(rowsOf(partition)) : (new Map() as Totals), shadow: await of(shadow) };
    },

    /** How often each row of some buckets is in the table and in the shadow, by the row's hash. */
    async copies(segment: Segment, grid: Grid, buckets: readonly number[]) {
      const { modulus, least, most } = shareOf(grid);
      const inShare = grid.share ? pg`${hash} % ${modulus} BETWEEN ${least} AND ${most}` : pg`true`;
      const where = pg`WHERE ${within(source, grid)} AND ${bucket(grid)} = ANY ($1::int8[]) AND ${inShare}`;
      const sides = bothSides(
        segment,
        (side) => pg`SELECT ${hash} AS hash, ${bucket(grid)} AS bucket, ${side} AS in_table`,
      );
      const rows = await query<{ hash: string; bucket: number; table: number; shadow: number }>(
        pg`SELECT hash, min(bucket)::int AS bucket,
           count(*) FILTER (WHERE in_table)::int AS table, count(*) FILTER (WHERE NOT in_table)::int AS shadow
         FROM (${joinPg(
           sides.map((side) => pg`${side} ${where}`),
           " UNION ALL ",
         )}) AS sides GROUP BY hash`,
        [buckets],
      );
      return new Map(rows.map(({ hash, ...copies }) => [hash, copies]));
    },

    async values(segment: Segment, grid: Grid, hashes: readonly string[]): Promise<Map<string, Values>> {
      const texts = source.columns.map((column) => pg`${column.quoted}::text`);
      const where = pg`WHERE ${within(source, grid)} AND ${hash} = ANY ($1::int8[])`;
      const sides = bothSides(segment, () => pg`SELECT ${hash} AS hash, to_jsonb(ARRAY[${texts}]) AS texts`);
      const statement = joinPg(
        sides.map((side) => pg`(${side} ${where})`),
        " UNION ",
      );
      const rows = await query<{ hash: string; texts: (string | null)[] }>(statement, [hashes]);
      const named = (values: (string | null)[]) => source.columns.map(({ name }, index) => [name, values[index]]);
      return new Map(rows.map((row) => [row.hash, Object.fromEntries(named(row.texts))]));
    },
  };
}

const timeOf = (source: Mirrored) => quoteName(String(source.time));

export function within(source: Mirrored, { from, to, holdsNulls }: OpenRange): Pg {
  const bound = (operator: Pg, time: string | null) =>
    time ? pg`${timeOf(source)} ${operator} ${quoteText(time)}::timestamptz` : pg`true`;
  const bounds = pg`${bound(pg`>=`, from)} AND ${bound(pg`<`, to)}`;
  return holdsNulls && from ? pg`(${bounds} OR ${timeOf(source)} IS NULL)` : bounds;
}

/** For segments that leave no gap: the position of a row's segment, and the condition that it has one. `edges` is the parameter $1. */
export function cutInto(source: Mirrored, segments: readonly Segment[]) {
  const edges = segments.slice(1).map(({ from }) => String(from));
  const { to = null, holdsNulls } = segments.at(-1) ?? {};
  return {
    edges,
    part: pg`coalesce(width_bucket(${edges.length > 0 ? timeOf(source) : pg`NULL`}::timestamptz, $1::timestamptz[]), ${edges.length})`,
    where: within(source, { from: segments[0]?.from ?? null, to, holdsNulls }),
  };
}
