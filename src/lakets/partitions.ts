import type { Connection } from "../lakebase/lakebase.ts";
import { joinPg, type Pg, pg, quoteName, quoteText } from "../sql/postgres.ts";
import type { Source } from "./catalog.ts";
import { type Lease, listLeases } from "./leases.ts";

/** A table that holds a source's own rows: a partition that is not re-heated, or a RollUp's one table. */
export interface Partition {
  oid: string;
  /** Quoted, with its schema. It may have partitions of its own. */
  relation: Pg;
  /** Its bare name. */
  name: string;
  /** Its bounds, as ISO times in UTC with six decimals. An end that is open, or beyond the years 1 to 9999, has none. */
  from: string | null;
  to: string | null;
  /** True of the rows that belong in it, in the table or in the shadow. */
  condition: Pg;
  /** It takes the rows that no other partition does, and those without a time. */
  isDefault: boolean;
  /** False if it, or a part of it, is in another schema than the table: LakeTS' trigger passes over such rows. */
  mirrored: boolean;
  /** A grant on the table does not cover its partitions. Without one of its own, it is read through the table. */
  isReadable: boolean;
  /** LakeTS' record under its name, which is how retention finds it. */
  record: { id: number; status: string } | null;
  /** A free name for the view that keeps retention off it during a backfill, and whether it has such a view. */
  hold: Pg;
  held: boolean;
}

/** Times that sort as text: ISO in UTC, with `START` for all before the year 1, and `END` for all after 9999. */
export interface Span {
  from: string;
  to: string;
}
export const START = "";
export const END = "~";

/** The comment on a partition that holds only late rows, once LakeTS' record of it has stopped saying `dropped`. */
export const LATE_MARK = "coldtier: late rows of a dropped chunk";

/** A child of the table, as Postgres' catalog has it. */
export interface Child extends Span {
  partition: Partition;
  lease: Lease | undefined;
  markedLate: boolean;
  /** Which ends are MINVALUE and MAXVALUE, and so leave nothing to a default partition. */
  unbounded: { from: boolean; to: boolean };
}

export const asIsoText = (time: Pg) => pg`to_char((${time})::timestamptz, 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')`;

export const asSpanEnd = (time: Pg) => pg`
  CASE WHEN (${time})::timestamptz < '0001-01-01Z' THEN ${quoteText(START)} WHEN (${time})::timestamptz >= '10000-01-01Z' THEN ${quoteText(END)}
    ELSE ${asIsoText(time)} END`;

/** Each hold, and the table that it holds. A hold's name has an OID, which a dump and restore leaves behind. */
export const HOLDS = pg`
  SELECT DISTINCT refobjid AS held, format('%s.%I', hold.relnamespace::regnamespace, hold.relname) AS view
  FROM pg_class AS hold
  JOIN pg_rewrite ON ev_class = hold.oid
  JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid AND refclassid = 'pg_class'::regclass
  WHERE hold.relkind = 'v' AND hold.relname LIKE '\\_coldtier\\_hold\\_%' AND refobjid <> hold.oid`;

/** The table $1 and all beneath it, each with the table's own child that it is part of. */
export const FAMILY = pg`
  family(oid, child) AS (
    SELECT $1::oid, NULL::oid
    UNION ALL
    SELECT inhrelid, coalesce(child, inhrelid) FROM family JOIN pg_inherits ON inhparent = family.oid AND NOT inhdetachpending
  )`;

// This opens no partition. pg_partition_tree and pg_get_partition_constraintdef would lock every one.
const CHILDREN = pg`
  WITH RECURSIVE ${FAMILY}, members AS (
    SELECT coalesce(child, oid) AS oid,
      bool_and(relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = $1::oid)) AS mirrored
    FROM family JOIN pg_class USING (oid) WHERE child IS NOT NULL OR relkind = 'r' GROUP BY 1
  )
  SELECT part.oid::text, format('%s.%I', relnamespace::regnamespace, relname) AS relation, relname::text AS name, mirrored,
    bound[1] AS low, bound[2] AS high, coalesce(spec = 'DEFAULT', false) AS "isDefault",
    ${asSpanEnd(pg`coalesce(bound[1], '-infinity')`)} AS from, ${asSpanEnd(pg`coalesce(bound[2], 'infinity')`)} AS to,
    format('%s.%I', relnamespace::regnamespace, concat(hold, (
      SELECT '_' || left(md5(random()::text), 8) FROM pg_class WHERE relname = hold AND relnamespace = part.relnamespace))) AS hold,
    part.oid IN (SELECT held FROM (${HOLDS}) AS holds) AS held, has_table_privilege(part.oid, 'SELECT') AS "isReadable",
    coalesce(obj_description(part.oid, 'pg_class') = ${quoteText(LATE_MARK)}, false) AS "markedLate"
  FROM members JOIN pg_class AS part USING (oid), pg_get_expr(relpartbound, 0) AS spec,
    regexp_match(spec, $$FROM \\((?:'([^']*)'|MINVALUE)\\) TO \\((?:'([^']*)'|MAXVALUE)\\)$$) AS bound,
    CAST('_coldtier_hold_' || part.oid AS name) AS hold
  ORDER BY coalesce(bound[1], '-infinity')::timestamptz, bound[1] IS NOT NULL`;

type Row = Span &
  Pick<Partition, "oid" | "relation" | "name" | "isDefault" | "mirrored" | "hold" | "held" | "isReadable"> & {
    low: string | null;
    high: string | null;
    markedLate: boolean;
  };

const RECORDED_NAME = pg`substr(chunk_name, length($2::text) + 2)::name`;

const NAMED = pg`
  SELECT ${RECORDED_NAME}::text AS name, id::int, status
  FROM lakets._chunk_metadata WHERE chronotable_id = $1 AND ${RECORDED_NAME}::text = ANY ($3::text[]) ORDER BY status <> 'dropped'`;

/** Oldest first, re-heated ones included. */
export async function listChildren(connection: Connection, source: Source): Promise<Child[]> {
  const rows = await connection.query<Row>(CHILDREN, [source.oid]);
  const leases = new Map((await listLeases(connection)).map((lease) => [lease.partition, lease]));
  const named =
    source.kind === "chronotable"
      ? await connection.query<{ name: string; id: number; status: string }>(NAMED, [
          source.id,
          source.schema,
          rows.map(({ name }) => name),
        ])
      : [];
  const records = new Map(named.map(({ name, ...record }) => [name, record]));
  const time = quoteName(String(source.time));

  return rows.map(({ from, to, low, high, markedLate, ...own }) => {
    let condition = source.kind === "rollup" ? pg`true` : between(time, { low, high });
    if (own.isDefault) condition = outside(time, rows);
    const record = records.get(own.name) ?? null;
    return {
      from,
      to,
      markedLate,
      unbounded: { from: low === null, to: high === null },
      lease: leases.get(own.relation),
      partition: { ...own, from: isoOf(from), to: isoOf(to), condition, record },
    };
  });
}

export const isoOf = (end: string) => (end === START || end === END ? null : end);

type Bounds = Pick<Row, "low" | "high">;

function between(time: Pg, { low, high }: Bounds): Pg {
  const tests = [low ? pg`${time} >= ${quoteText(low)}` : [], high ? pg`${time} < ${quoteText(high)}` : []].flat();
  return pg`(${joinPg([pg`${time} IS NOT NULL`, ...tests], " AND ")})`;
}

/** Neighbours are joined, so that thousands of chunks make one test. */
function outside(time: Pg, rows: readonly Row[]): Pg {
  const runs: Bounds[] = [];
  for (const { low, high } of rows.filter((row) => !row.isDefault)) {
    const last = runs.at(-1);
    if (last && last.high === low) last.high = high;
    else runs.push({ low, high });
  }
  return pg`(NOT (${joinPg([pg`false`, ...runs.map((run) => between(time, run))], " OR ")}))`;
}
