import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import type { Source } from "./catalog.ts";

// Which column of its ChronoTable a RollUp's column is, under whatever name. Postgres works that out for a view.

const VIEW = pg`pg_temp.coldtier_lineage`;

// The view's own columns are the last in its rule.
const ORIGINS = pg`
  WITH entries AS (
    SELECT found, place - max(place) OVER () + relnatts AS number
    FROM pg_rewrite JOIN pg_class ON pg_class.oid = ev_class,
      regexp_matches(ev_action::text, ':resorigtbl (\\d+) :resorigcol (\\d+)', 'g') WITH ORDINALITY AS each (found, place)
    WHERE ev_class = $1::regclass)
  SELECT own.attname::text AS name, origin.attrelid::text AS relation, origin.attname::text AS origin
  FROM entries
  JOIN pg_attribute AS own ON (own.attrelid, own.attnum) = ($1::regclass, number)
  JOIN pg_attribute AS origin ON (origin.attrelid, origin.attnum) = (found[1]::oid, found[2]::int2)`;

/** The query names something that is gone, or that this role cannot find. */
const isUnreadable = ({ code }: { code?: string }) => code?.startsWith("42");

/** For each column that the RollUp's query passes on unchanged, its name at the source. Undefined if a query fails. */
export async function originsOf(
  connection: Connection,
  sources: readonly Source[],
  rollup: Source,
): Promise<Map<string, string> | undefined> {
  const [entry] = await connection.query<{ text: Pg }>(
    pg`SELECT rtrim(query_text, E'; \\n\\r\\t') AS text FROM lakets._rollup_registry WHERE id = $1`,
    [rollup.id],
  );
  const isCreated = await connection
    .script(pg`CREATE OR REPLACE VIEW ${VIEW} AS SELECT * FROM (${entry?.text ?? pg`SELECT`}\n) AS own`)
    .then(
      () => true,
      (error) => (isUnreadable(error) ? false : Promise.reject(error)),
    );
  if (!isCreated) return undefined;
  const columns = await connection
    .query<Record<"name" | "relation" | "origin", string>>(ORIGINS, [VIEW])
    .finally(() => connection.script(pg`DROP VIEW ${VIEW}`));

  const others = sources.filter((each) => each.oid !== rollup.oid);
  const origins = new Map<string, string>();
  for (const { name, relation, origin } of columns) {
    const beneath = others.find(({ oid, kind }) => oid === relation && kind === "rollup");
    const further = beneath && (await originsOf(connection, others, beneath));
    if (beneath && !further) return undefined;
    const first = further ? further.get(origin) : origin;
    if (first) origins.set(name, first);
  }
  return origins;
}
