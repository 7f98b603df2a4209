import { ColdtierError } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg } from "../sql/postgres.ts";

/** How the comment of a table that `reheat --into` made begins. `erase` finds such copies by it. */
export const copyComment = (table: string) => `coldtier: rows of ${JSON.stringify(table)}`;

const LONGEST_NAME = 63;

/** `name` or `schema.name`, read as Postgres would, and quoted. It refuses one that is taken. */
export async function freeTableName(connection: Connection, given: string): Promise<Pg> {
  const refuse = (
    cause: string,
    hint = 'Write name or schema.name, with "double quotes" around a part that needs them.',
  ) =>
    new ColdtierError({
      code: "BAD_TABLE_NAME",
      kind: "usage",
      message: `--into ${JSON.stringify(given)} ${cause}.`,
      hint,
    });
  const [parsed] = await connection
    .query<{ parts: string[] }>(pg`SELECT parse_ident($1) AS parts`, [given])
    .catch((error) => {
      throw /^22/.test(error.code) ? refuse("is not a table's name") : error;
    });
  const [name = "", schema, ...more] = parsed?.parts.toReversed() ?? [];
  if (more.length > 0) throw refuse("is not a table's name");
  if (Buffer.byteLength(name) > LONGEST_NAME)
    throw refuse(`is longer than Postgres' ${LONGEST_NAME} bytes`, "Choose a shorter name.");

  const [found] = await connection.query<{ relation: Pg; schema: string; taken: boolean }>(
    pg`SELECT format('%I.%I', nspname, $1::text) AS relation, nspname::text AS schema,
        EXISTS (SELECT FROM pg_class WHERE relnamespace = own.oid AND relname = $1::text::name)
          OR EXISTS (SELECT FROM pg_type WHERE typnamespace = own.oid AND typname = $1::text::name AND typcategory <> 'A') AS taken
      FROM pg_namespace AS own WHERE nspname = coalesce($2::text, current_schema())`,
    [name, schema ?? null],
  );
  if (!found) throw refuse("is in a schema that does not exist", "Create the schema, or name another.");
  if (["lakets", "lakets_cdf", "coldtier"].includes(found.schema))
    throw refuse(`is in ${found.schema}, which is not for your own tables`, "Name another schema.");
  if (found.taken) throw tableExists(found.relation);
  return found.relation;
}

export const tableExists = (relation: string) =>
  new ColdtierError({
    code: "TABLE_EXISTS",
    kind: "usage",
    message: `${relation} exists, and --into never replaces anything.`,
    hint: "Choose another name.",
  });
