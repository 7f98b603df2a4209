import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, vi } from "vitest";
import { readLock } from "../../src/archive/lock.ts";
import { refreshScripts } from "../../src/archive/script.ts";
import { loadConfig } from "../../src/config/load.ts";
import { id, join as joinSql, literal, qualified, type SchemaName, type Sql, sql } from "../../src/sql/fragment.ts";
import { cast } from "../../src/sql/functions.ts";
import { queryOn } from "./database.ts";
import { folderWith } from "./folder.ts";
import { asPrinted, type Columns, rowsOf, type Values } from "./history.ts";
import { jobSteps, runSqlFile } from "./job.ts";
import { type Lake, projectOn } from "./lake.ts";
import { openWorld, type World, type WorldOptions } from "./world.ts";

const FOLDER = fileURLToPath(new URL("../frozen/963af11", import.meta.url));
export const ROLLUP = "rollup_metrics_hourly";

/** The columns of `metrics_archive`. The last two are retired. */
export const FROZEN_COLUMNS: Columns = {
  time: "TIMESTAMP",
  device: "STRING",
  value: "DOUBLE",
  level: "STRING",
  level__v1: "INT",
  note: "STRING",
};

/** What the archive must hold, from the writes in test/frozen/freeze.ts. */
export const FROZEN_ROWS = {
  /** Inherited, and re-heated under the lease. */
  leased: [
    ["2024-03-01 01:00:00Z", "d1", "1.5", null, "1", "twin"],
    ["2024-03-01 01:00:00Z", "d1", "1.5", null, "1", "twin"],
    ["2024-03-01 02:00:00Z", "d2", null, null, null, null],
  ],
  inherited: [
    ["2024-03-02 01:00:00Z", "d1", "2.5", null, "2", "cold"],
    ["2024-03-02 02:00:00Z", "d2", "NaN", null, "2", null],
  ],
  /** Pruned from the shadow, and kept with `--keep-removed`. */
  kept: [
    ["2024-03-03 01:00:00Z", "d1", "3.5", null, null, "kept"],
    ["2024-03-03 02:00:00Z", "d2", "3.25", "low", null, null],
    ["2024-03-03 03:00:00Z", "d2", "3.75", "high", null, null],
  ],
  /** Dropped from the table, and still in the shadow. */
  cold: [
    ["2024-03-04 01:00:00Z", "d1", "4.5", "low", null, null],
    ["2024-03-04 02:00:00Z", "d2", "4.25", "high", null, null],
  ],
  hot: [
    ["2024-03-05 01:00:00Z", "d1", "5.5", null, null, "hot"],
    ["2024-03-05 02:00:00Z", "d2", "5.25", "low", null, null],
  ],
} satisfies Record<string, Values[]>;

export const ALL_FROZEN_ROWS: Values[] = Object.values(FROZEN_ROWS).flat();

export type Frozen = Awaited<ReturnType<typeof openFrozen>>;

/**
 * A world as commit 963af11 left it (test/frozen/README.md), in which the feed carries on. None of today's commands has
 * run. `tables` chooses among `metrics` (the default, with the lease) and the RollUp.
 */
export async function openFrozen({
  tables = ["metrics"],
  ...engines
}: Pick<WorldOptions, "lake" | "postgres"> & { tables?: string[] } = {}) {
  const world = await openWorld(engines);
  const { lake, lakebase } = world;
  const onSpark = lake.lakehouse.dialect.name === "databricks";

  /** A frozen file, with this world's schemas and database in place of those that it was made in. */
  const read = (path: string) =>
    relocate(readFileSync(join(FOLDER, path), "utf8"), lake).replaceAll(
      "frozen_database",
      world.url ? new URL(world.url).pathname.slice(1) : "postgres",
    );
  const files = readdirSync(join(FOLDER, "project"), { recursive: true, encoding: "utf8" }).filter((path) =>
    path.includes("."),
  );
  const folder = folderWith(Object.fromEntries(files.map((path) => [path, read(`project/${path}`)])));
  const config = loadConfig(join(folder, "coldtier.yml"));
  for (const table of config.tables.keys()) if (!tables.includes(table)) config.tables.delete(table);

  await loadPostgres(world, tables, read);
  await continueFeed(world, await loadLake(lake, onSpark ? "spark" : "duckdb", tables, read));

  const runSql = (file: string, parameters?: Record<string, string>) => runSqlFile(lake.lakehouse, file, parameters);
  return {
    ...world,
    /** It has the frozen coldtier.yml, lock file and bundle. */
    folder,
    project: projectOn(lake, { lakebase, config: { path: config.path, tables: config.tables } }),
    runSql,
    /** Runs the SQL file that 963af11 generated. */
    runOldJob: (table = "metrics") => runSql(read(onSpark ? `project/sql/${table}.sql` : `duckdb/${table}.job.sql`)),
    /** Runs the SQL that today's code generates from the lock file. */
    async runNewJob(table = "metrics") {
      const [definition] = readLock(config).filter((each) => each.table === table);
      const scripts = refreshScripts(lake.config, definition, config.tables.get(table), lake.lakehouse.dialect);
      for (const step of jobSteps(lake.lakehouse, scripts)) await step();
    },
    /** Runs statements in Postgres, and lets the feed deliver. */
    async write(statements: string) {
      await world.run(statements);
      await world.feed.flush();
    },
    async expectArchived(rows: Values[], columns = FROZEN_COLUMNS, table = "metrics") {
      expect(await rowsOf(lake, `${table}_archive`, columns)).toEqual(await asPrinted(lake, rows, columns));
    },
    /** The path of the Python file that 963af11 generated. */
    oldPythonFile: join(folder, "jobs/reheat.py"),
  };
}

const verbatim = (text: string) => ({ render: () => text }) as unknown as Sql;

function relocate(text: string, { config }: Lake) {
  return text
    .replaceAll("spark_catalog", config.outputSchema.catalog)
    .replaceAll("frozen_cdf", config.historySchema.schema)
    .replaceAll("frozen_cold", config.outputSchema.schema);
}

type Read = (path: string) => string;

/** Returns each history's name and number of events, oldest first. */
async function loadLake({ lakehouse, config }: Lake, engine: string, tables: string[], read: Read) {
  const isWanted = (text: string) => tables.includes(text.includes(ROLLUP) ? ROLLUP : "metrics");
  const dumps = readdirSync(join(FOLDER, engine))
    .filter((file) => file.endsWith(".jsonl") && isWanted(file))
    .sort()
    .map((file) => {
      const [columns, ...rows] = read(`${engine}/${file}`)
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line));
      return { name: file.replace(".jsonl", ""), columns: columns as Columns, rows };
    });
  const select = ({ columns, rows }: (typeof dumps)[number]) => {
    const entries = Object.entries(columns);
    const values = rows.map(
      (row) => sql`(${joinSql(entries.map(([name, type]) => cast(literal(row[name] ?? null), type)))})`,
    );
    return sql`SELECT * FROM (VALUES ${joinSql(values)}) AS v(${joinSql(Object.keys(columns).map(id))})`;
  };
  const within = (schema: SchemaName, name: string) => qualified({ ...schema, name });

  const histories = dumps.filter(({ name }) => name.startsWith("lb_"));
  for (const dump of histories) {
    await lakehouse.query(sql`CREATE TABLE ${within(config.historySchema, dump.name)} AS ${select(dump)}`);
  }
  const [createSchema, ...definitions] = read(`${engine}/objects.sql`).split(";\n\n");
  for (const text of [createSchema, ...definitions.filter(isWanted)]) await lakehouse.query(verbatim(text));
  for (const dump of dumps.filter((each) => !histories.includes(each))) {
    await lakehouse.query(sql`INSERT INTO ${within(config.outputSchema, dump.name)} ${select(dump)}`);
  }
  return histories.map(({ name, rows }) => ({ name, events: rows.length }));
}

/** LakeTS' side is made anew, in the state in which it was frozen. */
async function loadPostgres(world: World, tables: string[], read: Read) {
  await world.createTable({
    columns: "time timestamptz NOT NULL, device text, value float8, level text",
    to: "2024-03-06",
  });
  for (const row of [...FROZEN_ROWS.cold, ...FROZEN_ROWS.hot]) {
    await world.query("INSERT INTO metrics VALUES ($1, $2, $3, $4)", row.slice(0, 4));
  }
  if (tables.includes(ROLLUP)) {
    await world.run(`
      SELECT lakets.create_rollup('metrics_hourly', $$
        SELECT date_trunc('hour', time) AS bucket, device, count(*) AS n FROM metrics GROUP BY 1, 2
      $$, '1 hour', 'metrics');
      SELECT lakets.enable_rollup_invalidation('metrics_hourly');
      SELECT lakets.enable_sync('metrics_hourly');
      INSERT INTO lakets_cdf._shadow_rollup_metrics_hourly SELECT * FROM _rollup_metrics_hourly`);
  }
  await world.dropChunks("2024-03-05Z");
  await world.run(read("postgres/install.sql"));
  if (tables.includes("metrics")) {
    // Attached last, or the partition would get a second index from its parent.
    const dump = read("postgres/lease.sql");
    await world.run(dump.replace(/^ALTER .*/gm, "") + dump.match(/^ALTER .*/gm)?.join("\n"));
    await world.run("UPDATE coldtier.lease SET expires_at = now() + interval '7 days'");
  } else await world.run("SELECT lakets.disable_sync('metrics')");

  // The feed learns of the shadows by a flush. Its snapshots are thrown away.
  const query = vi.spyOn(world.lakehouse, "query").mockResolvedValue([]);
  await world.feed.flush().finally(() => query.mockRestore());
}

async function continueFeed(world: World, histories: { name: string; events: number }[]) {
  for (const { name, events } of histories) {
    await queryOn(
      world.admin,
      `UPDATE wal2delta.streams SET stream = stream || jsonb_build_object('history', $1::text, 'sortBy', $2::int)
       WHERE starts_with($1, 'lb_' || (stream #>> '{table,name}') || '_history')`,
      [name, events],
    );
  }
}
