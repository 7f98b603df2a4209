import type { Connection } from "../lakebase/lakebase.ts";
import { joinPg, type Pg, pg } from "../sql/postgres.ts";

// The gate's own triggers stay on, and so do foreign keys.
const ROW_TRIGGERS = pg`
  SELECT format('ALTER TABLE ONLY %s DISABLE TRIGGER %I;', relid, tgname) AS off,
    format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I;', relid, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname) AS on
  FROM pg_partition_tree($1::regclass) JOIN pg_trigger ON tgrelid = relid
  WHERE isleaf AND tgtype & 1 = 1 AND tgenabled IN ('O', 'A') AND NOT tgisinternal AND tgname <> 'coldtier_watch'
  UNION
  SELECT format('ALTER TABLE ONLY %s DISABLE TRIGGER %I;', tgrelid::regclass, tgname),
    format('ALTER TABLE ONLY %s ENABLE TRIGGER %I;', tgrelid::regclass, tgname)
  FROM pg_trigger WHERE tgrelid = $1::regclass AND tgname = 'coldtier_read_only' AND tgenabled = 'O'`;

/** Writes to a partition without its row triggers. Call it in a transaction: other writers wait until that ends. */
export async function withoutRowTriggers<T>(connection: Connection, partition: Pg, work: () => Promise<T>): Promise<T> {
  await connection.script(pg`LOCK TABLE ${partition} IN SHARE ROW EXCLUSIVE MODE; SET CONSTRAINTS ALL IMMEDIATE`);
  const triggers = await connection.query<Record<"off" | "on", Pg>>(ROW_TRIGGERS, [partition]);
  const turn = (state: "off" | "on") =>
    connection.script(joinPg([pg`SELECT;`, ...triggers.map((each) => each[state])], "\n"));
  await turn("off");
  const result = await work();
  await turn("on");
  return result;
}
