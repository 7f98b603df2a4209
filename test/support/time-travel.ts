import { ColdtierError } from "../../src/errors.ts";
import type { Lakehouse, TableVersion } from "../../src/lakehouse/lakehouse.ts";
import { type Sql, sql } from "../../src/sql/fragment.ts";

export const text = (statement: string) => ({ render: () => statement }) as unknown as Sql;

const AS_OF = /"lake"\."cdf"\."(\w+)" VERSION AS OF (\d+)/g;

/** Gives DuckDB's histories the time travel of Delta, by keeping a copy of each version that is overwritten. */
export async function withTimeTravel(duckdb: Lakehouse) {
  const commits = new Map<string, TableVersion[]>();
  const kept = new Set<string>();
  await duckdb.query(text("CREATE SCHEMA lake.past"));

  function past(name: string, version: number | string) {
    if (!kept.has(`${name}_v${version}`))
      throw new ColdtierError({ code: "VERSION_GONE", message: "It was vacuumed." });
    return `${name}_v${version}`;
  }

  const tableAt = (name: string, version: number) =>
    version === commits.get(name)?.at(-1)?.version ? `lake.cdf.${name}` : `lake.past.${past(name, version)}`;
  const travelled = (statement: Sql) =>
    text(statement.render(duckdb.dialect).replace(AS_OF, (_, name, n) => tableAt(name, Number(n))));

  const lakehouse: Lakehouse = {
    ...duckdb,
    query: async (statement, options) => duckdb.query(travelled(statement), options),
    stream: (statement, options) => {
      const rendered = travelled(statement).render(duckdb.dialect);
      return duckdb.stream(sql(Object.assign([rendered], { raw: [rendered] })), options);
    },
    columns: async (table, version) =>
      duckdb.columns(version === undefined ? table : { ...table, schema: "past", name: past(table.name, version) }),
    versions: async ({ name }, limit) => (commits.get(name) ?? []).toReversed().slice(0, limit),
  };

  return {
    lakehouse,
    /** Appends the rows of `query` to a history, or replaces it with them. */
    async commit(name: string, query: string, replaces: boolean) {
      const earlier = commits.get(name) ?? [];
      if (replaces && earlier.length > 0) {
        const copy = `${name}_v${earlier.length - 1}`;
        await duckdb.query(text(`CREATE TABLE lake.past.${copy} AS FROM lake.cdf.${name}`));
        kept.add(copy);
      }
      const target = replaces ? `CREATE OR REPLACE TABLE lake.cdf.${name} AS` : `INSERT INTO lake.cdf.${name}`;
      await duckdb.query(text(`${target} ${query}`));
      const commit = { version: earlier.length, committedAt: new Date(), operation: "WRITE", rewrites: replaces };
      commits.set(name, [...earlier, commit]);
    },
    vacuum: () => kept.clear(),
  };
}
