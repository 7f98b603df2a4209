import { onTestFinished } from "vitest";
import type { TableSettings } from "../../src/config/config.ts";
import { createFeed } from "../../src/demo/feed.ts";
import { installStandIn } from "../../src/demo/stand-in.ts";
import type { Project } from "../../src/project.ts";
import { quoteText } from "../../src/sql/postgres.ts";
import { createApplication } from "./application.ts";
import { openDatabase, queryOn } from "./database.ts";
import { type ENGINES, openLake, projectOn } from "./lake.ts";

export interface WorldOptions {
  /** The engines of the lakehouse and of Postgres. Both default to those of the run. */
  lake?: typeof ENGINES;
  postgres?: typeof ENGINES;
  /** A file for DuckDB, in place of memory. */
  duckdb?: string;
  tables?: Record<string, TableSettings>;
}

export type World = Awaited<ReturnType<typeof createWorld>>;

/** A world for the running test, which is closed when the test ends. */
export async function openWorld(options: WorldOptions = {}) {
  const world = await createWorld(options);
  onTestFinished(world.close);
  return world;
}

/** A database with the LakeTS stand-in, a lake, the feed between them, and a project on both. The caller closes it. */
export async function createWorld(options: WorldOptions = {}) {
  const database = await openDatabase(options.postgres);
  const lake = await openLake(options.lake, options.duckdb);
  const { lakebase, admin, source, url } = database;
  await lakebase.withConnection(installStandIn);
  const application = await createApplication(lakebase, admin);

  /** Runs statements without parameters, as one transaction. The application writes rows, and the owner does the rest. */
  const run = (text: string) => lakebase.withConnection((connection) => connection.script(application.route(text)));
  const query = <Row = Record<string, unknown>>(text: string, values?: unknown[]) =>
    queryOn<Row>(lakebase, text, values);

  const feed = createFeed({
    lakebase: admin,
    source,
    lakehouse: lake.lakehouse,
    historySchema: lake.config.historySchema,
  });

  return {
    lake,
    lakehouse: lake.lakehouse,
    lakebase,
    admin,
    source,
    url,
    feed,
    project: projectOn(lake, { lakebase, tables: options.tables }),
    run,
    query,

    /** The number of rows in `source`, which is whatever may follow FROM. */
    async count(source: string) {
      return Number((await query(`SELECT count(*) FROM ${source}`))[0]?.count);
    },

    /** Each row's text, sorted: equal lists mean equal tables, value for value. */
    async rows(source: string) {
      const rows = await query<{ line: string }>(`SELECT ROW(t.*)::text AS line FROM (SELECT * FROM ${source}) AS t`);
      return rows.map((row) => row.line).sort();
    },

    /** Creates a synced ChronoTable with chunks from `from` to `to` (inclusive, as in LakeTS), and some around now. */
    async createTable(table: TableOptions = {}) {
      const { name = "metrics", schema = "public", time = "time", interval = "1 day", sync = true } = table;
      const { columns = "time timestamptz NOT NULL, device text, value float8" } = table;
      const { from = "2024-03-01", to = "2024-03-04" } = table;
      await run(
        `CREATE SCHEMA IF NOT EXISTS ${quote(schema)}; CREATE TABLE ${quote(schema)}.${quote(name)} (${columns})`,
      );
      const [created] = await query("SELECT lakets.create_chronotable($1, $2, $3, $4) AS id", [
        name,
        time,
        interval,
        schema,
      ]);
      await query("SELECT lakets._ensure_partitions($1, 0, 0, $2, $3)", [created?.id, from, to]);
      const enable = `SELECT lakets.enable_sync(${quoteText(name)}, ${quoteText(schema)})`;
      await run(`${application.adopt(quote(schema), quote(name))}; ${sync ? enable : ""}`);
    },

    /** Drops the chunks that end by `time`, as LakeTS' drop_chunks does: without a gate. Returns how many. */
    async dropChunks(time: string, name = "metrics", schema = "public") {
      const statement =
        "SELECT lakets.drop_chunks($1, make_interval(secs => extract(epoch FROM now() - $2)), $3) AS dropped";
      return Number((await query(statement, [name, time, schema]))[0]?.dropped);
    },

    async close() {
      await Promise.all([database.close(), lake.close()]);
    },
  };
}

interface TableOptions {
  name?: string;
  schema?: string;
  columns?: string;
  time?: string;
  interval?: string;
  from?: string;
  to?: string;
  sync?: boolean;
}

const quote = (name: string) => `"${name.replaceAll('"', '""')}"`;

/** Fills the default table: a reading an hour for each of two devices, 48 rows a day, on 2024-03-01 to 03-04. */
export const READINGS = `
  INSERT INTO metrics
  SELECT timestamptz '2024-03-01Z' + hour * interval '1 hour', 'd' || device, hour + device / 10.0
  FROM generate_series(0, 95) AS hour, generate_series(1, 2) AS device`;

/** LakeTS refreshes a RollUp at most once an hour, so this lets the hour pass first. */
export const refreshRollup = (name: string) => `
  UPDATE lakets._rollup_registry SET last_refreshed_at = last_refreshed_at - refresh_lag WHERE name = '${name}';
  SELECT lakets.refresh_rollup('${name}')`;

/** The same project, on which the feed delivers whenever a command begins to wait for a snapshot. */
export const withLiveFeed = <T extends Project>(project: T, feed: Pick<World["feed"], "flush">): T => ({
  ...project,
  notify(notice) {
    project.notify(notice);
    if (notice.kind === "step" && notice.message.startsWith("Waiting for the feed's snapshot")) void feed.flush();
  },
});
