import type { Traces } from "../archive/feeder.ts";
import { findInstalled } from "../lakebase/install.ts";
import type { Source } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { type Pg, pg } from "../sql/postgres.ts";

/** What Postgres notes of a column that it adds with one value for all rows, until it rewrites them. The mirror adds the shadow's so. */
const notedIn = (relation: Pg) => pg`(
  SELECT min((attmissingval::text::text[])[1]) FROM pg_attribute
  WHERE (attrelid = ${relation} OR attrelid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = ${relation}))
    AND attname = name AND atthasmissing
  HAVING count(DISTINCT attmissingval::text) = 1)`;

/** Those of a history's columns that are not known to be one of the traced ones. */
export function mayBeAdded(traces: Traces, source: Source, names: readonly string[]): string[] {
  const numberIn = ({ columns }: Traces, wanted: string) => columns.find(({ name }) => name === wanted)?.number;
  return names.filter((name) => traces.oid !== source.oid || numberIn(traces, name) !== numberIn(source, name));
}

/** For each of these columns, the one value that Postgres gave the table's old rows, if it gave one. */
export function readFills(project: Project, source: Source, names: readonly string[]): Promise<Map<string, string>> {
  return inPostgres(project, async (connection) => {
    const rewritten = (await findInstalled(connection))?.isCurrent
      ? pg`coldtier.rewritten_fill($1::oid, name)`
      : pg`NULL`;
    const rows = await connection.query<{ name: string; fill: string | null }>(
      pg`SELECT name::text, coalesce(${notedIn(pg`$1::oid`)}, ${notedIn(pg`$2::oid`)}, ${rewritten}) AS fill FROM unnest($3::name[]) AS name`,
      [source.oid, source.shadow?.oid ?? null, names],
    );
    return new Map(rows.flatMap(({ name, fill }) => (fill === null ? [] : [[name, fill]])));
  });
}
