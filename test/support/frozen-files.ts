// What the loaders of all releases share. test/frozen/README.md describes the files.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { vi } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { id, join as joinSql, literal, qualified, type SchemaName, type Sql, sql } from "../../src/sql/fragment.ts";
import { cast } from "../../src/sql/functions.ts";
import { queryOn } from "./database.ts";
import { folderWith } from "./folder.ts";
import type { Columns } from "./history.ts";
import { type Lake, projectOn } from "./lake.ts";
import type { World, WorldOptions } from "./world.ts";

export type FrozenEngines = Pick<WorldOptions, "lake" | "postgres">;

export type FrozenFiles = ReturnType<typeof readerOf>;

/** A release's files, with this world's schemas and database in place of those that they were made in. */
export function readerOf(commit: string, { lake, url }: World) {
  const folder = fileURLToPath(new URL(`../frozen/${commit}`, import.meta.url));
  const { historySchema, outputSchema } = lake.config;
  return {
    /** The folder of what the release stored on this world's engine. */
    engine: lake.lakehouse.dialect.name === "databricks" ? "spark" : "duckdb",
    list: (path: string) => readdirSync(join(folder, path)).sort(),
    read: (path: string) =>
      readFileSync(join(folder, path), "utf8")
        .replaceAll("spark_catalog", outputSchema.catalog)
        .replaceAll("frozen_cdf", historySchema.schema)
        .replaceAll("frozen_cold", outputSchema.schema)
        .replaceAll("frozen_database", url ? new URL(url).pathname.slice(1) : "postgres"),
  };
}

/** A project on the world's engines, in a folder with the release's configuration and lock file. */
export function frozenProject({ lake, lakebase }: World, { list, read }: FrozenFiles) {
  const folder = folderWith(Object.fromEntries(list("project").map((file) => [file, read(`project/${file}`)])));
  const { path, tables, defaults } = loadConfig(join(folder, "coldtier.yml"));
  return projectOn(lake, { lakebase, config: { path, tables, defaults } });
}

export function parseDump(text: string): { columns: Columns; rows: Record<string, string>[] } {
  const [columns, ...rows] = text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  return { columns, rows };
}

function selectFrom({ columns, rows }: ReturnType<typeof parseDump>): Sql {
  const entries = Object.entries(columns);
  const values = rows.map(
    (row) => sql`(${joinSql(entries.map(([name, type]) => cast(literal(row[name] ?? null), type)))})`,
  );
  return sql`SELECT * FROM (VALUES ${joinSql(values)}) AS v(${joinSql(Object.keys(columns).map(id))})`;
}

interface History {
  name: string;
  /** The `_sort_by` that the feed's next event gets. */
  next: number;
}

/** Loads the files and statements whose text `isWanted`. Returns the histories, oldest first. */
export async function loadLake(
  { lakehouse, config }: Lake,
  { engine, list, read }: FrozenFiles,
  isWanted: (text: string) => boolean,
): Promise<History[]> {
  const dumps = list(engine)
    .filter((file) => file.endsWith(".jsonl") && isWanted(file))
    .map((file) => ({ name: file.replace(".jsonl", ""), ...parseDump(read(`${engine}/${file}`)) }));
  const within = (schema: SchemaName, name: string) => qualified({ ...schema, name });

  const histories = dumps.filter(({ name }) => name.startsWith("lb_"));
  for (const dump of histories)
    await lakehouse.query(sql`CREATE TABLE ${within(config.historySchema, dump.name)} AS ${selectFrom(dump)}`);
  const [createSchema, ...definitions] = read(`${engine}/objects.sql`).split(";\n\n");
  for (const text of [createSchema, ...definitions.filter(isWanted)])
    await lakehouse.query({ render: () => text } as unknown as Sql);
  for (const dump of dumps.filter((each) => !histories.includes(each)))
    await lakehouse.query(sql`INSERT INTO ${within(config.outputSchema, dump.name)} ${selectFrom(dump)}`);
  return histories.map(({ name, rows }) => ({ name, next: Number(rows.at(-1)?._sort_by) + 1 }));
}

/** Has the feed carry on in these histories. It learns of the shadows by a flush, whose snapshots are thrown away. */
export async function resumeFeed(world: World, histories: History[]) {
  const query = vi.spyOn(world.lakehouse, "query").mockResolvedValue([]);
  await world.feed.flush().finally(() => query.mockRestore());
  for (const { name, next } of histories) {
    await queryOn(
      world.admin,
      `UPDATE wal2delta.streams SET stream = stream || jsonb_build_object('history', $1::text, 'sortBy', $2::int)
       WHERE starts_with($1, 'lb_' || (stream #>> '{table,name}') || '_history')`,
      [name, next],
    );
  }
}
