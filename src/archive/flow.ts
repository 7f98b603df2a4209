import { command } from "../command.ts";
import type { Source } from "../lakets/catalog.ts";
import { asIsoText } from "../lakets/partitions.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { join, literal, type Sql, sql } from "../sql/fragment.ts";
import { cast, ordinal, typed } from "../sql/functions.ts";
import { pg } from "../sql/postgres.ts";
import { step, type TableAt, withSteps, wrapped } from "../sql/query.ts";
import type { Column } from "../sql/types.ts";
import type { Range } from "../time.ts";
import { inRanges, segmentNumber } from "../values/ranges.ts";
import { joined } from "../values/spans.ts";
import { inSlices } from "./claims.ts";
import { timeColumnOf } from "./definition.ts";
import type { ArchiveState } from "./state.ts";
import { isUnapplied } from "./state.ts";
import { notedTransactions } from "./statements/kinds.ts";
import { BEGINNING, subjectOf } from "./statements/subject.ts";

// What a history says of ranges in which the table is no longer the truth.

export interface Flow {
  /** Inserts less deletes, and the events that the archive has yet to apply. */
  net: number;
  unapplied: number;
  /** The deletes, but for those that `erase` made, or that were kept and whose rows it may have taken since. */
  deletes: number;
  erased: number;
  /** The net deletes of transactions that began after the chunk was dropped. Only a pruner can have made those. */
  purged: number;
}

/** A range, with the transactions that began after it was dropped: so many, from the id past `xid` on. */
export interface Dropped extends Range {
  since?: { xid: number; transactions: number } | undefined;
}

// LakeTS records no time for a drop, but its record of the chunk is a row version, which names its transaction.
const DROPS = pg`
  SELECT ${asIsoText(pg`range_start + (range_end - range_start) / 2`)} AS middle, xmin::text::float8 AS xid, age(xmin) AS transactions
  FROM lakets._chunk_metadata WHERE chronotable_id = $1 AND status = 'dropped' AND isfinite(range_start) AND isfinite(range_end)`;

export async function withDrops(project: Project, source: Source, ranges: readonly Range[]): Promise<Dropped[]> {
  type Drop = { middle: string; xid: number; transactions: number };
  const drops = await inPostgres(project, (connection) => connection.query<Drop>(DROPS, [source.id]));
  return ranges.map(({ from, to }) => ({ from, to, since: drops.find(({ middle }) => from <= middle && middle < to) }));
}

/** Ends in the relation `placed`: the events of these ranges. Transaction ids wrap around, and the feed writes them signed. */
function placedSteps(project: Project, state: ArchiveState, ranges: readonly Dropped[], drained?: TableAt): Sql[] {
  const subject = subjectOf(project.config.lakehouse, state.definition, drained ?? { table: state.history });
  const { event, history, positionType } = subject;
  const time = timeColumnOf(state.definition) as Column;
  const drops = ranges.map(
    ({ since }, place) => sql`(${join([place, since?.xid ?? 0, since?.transactions ?? 0].map(literal))})`,
  );
  const erasers = state.erasure?.cursor
    ? sql`SELECT _coldtier_xid AS eraser FROM ${notedTransactions(subject)}`
    : sql`SELECT ${typed(null, "BIGINT")} AS eraser`;
  const placed = step(
    sql`placed`,
    sql`
      SELECT part, xid, lsn, place_in_history, sign, is_new, eraser IS NOT NULL AS erases,
        eraser IS NULL AND xid <> 0 AND (${cast(sql`xid`, "BIGINT")} - dropper + 8589934592) % 4294967296 BETWEEN 1 AND later AS is_after
      FROM (
        SELECT
          ${segmentNumber(time, ranges)} AS part,
          ${event.xid} AS xid,
          ${event.lsn} AS lsn,
          ${subject.event.sign} AS sign,
          ${ordinal(event.position, positionType)} AS place_in_history,
          ${isUnapplied(state)} AS is_new
        FROM ${history}
        WHERE ${inRanges(time, joined(ranges))}
      ) AS events
      JOIN (VALUES ${wrapped(drops)}) AS drops (place, dropper, later) ON place = part
      LEFT JOIN (${erasers}) AS erasers ON eraser = xid
    `,
  );
  return [placed];
}

/** The ranges must be in order, and not overlap. */
export async function readFlows(
  project: Project,
  state: ArchiveState,
  ranges: readonly Dropped[],
  drained?: TableAt,
): Promise<Flow[]> {
  const flows: Flow[] = [];
  for (const slice of inSlices(ranges)) {
    const totals = sql`
      SELECT
        part, sum(sign) AS net, count_if(is_new) AS unapplied, count_if(sign < 0 AND NOT erases) AS deletes, count_if(erases) AS erased,
        greatest(-sum(CASE WHEN is_after THEN sign ELSE 0 END), 0) AS purged
      FROM placed
      GROUP BY part
    `;
    const rows = await (await project.lakehouse()).query(
      withSteps(placedSteps(project, state, slice, drained), totals),
      project,
    );
    for (const place of slice.keys()) {
      const row = rows.find(({ part }) => Number(part) === place);
      const read = (name: keyof Flow) => Number(row?.[name] ?? 0);
      flows.push({
        net: read("net"),
        unapplied: read("unapplied"),
        deletes: read("deletes"),
        erased: read("erased"),
        purged: read("purged"),
      });
    }
  }
  return flows;
}

const MOST_RUNS = 10;

/** The commands that bring back what was deleted from these ranges after their drops, or from a WAL position on. */
export async function recoverCommands(
  project: Project,
  state: ArchiveState,
  ranges: readonly Dropped[],
  since: "their drops" | bigint,
) {
  const { log } = subjectOf(project.config.lakehouse, state.definition);
  const runs = sql`
    SELECT DISTINCT run
    FROM ${log} AS runs
    JOIN placed ON place_in_history > read_from AND place_in_history <= reached
    WHERE may_remove AND generation = ${literal(state.definition.generation)} AND reached > ${typed(state.erasure?.cursor ?? BEGINNING, "BIGINT")}
      AND sign < 0 AND ${since === "their drops" ? sql`is_after` : sql`coalesce(lsn, 0) >= ${literal(since)}`}
    ORDER BY run DESC
    LIMIT ${literal(MOST_RUNS)}
  `;
  const statement = withSteps(placedSteps(project, state, inSlices(ranges)[0] ?? []), runs);
  const rows = await (await project.lakehouse()).query(statement, project);
  return rows.map(({ run }) => command(project, "refresh", state.definition.table, "--recover", String(run)));
}
