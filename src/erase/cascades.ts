import type { Connection } from "../lakebase/lakebase.ts";
import { joinPg, type Pg, pg } from "../sql/postgres.ts";
import type { Doomed } from "./batches.ts";

/** Rows of another table that a foreign key deletes or changes with the erased ones. */
export interface Cascade {
  /** With its schema, and quoted where Postgres needs it. */
  table: string;
  action: "delete" | "update";
  /** Null where the role may not count them. */
  rows: number | null;
}

interface Reference extends Pick<Cascade, "action"> {
  child: Pg;
  childColumns: Pg;
  /** The table, or one of its partitions. */
  parent: Pg;
  parentColumns: Pg;
  isReadable: boolean;
}

const nameOf = (oid: Pg) =>
  pg`(SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = ${oid})`;

const listOf = (relation: Pg, numbers: Pg) => pg`(
  SELECT string_agg(quote_ident(attname), ', ' ORDER BY array_position(${numbers}, attnum))
  FROM pg_attribute WHERE attrelid = ${relation} AND attnum = ANY (${numbers}))`;

const REFERENCES = pg`
  SELECT ${nameOf(pg`conrelid`)} AS child, ${listOf(pg`conrelid`, pg`conkey`)} AS "childColumns",
    ${nameOf(pg`confrelid`)} AS parent, ${listOf(pg`confrelid`, pg`confkey`)} AS "parentColumns",
    CASE confdeltype WHEN 'c' THEN 'delete' ELSE 'update' END AS action,
    has_table_privilege(conrelid, 'SELECT') AND NOT row_security_active(conrelid) AS "isReadable"
  FROM pg_constraint
  WHERE contype = 'f' AND conparentid = 0 AND confdeltype IN ('c', 'n', 'd')
    AND $1::regclass IN (confrelid, pg_partition_root(confrelid))
  ORDER BY 1, conname`;

export const listReferences = (connection: Connection, relation: Pg) =>
  connection.query<Reference>(REFERENCES, [relation]);

/** Follows the foreign keys from these rows, for as long as they reach more. */
export async function countCascades(
  connection: Connection,
  doomed: Pick<Doomed, "relation" | "where">,
): Promise<Cascade[]> {
  const reached = new Map<string, Cascade & { ways: Pg[] }>();
  const waiting = [doomed];
  for (const { relation, where } of waiting) {
    for (const { child, action, parent, isReadable, ...key } of await listReferences(connection, relation)) {
      const way = pg`(${key.childColumns}) IN (SELECT ${key.parentColumns} FROM ${parent} WHERE ${where})`;
      const before = reached.get(action + child);
      const ways = [...(before?.ways ?? []), way];
      const [found] = isReadable
        ? await connection.query(pg`SELECT count(*) FROM ${child} WHERE ${joinPg(ways, " OR ")}`)
        : [];
      const rows = found ? Number(found.count) : null;
      if (rows === (before?.rows ?? 0)) continue;
      reached.set(action + child, { table: child, action, rows, ways });
      if (rows && action === "delete") waiting.push({ relation: child, where: way });
    }
  }
  return [...reached.values()].map(({ ways, ...cascade }) => cascade);
}
