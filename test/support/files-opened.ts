import { readdirSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { qualified, sql, type TableName } from "../../src/sql/fragment.ts";
import type { Lake } from "./lake.ts";

/**
 * How many of each table's data files `work` opens, by their access times. A plan does not tell: Spark drops a scan
 * while it runs, once the other side of its join has turned out empty.
 */
export async function filesOpened({ lakehouse }: Lake, tables: TableName[], work: () => Promise<unknown>) {
  const files: string[][] = [];
  for (const table of tables) {
    const [{ location }] = await lakehouse.query(sql`DESCRIBE DETAIL ${qualified(table)}`);
    const folder = fileURLToPath(String(location));
    const names = readdirSync(folder, { recursive: true, encoding: "utf8" });
    files.push(names.filter((name) => /(^|\/)part-.*\.parquet$/.test(name)).map((name) => join(folder, name)));
  }
  for (const file of files.flat()) utimesSync(file, 0, statSync(file).mtime);
  await work();
  return files.map((own) => ({ opened: own.filter((file) => statSync(file).atimeMs > 0).length, of: own.length }));
}
