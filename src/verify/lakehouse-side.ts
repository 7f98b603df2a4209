import { anyRow } from "../archive/any-row.ts";
import { inSlices } from "../archive/claims.ts";
import { BOOKKEEPING, outputsOf } from "../archive/definition.ts";
import type { ArchiveState } from "../archive/state.ts";
import { isUnapplied } from "../archive/state.ts";
import { OWN } from "../archive/statements/subject.ts";
import { eventColumns } from "../history/system-columns.ts";
import type { Row } from "../lakehouse/lakehouse.ts";
import type { Project } from "../project.ts";
import { id, join, literal, perEngine, qualified, type Sql, sql } from "../sql/fragment.ts";
import { cast, typed } from "../sql/functions.ts";
import type { Column } from "../sql/types.ts";
import { type ComparedColumn, lakehouseRowHash, lakehouseRowText } from "../values/checksum.ts";
import { inRange, type OpenRange, segmentNumber } from "../values/ranges.ts";
import { valueText } from "../values/text.ts";
import { lakehouseTotals, type Totals, toTotals } from "../values/totals.ts";
import type { LakehouseCopies } from "./judge.ts";
import type { Values } from "./postgres-side.ts";
import { inShares } from "./ranges.ts";
import { type Grid, type Segment, shareOf } from "./segments.ts";

export type LakehouseSide = ReturnType<typeof lakehouseSide>;

export interface Compared {
  state: ArchiveState;
  columns: readonly ComparedColumn[];
  /** Absent only for a RollUp without a bucket column, whose one segment has open ends. */
  time: Column | undefined;
  /** Events have turned up behind the cursor, so any of them may be unapplied. */
  late: boolean;
  /** A condition on an archived row. */
  isInherited: Sql;
}

/** Queries over an archive and its history. */
export function lakehouseSide(project: Project, { state, columns, time, late, isInherited }: Compared) {
  const { definition } = state;
  const query = async (statement: Sql) => (await project.lakehouse()).query(statement, project);
  const outputs = outputsOf(project.config.lakehouse, definition.table);
  const archive = qualified(outputs.archive);
  const history = qualified(state.history);
  const event = eventColumns(definition.system);
  const text = lakehouseRowText(columns);
  const hash = lakehouseRowHash(text);
  const clock = time ? id(time.name) : sql`NULL`;
  const isHeld = sql`(${OWN.run} IS NULL OR ${OWN.held} AND NOT (${isInherited}))`;
  const newestColumn = Math.max(...definition.columns.map(({ since }) => since));
  const lacksColumn = sql`${id(BOOKKEEPING.generation)} < ${literal(newestColumn)}`;
  const within = (range: OpenRange) => inRange(time, range);

  function slice({ slices }: Grid): Sql {
    if (!slices) return sql`0`;
    const [start, width] = [literal(BigInt(slices.start) * 1_000_000n), literal(BigInt(slices.seconds) * 1_000_000n)];
    return perEngine({
      databricks: sql`(unix_micros(${cast(clock, "TIMESTAMP")}) - ${start}) DIV ${width}`,
      duckdb: sql`(epoch_us(${clock}) - ${start}) // ${width}`,
    });
  }
  const bucket = (grid: Grid) => sql`(${slice(grid)}) * ${literal(grid.spread)} + ${hash} % ${literal(grid.spread)}`;

  function inBuckets(grid: Grid, buckets: readonly number[]): Sql {
    const where = sql`${within(grid)} AND ${bucket(grid)} IN (${join(buckets.map(literal))})`;
    const { modulus, least, most } = shareOf(grid);
    const inShare = sql`${hash} % ${literal(modulus)} BETWEEN ${literal(least)} AND ${literal(most)}`;
    return grid.share ? sql`${where} AND ${inShare}` : where;
  }

  const scan = (where: Sql) => sql`SELECT * FROM ${archive} WHERE ${where}`;
  async function totals(part: Sql, conditions: readonly Sql[]) {
    const from = sql`
      (
        ${join(conditions.map(scan), "\nUNION ALL\n")}
      ) AS archived
    `;
    return toTotals(await query(lakehouseTotals({ line: text, from, by: { part: cast(part, "BIGINT") } })));
  }
  const hashList = (hashes: readonly string[]) => join(hashes.map((each) => literal(BigInt(each))));

  return {
    expressions: { hash, within, isInherited },

    async segmentTotals(segments: readonly Segment[]): Promise<Totals> {
      const found: Totals = new Map();
      let first = 0;
      for (const slice of inSlices(segments)) {
        for (const [part, total] of await totals(segmentNumber(time, slice), inShares(time, slice)))
          found.set(first + part, total);
        first += slice.length;
      }
      return found;
    },

    bucketTotals: (grid: Grid) => totals(bucket(grid), [within(grid)]),

    /** What the archive and the history hold of each row of some buckets, by the row's hash. */
    async copies(grid: Grid, buckets: readonly number[]): Promise<Map<string, LakehouseCopies>> {
      const where = inBuckets(grid, buckets);
      const isWaiting = late ? sql`TRUE` : isUnapplied(state);
      // Under a key, an event also displaces the other rows of its key, which have the same time.
      const displaced =
        definition.key && time
          ? sql`${clock} IN (SELECT ${clock} FROM ${history} WHERE ${within(grid)} AND ${isWaiting})`
          : sql`FALSE`;
      const flag = (condition: Sql) => sql`CASE WHEN ${condition} THEN 1 ELSE 0 END`;
      const rows = await query(sql`
        SELECT
          ${cast(sql`row_hash`, "STRING")} AS row_hash,
          sum(archive) AS archive, sum(inherited) AS inherited, sum(held) AS held, sum(adds - removes) AS history, sum(removes) AS removes,
          sum(unapplied) AS unapplied, count(added_at) - count(DISTINCT added_at) AS replays, max(older_in) AS older_in
        FROM (
          SELECT
            ${hash} AS row_hash, 1 AS archive, ${flag(isInherited)} AS inherited, ${flag(isHeld)} AS held, 0 AS adds, 0 AS removes,
            ${flag(displaced)} AS unapplied, ${typed(null, "BIGINT")} AS added_at,
            CASE WHEN ${lacksColumn} THEN ${cast(slice(grid), "BIGINT")} END AS older_in
          FROM ${archive} WHERE ${where}
          UNION ALL
          SELECT
            ${hash}, 0, 0, 0, ${flag(event.adds)}, ${flag(event.removes)},
            ${flag(isWaiting)}, CASE WHEN ${event.adds} AND ${event.xid} <> 0 THEN ${event.lsn} END, NULL
          FROM ${history} WHERE ${where}
        ) AS sides
        GROUP BY row_hash
      `);
      const copiesOf = (row: Row): LakehouseCopies => ({
        archive: Number(row.archive),
        inherited: Number(row.inherited),
        held: Number(row.held),
        history: Number(row.history),
        removes: Number(row.removes),
        unapplied: Number(row.unapplied),
        replays: Number(row.replays),
        olderIn: row.older_in === null ? undefined : Number(row.older_in),
      });
      return new Map(rows.map((row) => [String(row.row_hash), copiesOf(row)]));
    },

    /** The hashes of the rows that the view has in some buckets. Under a key it has each once. */
    async viewed(grid: Grid, buckets: readonly number[]): Promise<Set<string>> {
      const rows = await query(sql`
        SELECT ${cast(hash, "STRING")} AS row_hash FROM ${qualified(outputs.current)} WHERE ${inBuckets(grid, buckets)}
      `);
      return new Set(rows.map((row) => String(row.row_hash)));
    },

    async values(grid: Grid, hashes: readonly string[]): Promise<Map<string, Values>> {
      const texts = columns.map(({ name, type }, index) => sql`${valueText(id(name), type)} AS ${id(`v${index}`)}`);
      const rows = await query(sql`
        SELECT DISTINCT ${cast(hash, "STRING")} AS row_hash, ${join(texts)}
        FROM ${archive} WHERE ${within(grid)} AND ${hash} IN (${hashList(hashes)})
      `);
      const named = (row: Values) =>
        columns.map((column, index) => [column.postgresName ?? column.name, row[`v${index}`]]);
      return new Map(rows.map((row) => [String(row.row_hash), Object.fromEntries(named(row))]));
    },

    /** Whether the present history has any of the rows that were the first to be archived in a range. */
    hasOldest(range: OpenRange): Promise<boolean> {
      const first = sql`(SELECT min(${OWN.run}) FROM ${archive} WHERE ${within(range)} AND ${OWN.run} > 0)`;
      return anyRow(project, archive, sql`${within(range)} AND ${OWN.run} = ${first} AND NOT (${isInherited})`);
    },

    /** Every event in the history that removes a row. */
    async removals(): Promise<number> {
      return Number((await query(sql`SELECT count(*) AS n FROM ${history} WHERE ${event.removes}`))[0]?.n);
    },
  };
}
