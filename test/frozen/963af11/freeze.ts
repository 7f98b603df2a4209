// Writes the frozen files. It belongs to commit 963af11 and runs only in a checkout of it: see ../README.md.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { readLock } from "../../src/archive/lock.ts";
import { refreshScript } from "../../src/archive/script.ts";
import { loadConfig } from "../../src/config/load.ts";
import { createFeed } from "../../src/demo/feed.ts";
import { installStandIn } from "../../src/demo/stand-in.ts";
import { deployViews, disableSync, enableSync, generate, install, refresh, reheat } from "../../src/index.ts";
import { id, join as joinSql, qualified, sql } from "../../src/sql/fragment.ts";
import { asText } from "../../src/sql/functions.ts";
import { openDatabase } from "../support/database.ts";
import { folderWith } from "../support/folder.ts";
import { openLake, projectOn, setting } from "../support/lake.ts";

const [engine, out] = process.argv.slice(2);
const write = (path, text) => {
  mkdirSync(dirname(join(out, path)), { recursive: true });
  writeFileSync(join(out, path), text);
};

const CONFIG = `lakehouse:
  warehouse_id: 0123456789abcdef
  history_schema: spark_catalog.frozen_cdf
  output_schema: spark_catalog.frozen_cold
lakebase:
  endpoint: projects/p/branches/b/endpoints/e
  database: frozen_database
tables:
  metrics:
    max_removed: 2
  rollup_metrics_hourly:
    key: [bucket, device]
`;
const folder = folderWith({ "coldtier.yml": CONFIG });
const config = loadConfig(join(folder, "coldtier.yml"));
const lake = await openLake(engine === "spark" ? "real" : "embedded");
const schemas = engine === "spark" ? config.lakehouse : lake.config;
await lake.lakehouse.query(sql`CREATE SCHEMA IF NOT EXISTS ${qualified(schemas.historySchema)}`);
const database = await openDatabase("real");
const run = (text) => database.lakebase.withConnection((connection) => connection.script(text));

const definitions = [];
const lakehouse = {
  ...lake.lakehouse,
  query(statement, options) {
    const text = statement.render(lake.lakehouse.dialect);
    if (/^(BEGIN|CREATE|ALTER|DROP)/.test(text)) definitions.push(text);
    return lake.lakehouse.query(statement, options);
  },
};
const project = projectOn(
  { lakehouse, config: schemas },
  { lakebase: database.lakebase, config: { path: config.path, tables: config.tables } },
);

// Positions and transaction ids are numbered from 1, so that those of any real server come after them.
let position = 0;
const transactions = new Map();
const renumbered = (connection) => ({
  ...connection,
  query: async (text, values) =>
    (await connection.query(text, values)).map((row) => {
      const xid = row.xid && transactions.set(row.xid, transactions.get(row.xid) ?? transactions.size + 1).get(row.xid);
      return "lsn" in row ? { ...row, lsn: String(++position), xid: String(xid) } : row;
    }),
});
const feed = createFeed({
  lakebase: { withConnection: (work) => database.admin.withConnection((connection) => work(renumbered(connection))) },
  source: database.source,
  lakehouse: lake.lakehouse,
  historySchema: schemas.historySchema,
});

async function step(command, options, outcome) {
  await feed.flush();
  const [table] = (await command(project, { tables: ["metrics"], ...options })).tables;
  console.log(command.name, table.outcome);
  if (outcome ? table.outcome !== outcome : table.problem) throw new Error(JSON.stringify(table));
}
const dropChunks = (until) => run(`SELECT lakets.drop_chunks('metrics', now() - timestamptz '${until}')`);
const script = (table) => {
  const definition = readLock(config).find((each) => each.table === table);
  return refreshScript(schemas, definition, config.tables.get(table), lakehouse.dialect);
};

try {
  await database.lakebase.withConnection(installStandIn);
  await run(`
    CREATE TABLE metrics (time timestamptz NOT NULL, device text, value float8, level int, note text);
    SELECT lakets._ensure_partitions(lakets.create_chronotable('metrics', 'time', '1 day'), 0, 0, '2024-03-01', '2024-03-06');
    SELECT lakets.enable_sync('metrics');
    INSERT INTO metrics VALUES
      ('2024-03-01 01:00Z', 'd1', 1.5, 1, 'twin'), ('2024-03-01 01:00Z', 'd1', 1.5, 1, 'twin'),
      ('2024-03-01 02:00Z', 'd2', NULL, NULL, NULL),
      ('2024-03-02 01:00Z', 'd1', 2.5, 2, 'cold'), ('2024-03-02 02:00Z', 'd2', 'NaN', 2, NULL),
      ('2024-03-03 01:00Z', 'd1', 3.5, NULL, 'kept'), ('2024-03-05 01:00Z', 'd1', 5.5, NULL, 'hot')`);
  await step(deployViews);

  // The shadow is shrunk, so two days are inherited. One column is dropped and one retyped.
  await dropChunks("2024-03-03Z");
  await disableSync(project, { table: "metrics" });
  await run("ALTER TABLE metrics DROP note, ALTER level TYPE text");
  await enableSync(project, { table: "metrics" });
  await step(deployViews);

  // A third day is dropped, pruned from the shadow, and kept.
  await run(`
    INSERT INTO metrics VALUES
      ('2024-03-03 02:00Z', 'd2', 3.25, 'low'), ('2024-03-03 03:00Z', 'd2', 3.75, 'high'),
      ('2024-03-04 01:00Z', 'd1', 4.5, 'low'), ('2024-03-04 02:00Z', 'd2', 4.25, 'high')`);
  await step(refresh);
  await dropChunks("2024-03-04Z");
  await run("DELETE FROM lakets_cdf._shadow_metrics WHERE time < '2024-03-04Z'");
  await step(refresh, {}, "stopped");
  await step(refresh, { removals: "keep" });

  // The job applies the last write.
  await run("INSERT INTO metrics VALUES ('2024-03-05 02:00Z', 'd2', 5.25, 'low')");
  await feed.flush();
  for (const text of script("metrics").split(";").slice(0, -1)) await lakehouse.query(sql([text.trim()]));

  await run(`
    SELECT lakets.create_rollup('metrics_hourly', $$
      SELECT date_trunc('hour', time) AS bucket, device, count(*) AS n FROM metrics GROUP BY 1, 2
    $$, '1 hour', 'metrics')`);
  await enableSync(project, { table: "rollup_metrics_hourly" });
  await step(deployViews, { tables: ["rollup_metrics_hourly"] });
  await dropChunks("2024-03-05Z");

  const { script: schema } = await install(project, { dryRun: true });
  console.log(await reheat(project, { table: "metrics", from: "2024-03-01", to: "2024-03-02" }));

  write(`${engine}/objects.sql`, definitions.map((text) => `${text};\n`).join("\n"));
  for (const place of [schemas.historySchema, schemas.outputSchema]) {
    for (const name of (await lakehouse.list(place)).filter((each) => !each.endsWith("_current"))) {
      const table = { ...place, name };
      const columns = await lakehouse.columns(table);
      const texts = columns.map((column) => sql`${asText(id(column.name), column.type)} AS ${id(column.name)}`);
      const order = id(["entry", "_sort_by", columns[0].name].find((each) => columns.some((c) => c.name === each)));
      const rows = await lakehouse.query(sql`SELECT ${joinSql(texts)} FROM ${qualified(table)} t ORDER BY t.${order}`);
      const lines = [Object.fromEntries(columns.map((column) => [column.name, column.type])), ...rows];
      const withoutNull = (_, value) => value ?? undefined;
      write(`${engine}/${name}.jsonl`, lines.map((line) => `${JSON.stringify(line, withoutNull)}\n`).join(""));
    }
  }
  if (engine === "duckdb") {
    for (const table of config.tables.keys()) write(`duckdb/${table}.job.sql`, script(table));
  }

  generate({ config: config.path });
  cpSync(folder, join(out, "project"), { recursive: true });
  write("postgres/install.sql", `${schema}\n`);
  const dump = (...flags) =>
    execFileSync(join(setting("COLDTIER_TEST_POSTGRES_BIN"), "pg_dump"), [...flags, "--column-inserts", "--no-owner", "--enable-row-security", database.url], { encoding: "utf8", env: { PGTZ: "UTC" } })
      .split("\n")
      .filter((line) => line && !/^(--|\\|SET |SELECT pg_catalog)/.test(line))
      .join("\n");
  write("postgres/lease.sql", `${dump("-t", "metrics_20240301_000000")}\n${dump("-a", "-t", "coldtier.lease")}\n`);
} finally {
  for (const schema of [schemas.historySchema, schemas.outputSchema]) {
    await lake.lakehouse.query(sql`DROP SCHEMA IF EXISTS ${qualified(schema)} CASCADE`);
  }
  await Promise.all([database.close(), lake.close()]);
}
