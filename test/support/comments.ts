import { literal, qualified, sql } from "../../src/sql/fragment.ts";
import type { Lake } from "./lake.ts";

/** The comments on an object of `metrics`, by column, and under "" its own. */
export async function commentsOn({ lakehouse, config }: Pick<Lake, "lakehouse" | "config">, suffix: string) {
  const object = { ...config.outputSchema, name: `metrics_${suffix}` };
  if (lakehouse.dialect.name === "duckdb") {
    const rows = await lakehouse.query(
      sql`SELECT column_name, comment FROM duckdb_columns() WHERE table_name = ${literal(object.name)}`,
    );
    const own = (await lakehouse.properties(object)).comment;
    return Object.fromEntries([["", own], ...rows.map(({ column_name, comment }) => [column_name, comment ?? ""])]);
  }
  const rows = await lakehouse.query(sql`DESCRIBE EXTENDED ${qualified(object)}`);
  const own = rows.find(({ col_name }) => col_name === "Comment")?.data_type;
  return Object.fromEntries([...rows.map(({ col_name, comment }) => [col_name, comment ?? ""]).reverse(), ["", own]]);
}
