import type { Traces } from "../archive/feeder.ts";
import { hasCode } from "../errors.ts";
import { asIfInstalled } from "../lakebase/install.ts";
import type { Source } from "../lakets/catalog.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { type Pg, pg, quoteText } from "../sql/postgres.ts";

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
    async function read(fill: Pg, wanted: readonly string[]) {
      const rows = await connection.query<{ name: string; fill: string | null }>(
        pg`SELECT name::text, ${fill} AS fill FROM unnest($1::name[]) AS name`,
        [wanted],
      );
      return rows.flatMap(({ name, fill }) => (fill === null ? [] : [[name, fill] as const]));
    }
    const table = pg`${quoteText(source.oid)}::oid`;
    const shadow = pg`${quoteText(source.shadow?.oid ?? "0")}::oid`;
    const noted = new Map(await read(pg`coalesce(${notedIn(table)}, ${notedIn(shadow)})`, names));
    const rest = source.columns.filter((each) => each.default && names.includes(each.name) && !noted.has(each.name));
    if (rest.length === 0) return noted;
    const installed = await asIfInstalled(project, connection);
    const wanted = rest.map(({ name }) => name);
    // A role that may not install the schema has only Postgres' own note to go by.
    const rewritten = await installed(() => read(pg`coldtier.rewritten_fill(${table}, name)`, wanted)).catch((error) =>
      hasCode(error, "LAKEBASE_DENIED") ? [] : Promise.reject(error),
    );
    return new Map([...noted, ...rewritten]);
  });
}
