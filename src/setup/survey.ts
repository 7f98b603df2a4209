import type { Connection } from "../lakebase/lakebase.ts";
import { listSources, readFeedStatus, type Source } from "../lakets/catalog.ts";
import { outlineChunks } from "../lakets/chunks.ts";
import { pg, quoteName } from "../sql/postgres.ts";

/** What `init` writes of one table. */
export interface FoundTable {
  table: string;
  synced: boolean;
  time?: string | undefined;
  key?: string[] | undefined;
}

// To coldtier NULL equals NULL, so an index that lets NULLs repeat proves nothing.
const UNIQUE_KEYS = pg`
  SELECT json_agg(attname ORDER BY place) AS key
  FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY AS part(number, place)
  JOIN pg_attribute ON attrelid = $1::oid AND attnum = number
  WHERE indrelid = $1::oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL AND place <= indnkeyatts
  GROUP BY indexrelid, indisprimary, indnullsnotdistinct
  HAVING indnullsnotdistinct OR bool_and(attnotnull)
  ORDER BY indisprimary DESC, count(*), indexrelid`;

/** LakeTS' tables with their settings, and whether a feed has been started in the database. */
export async function surveyLakebase(connection: Connection): Promise<{ tables: FoundTable[]; hasFeed: boolean }> {
  const tables = new Map<string, FoundTable>();
  for (const source of await listSources(connection)) {
    const { table, synced } = source;
    if (tables.get(table)?.synced || (source.kind === "rollup" && !synced)) continue;
    const time = source.columns.find((column) => column.name === source.time)?.name;
    tables.set(table, { table, synced, time, key: await provenKey(connection, source) });
  }
  return { tables: [...tables.values()], hasFeed: (await readFeedStatus(connection)) !== "absent" };
}

async function provenKey(connection: Connection, source: Source): Promise<string[] | undefined> {
  const keys = (await connection.query<{ key: string[] }>(UNIQUE_KEYS, [source.oid])).map((row) => row.key);
  // LakeTS' own index on a RollUp spans the measures too.
  const key = keys.find((each) => each.includes(String(source.time)) && each.length < source.columns.length);
  if (!key || !source.shadow) return key;
  // An index says nothing of the chunks that were dropped before it was built.
  if ((await outlineChunks(connection, source)).every((chunk) => chunk.state === "hot")) return key;
  const repeats = await connection.query(
    pg`SELECT FROM ${source.shadow.relation} GROUP BY ${key.map(quoteName)} HAVING count(*) > 1 LIMIT 1`,
  );
  return repeats.length === 0 ? key : undefined;
}
