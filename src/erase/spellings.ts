import { outputsOf } from "../archive/definition.ts";
import type { ArchiveState } from "../archive/state.ts";
import { findHistories } from "../history/discover.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { SourceColumn } from "../lakets/catalog.ts";
import type { Project } from "../project.ts";
import { id, qualified, type Sql, sql, type TableName } from "../sql/fragment.ts";
import { type Pg, pg, quoteText } from "../sql/postgres.ts";
import { sameName } from "../text.ts";
import { copyRows } from "../values/copy-rows.ts";
import { copyLine } from "../values/text.ts";

// A value means what it means to Postgres' `=`. The lakehouse compares text by its bytes, so where equal values can be
// spelt differently, as in citext, Postgres picks the equal ones out of all the spellings that any tier has.

const LINES_PER_BATCH = 100_000;

/** Every tier compares these by value, or they have one spelling. */
export const PLAIN = [
  "bool",
  "int2",
  "int4",
  "int8",
  "float4",
  "float8",
  "bytea",
  "uuid",
  "date",
  "timestamp",
  "timestamptz",
];
export const TEXT = ["text", "varchar"];

const TRAITS = pg`
  SELECT nullif(attcollation, 0)::regcollation::text AS collation,
    typtype = 'e' OR $3::boolean AND collisdeterministic AS "hasOneSpelling"
  FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid LEFT JOIN pg_collation ON pg_collation.oid = attcollation
  WHERE (attrelid, attname) = ($1::regclass, $2)`;

const NO_EQUALITY = "42883";

export interface Spelt {
  table: string;
  state: ArchiveState | undefined;
  /** In Postgres. The first has `column`. */
  relations: readonly [Pg, ...Pg[]];
  column: SourceColumn;
  /** Every name that the column has had. */
  names: readonly string[];
}

/** The spellings in use of these values, which are as Postgres prints them. */
export async function findSpellings(
  project: Project,
  connection: Connection,
  spelt: Spelt,
  values: readonly string[],
): Promise<string[]> {
  const { relations, column } = spelt;
  const { quoted, type, baseType } = column;
  if (PLAIN.includes(baseType) || values.length === 0) return [];
  const [traits] = await connection.query<{ collation: Pg | null; hasOneSpelling: boolean }>(TRAITS, [
    relations[0],
    column.name,
    TEXT.includes(baseType),
  ]);
  if (traits?.hasOneSpelling) return [];

  // Arrays are compared by their type's own equality, whichever schema its operator is in.
  const collate = traits?.collation ? pg`COLLATE ${traits.collation}` : pg``;
  const isEqual = (value: Pg) =>
    pg`ARRAY[ROW(${value} ${collate})] <@ ARRAY(SELECT ROW(given::${type} ${collate}) FROM unnest($1::text[]) AS given)`;
  const hasEquality = await connection.query(pg`SELECT ${isEqual(pg`($1::text[])[1]::${type}`)}`, [values]).then(
    () => true,
    (error) => (error.code === NO_EQUALITY ? false : Promise.reject(error)),
  );
  if (!hasEquality) return [];

  const seen = pg`pg_temp.coldtier_spellings`;
  await connection.script(pg`CREATE TABLE ${seen} (spelling text COLLATE "C")`);
  try {
    await copyRows(
      project,
      connection,
      seen,
      { queries: await lakehouseLines(project, spelt), batchRows: LINES_PER_BATCH },
      () => {},
    );
    for (const relation of relations)
      await connection.query(
        pg`INSERT INTO ${seen} SELECT DISTINCT concat(${quoted}) COLLATE "C" FROM ${relation} WHERE ${isEqual(pg`${quoted}::${type}`)}`,
        [values],
      );
    const value = pg`CASE WHEN pg_input_is_valid(spelling, ${quoteText(type)}) THEN spelling::${type} END`;
    const rows = await connection.query<{ spelling: string }>(
      pg`SELECT DISTINCT spelling FROM ${seen} WHERE ${isEqual(value)}`,
      [values],
    );
    return rows.map(({ spelling }) => spelling);
  } finally {
    await connection.script(pg`DROP TABLE ${seen}`).catch(() => {});
  }
}

/** For COPY: the distinct texts of the column, in the archive and in each history. */
async function lakehouseLines(project: Project, { table, state, names }: Spelt): Promise<Sql[]> {
  const { config } = project;
  const histories = (await findHistories(project))?.get(table)?.candidates ?? [];
  const objects: TableName[] = histories.map((name) => ({ ...config.lakehouse.historySchema, name }));
  if (state) objects.push(outputsOf(config.lakehouse, table).archive);
  const queries: Sql[] = [];
  for (const object of objects) {
    for (const { name, type } of await (await project.lakehouse()).columns(object)) {
      if (type !== "STRING" || !names.some((each) => sameName(each, name))) continue;
      const line = copyLine([{ value: id(name), type }]);
      queries.push(sql`SELECT DISTINCT ${line} AS line FROM ${qualified(object)} WHERE instr(${id(name)}, chr(0)) = 0`);
    }
  }
  return queries;
}
