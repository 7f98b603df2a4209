import { ColdtierError } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { MARKER_COLUMN } from "../marker-column.ts";
import { pg, quoteText } from "../sql/postgres.ts";
import { sameName } from "../text.ts";
import { readFeedStatus, type Shadow } from "./catalog.ts";
import type { Mirrored } from "./mirror.ts";

/** The feed reads a plain table itself, so it is its own shadow. Like a RollUp, it is one chunk. */
export const isPlain = ({ oid, shadow }: Mirrored) => oid === shadow.oid;

const NAMESAKES = pg`
  SELECT own.oid::text, nspname::text AS schema, relname::text AS name, format('%I.%I', nspname, relname) AS relation,
    relreplident = 'f' AS "fullIdentity", (
      SELECT json_agg(json_build_object(
        'name', attname, 'quoted', quote_ident(attname), 'type', format_type(atttypid, atttypmod), 'default', NULL,
        'baseType', (SELECT typname FROM pg_type WHERE oid = coalesce(nullif(declared.typbasetype, 0), atttypid))) ORDER BY attnum)
      FROM pg_attribute JOIN pg_type AS declared ON declared.oid = atttypid
      WHERE attrelid = own.oid AND attnum > 0 AND NOT attisdropped AND attname <> ${quoteText(MARKER_COLUMN)}) AS columns
  FROM pg_class AS own JOIN pg_namespace ON pg_namespace.oid = relnamespace
  WHERE relkind = 'r' AND relpersistence = 'p' AND lower('lb_' || relname || '_history') IN ($1, $2)`;

/** The table behind a plain history, whose name leaves the schema out. Of several, the one that the feed carries. */
export async function findPlain(
  connection: Connection,
  { table, history, time: archivedTime = "" }: { table: string; history: string; time?: string | undefined },
): Promise<Mirrored | undefined> {
  const values = [history.toLowerCase().replace(/_\d+$/, ""), `lb_${table}_history`];
  const all = await connection.query<Shadow & { schema: string; name: string }>(NAMESAKES, values);
  if (all.length === 0) return undefined;
  const feed = await readFeedStatus(connection);
  const fed = all.filter(({ oid }) => typeof feed !== "string" && feed.has(oid));
  const [own] = [fed, all, all.filter((each) => each.fullIdentity)].find((choice) => choice.length === 1) ?? [];
  if (!own) {
    throw new ColdtierError({
      code: "AMBIGUOUS_TABLE",
      table,
      message: `Its history could be that of ${all.map((each) => each.relation).join(" or ")}.`,
      hint: "Give all but the one that feeds it another name.",
    });
  }
  const time = own.columns.find(({ name }) => sameName(name, archivedTime))?.name ?? null;
  return {
    ...own,
    table,
    kind: "rollup",
    id: 0,
    time,
    registeredTime: time,
    synced: true,
    mirror: null,
    shadow: { ...own, isAligned: true },
    retention: null,
  };
}
