import { type Comments, ITSELF } from "../archive/statements/labels.ts";
import { messageOf } from "../errors.ts";
import type { Histories } from "../history/discover.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { listSources, readFeedStatus } from "../lakets/catalog.ts";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";

const NAMESAKES = pg`
  SELECT oid::text FROM pg_class WHERE lower(relname) = $1 AND relkind = 'r' AND relpersistence = 'p'`;

const COMMENTS = pg`
  SELECT NULL AS name, obj_description($1::oid, 'pg_class') AS comment
  UNION ALL (
    SELECT attname::text, col_description(attrelid, attnum) FROM pg_attribute
    WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)`;

/** Postgres' comments on a table and its columns. Undefined where it cannot be asked, or has no one such table. */
export async function readSourceComments(project: Project, histories: Histories): Promise<Comments | undefined> {
  if (!project.config.lakebase) return undefined;
  try {
    return await (await project.lakebase()).withConnection(async (connection) => {
      const [oid, rival] = await candidatesFor(connection, histories);
      if (!oid || rival) return undefined;
      const rows = await connection.query<{ name: string | null; comment: string | null }>(COMMENTS, [oid]);
      return new Map(rows.map(({ name, comment }) => [name ?? ITSELF, comment ?? ""]));
    });
  } catch (error) {
    project.signal?.throwIfAborted();
    // For any other table, the search for its feeder has warned of this.
    if (histories.kind === "plain") {
      const message = `Cannot ask Postgres for the table's comments. ${messageOf(error)}`;
      project.notify({ kind: "warning", table: histories.table, message });
    }
    return undefined;
  }
}

/** A history does not name its table's schema, so among namesakes it is the one that the feed reads. */
async function candidatesFor(connection: Connection, { table, kind }: Histories): Promise<string[]> {
  if (kind !== "plain") {
    const sources = (await listSources(connection)).filter((source) => source.table === table);
    return sources.filter(({ synced }) => synced || sources.length === 1).map(({ oid }) => oid);
  }
  const oids = (await connection.query<{ oid: string }>(NAMESAKES, [table])).map(({ oid }) => oid);
  const feed = oids.length > 1 ? await readFeedStatus(connection) : "absent";
  return typeof feed === "string" ? oids : oids.filter((oid) => feed.has(oid));
}
