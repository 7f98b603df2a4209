// Writes the frozen files. It belongs to commit 8f82c12 and runs only in a checkout of it: see ../README.md.
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { readLock } from "../../src/archive/lock.ts";
import { loadConfig } from "../../src/config/load.ts";
import { createFeed } from "../../src/demo/feed.ts";
import { lsnValue } from "../../src/lakets/catalog.ts";
import * as coldtier from "../../src/index.ts";
import { id, join as joinSql, qualified, sql } from "../../src/sql/fragment.ts";
import { asText } from "../../src/sql/functions.ts";
import { folderWith } from "../support/folder.ts";
import { jobOf, scriptsOf } from "../support/job.ts";
import { projectOn, setting } from "../support/lake.ts";
import { createWorld } from "../support/world.ts";

const [engine, out] = process.argv.slice(2);

const CONFIG = `lakehouse:
  warehouse_id: 0123456789abcdef
  history_schema: spark_catalog.frozen_cdf
  output_schema: spark_catalog.frozen_cold
lakebase:
  endpoint: projects/p/branches/b/endpoints/e
  database: frozen_database
defaults:
  gate: true
  prune: true
tables:
  metrics:
    max_removed: 1
    expire_after: 100y
  levels:
    key: [time, device]
`;
const folder = folderWith({ "coldtier.yml": CONFIG });
const config = loadConfig(join(folder, "coldtier.yml"));
const world = await createWorld({ lake: engine === "spark" ? "real" : "embedded", postgres: "real" });
const { lake, run } = world;
const { historySchema, outputSchema } = lake.config;

const definitions = [];
const lakehouse = {
  ...lake.lakehouse,
  async query(statement, options) {
    const rows = await lake.lakehouse.query(statement, options);
    const text = statement.render(lake.lakehouse.dialect);
    const isRepeated = text.startsWith("CREATE SCHEMA") && definitions.length > 0;
    if (/^(BEGIN|CREATE|ALTER|DROP|COMMENT)/.test(text) && !isRepeated) definitions.push(text);
    return rows;
  },
};
const { path, tables, defaults } = config;
const project = projectOn({ lakehouse, config: lake.config }, { lakebase: world.lakebase, config: { path, tables, defaults } });

// WAL positions and transaction ids are numbered from the start, so that those of any server come after them.
const positions = [];
const transactions = new Map();
const positionOf = (lsn) => 10 * positions.filter((each) => each <= BigInt(lsn)).length;
const between = (lsn) => positionOf(lsn) + 5;
const transactionOf = (xid) => transactions.set(xid, transactions.get(xid) ?? transactions.size + 1).get(xid);

/** The feed stops short of the first change that `waits`. */
let waits = () => false;
const undelivered = [];
const source = {
  ...world.source,
  async take(connection, fed) {
    for (const change of await world.source.take(connection, fed)) {
      positions.push(BigInt(change.lsn));
      undelivered.push({ ...change, lsn: String(positionOf(change.lsn)), xid: String(transactionOf(change.xid)) });
    }
    return undelivered.splice(0, undelivered.some(waits) ? undelivered.findIndex(waits) : Infinity);
  },
};
const withSnapshots = (connection) => ({
  ...connection,
  query: async (text, values) =>
    (await connection.query(text, values)).map((row) => ("lsn" in row && !row.xid ? { ...row, lsn: String(between(row.lsn)) } : row)),
});
const lakebase = { withConnection: (work) => world.admin.withConnection((connection) => work(withSnapshots(connection))) };
const feed = createFeed({ lakebase, source, lakehouse: lake.lakehouse, historySchema });

function write(file, text) {
  const moved = text
    .replaceAll(new URL(world.url).pathname.slice(1), "frozen_database")
    .replace(/coldtier_test_\w{8}_(cdf|cold)/g, "frozen_$1")
    .replace(/(?<=['"])[0-9A-F]{1,2}\/[0-9A-F]{6,8}(?=\\?['"])/g, (lsn) => `0/${between(lsnValue(lsn)).toString(16).toUpperCase()}`)
    .replace(/(\d+):(\d+):0:erasing/g, (_, xid, lsn) => `${transactionOf(xid)}:${between(lsn)}:0:erasing`);
  mkdirSync(dirname(join(out, file)), { recursive: true });
  writeFileSync(join(out, file), moved);
}
const lines = (rows) => rows.map((row) => `${JSON.stringify(row, (_, value) => value ?? undefined)}\n`).join("");

async function step(command, options, { flush = true } = {}) {
  if (flush) await feed.flush();
  const result = await coldtier[command](project, options);
  const parts = result.tables ?? result.chunks ?? [];
  const problems = parts.flatMap((part) => part.problems ?? part.problem ?? []);
  console.log(command, problems.map(({ code }) => code));
  if (problems.some(({ code }) => code !== "COPIES_REMAIN")) throw new Error(`${command} did not go through`);
}

const policy = (days) => `UPDATE lakets._policy_registry SET config = config || jsonb_build_object('drop_after', ${days})`;
async function retain(until, table = "metrics") {
  await run(policy(`floor(extract(epoch FROM now() - timestamptz '${until}') - 1) || ' seconds'`));
  await run(`SELECT lakets.execute_retention('${table}'); ${policy("'18250 days'")}`);
}
const metrics = { tables: ["metrics"] };
const archive = qualified({ ...outputSchema, name: "metrics_archive" });

async function dump(table, name = table.name) {
  const columns = await lakehouse.columns(table);
  const texts = columns.map((column) => sql`${asText(id(column.name), column.type)} AS ${id(column.name)}`);
  const order = id(["entry", "_sort_by", "time"].find((each) => columns.some((column) => column.name === each)));
  const rows = await lakehouse.query(sql`SELECT ${joinSql(texts)} FROM ${qualified(table)} t ORDER BY t.${order}`);
  write(`${engine}/${name}.jsonl`, lines([Object.fromEntries(columns.map((column) => [column.name, column.type])), ...rows]));
}

/** A view's earlier queries name a column that the history no longer has. One that was altered since is created without its first. */
function withLastQueries(statements) {
  const viewOf = (text) => /^(?:BEGIN;\n)?(?:CREATE(?: OR REPLACE)? VIEW|ALTER VIEW|COMMENT ON \w+) \S+?\.["`](\w+_(?:all|current))["`]/.exec(text)?.[1];
  const [CREATES, ALTERS] = [/^(BEGIN|CREATE)/, /^ALTER VIEW \S+ AS/];
  return statements.flatMap((text, index) => {
    const isFollowedBy = (kind) => viewOf(text) && statements.slice(index + 1).some((later) => viewOf(later) === viewOf(text) && kind.test(later));
    if (isFollowedBy(CREATES) || (ALTERS.test(text) && isFollowedBy(ALTERS))) return [];
    return CREATES.test(text) && isFollowedBy(ALTERS) ? text.replace(/\)\sAS\s.*/s, ") AS SELECT 1, 2, 3") : text;
  });
}

try {
  await world.createTable({ to: "2024-03-07", sync: false });
  await world.createTable({ name: "levels", to: "2024-03-02", sync: false });
  await run(`
    DO $$ DECLARE name text; BEGIN
      FOR name IN DELETE FROM lakets._chunk_metadata WHERE range_start > '2025-01-01' RETURNING chunk_name
      LOOP EXECUTE 'DROP TABLE ' || name; END LOOP;
    END $$;
    SELECT lakets._ensure_partitions(1, 0, 0, '1920-01-01', '1920-01-01');
    SELECT lakets.add_tiered_retention_policy(name, '1 day', '18250 days') FROM unnest('{metrics,levels}'::text[]) AS name`);
  for (const table of tables.keys()) await step("enableSync", { table });
  await run(`
    INSERT INTO metrics VALUES
      ('1920-01-01 01:00Z', 'd1', 0.25),
      ('2024-03-01 01:00Z', 'd1', 1.5), ('2024-03-01 01:00Z', 'd1', 1.5), ('2024-03-01 02:00Z', 'd2', NULL),
      ('2024-03-02 01:00Z', 'd1', 'NaN'), ('2024-03-02 02:00Z', 'gone', 2.5),
      ('2024-03-03 01:00Z', 'd1', 3.5), ('2024-03-03 02:00Z', 'd2', 3.25);
    INSERT INTO levels VALUES ('2024-03-01 01:00Z', 'd1', 1), ('2024-03-02 01:00Z', 'd1', 2)`);
  await step("maintain", { allowRemovals: true });

  // Seals and a prune, an expiry, and then a rename, which they outlive.
  await retain("2024-03-02Z");
  await retain("2024-03-02Z", "levels");
  await step("maintain", { allowRemovals: true });
  await run("UPDATE levels SET value = 2.5");
  await step("maintain", { allowRemovals: true });
  await run("ALTER TABLE metrics RENAME value TO reading; ALTER TABLE lakets_cdf._shadow_metrics RENAME value TO reading");
  await step("deployViews", metrics);

  await run(`
    INSERT INTO metrics VALUES
      ('2024-03-04 01:00Z', 'd1', 4.5), ('2024-03-04 02:00Z', 'd2', 4.25), ('2024-03-05 01:00Z', 'd1', 5.5),
      ('2024-03-06 01:00Z', 'd1', 6.5), ('2024-03-07 01:00Z', 'd1', 7.5), ('2024-03-07 01:00Z', 'gone', 7.25)`);
  await lakehouse.query(sql`INSERT INTO ${archive} (time, device, reading) VALUES ('2020-01-01 00:00:00Z', 'old', 0.5)`);
  await step("maintain", metrics);
  await retain("2024-03-04Z");
  await step("maintain", metrics);

  // No pass comes after this.
  await step("restore", { table: "metrics", from: "2024-03-03", to: "2024-03-04" });
  await feed.flush();
  await (await jobOf({ project }, tables.get("metrics")))();
  await step("reheat", { table: "metrics", from: "2024-03-01", to: "2024-03-02", match: { device: ["d1"] } });

  // The feed falls behind. It delivers a prune by hand, which is kept, then three writes, and not the erasure's delete.
  await run("DELETE FROM lakets_cdf._shadow_metrics WHERE time >= '2024-03-04Z' AND time < '2024-03-05Z'");
  await run("INSERT INTO metrics VALUES ('2024-03-07 02:00Z', 'd2', 7.75); UPDATE metrics SET reading = 7 WHERE reading = 7.5");
  await run("UPDATE levels SET value = 3");
  await step("erase", { ...metrics, match: { device: ["gone"] } }, { flush: false });
  await retain("2024-03-06Z");
  waits = ({ values }) => values[2] === "7.75";
  await step("refresh", { ...metrics, removals: "keep" });
  waits = ({ values }) => values[1] === "gone";
  await feed.flush();
  await lakehouse.query(sql`INSERT INTO ${archive} (time, device, reading) VALUES ('2020-01-02 00:00:00Z', 'old', 0.75)`);

  write(`${engine}/undelivered.json`, lines([undelivered.map(({ type, lsn, xid, values }) => ({ type, lsn, xid, values }))]));
  write(`${engine}/objects.sql`, withLastQueries(definitions).map((text) => `${text};\n`).join("\n"));
  for (const place of [historySchema, outputSchema])
    for (const name of (await lakehouse.list(place)).filter((each) => !each.endsWith("_current")))
      await dump({ ...place, name }, name.endsWith("_all") ? `answers/${name}` : name);

  if (engine === "duckdb") {
    const definition = readLock(config).find(({ table }) => table === "metrics");
    for (const [task, text] of Object.entries(await scriptsOf(project, definition, tables.get("metrics")))) write(`duckdb/job/${task}.sql`, text);
  }

  const pgDump = (...flags) =>
    execFileSync(join(setting("COLDTIER_TEST_POSTGRES_BIN"), "pg_dump"), [...flags, "--column-inserts", "--no-owner", world.url], { encoding: "utf8", env: { PGTZ: "UTC" } })
      .split("\n")
      .filter((line) => line && !/^(--|\\|SET |SELECT pg_catalog.set_config|CREATE SCHEMA|COMMENT ON SCHEMA|ALTER DEFAULT)/.test(line));
  const gate = await world.query(`
    SELECT pg_get_triggerdef(oid) || ';' AS text FROM pg_trigger
    WHERE tgrelid = 'lakets._chunk_metadata'::regclass AND tgname LIKE 'coldtier%' ORDER BY tgname`);
  const postgres = [
    ...pgDump("-n", "public", "-n", "lakets_cdf"),
    ...pgDump("-a", "-n", "lakets", "-n", "coldtier", "-T", "lakets._version"),
    ...gate.map(({ text }) => text),
  ];
  write(`${engine}/postgres.sql`, `${postgres.join("\n")}\n`);
  write("postgres/install.sql", `${(await coldtier.install(project, { dryRun: true })).script}\n`);
  for (const file of ["coldtier.yml", "coldtier.lock.json"]) write(`project/${file}`, readFileSync(join(folder, file), "utf8"));
} finally {
  console.log(project.warnings());
  await world.close();
}
