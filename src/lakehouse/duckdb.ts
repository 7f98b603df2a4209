import { mkdtemp, open, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { DuckDBConnection } from "@duckdb/node-api";
import pLimit from "p-limit";
import { ColdtierError, messageOf } from "../errors.ts";
import { explainAbsence } from "../optional-engine.ts";
import { DUCKDB_TYPES, duckdb } from "../sql/dialect.ts";
import { literal, qualified, type SchemaName, type Sql, sql } from "../sql/fragment.ts";
import { lakehouseFailure } from "./failure.ts";
import type { Lakehouse, Row, Trace } from "./lakehouse.ts";

const DATABRICKS_TYPES = new Map(Object.entries(DUCKDB_TYPES).map(([theirs, ours]) => [ours, theirs]));

/** Opens a DuckDB file, or `:memory:`, as the catalog `lake`. */
export async function openDuckDb(path: string, trace?: Trace): Promise<Lakehouse> {
  const { DuckDBInstance } = await import("@duckdb/node-api").catch(explainAbsence("DuckDB"));
  const instance = await DuckDBInstance.create(":memory:", { autoinstall_known_extensions: "false" });
  const shared = await instance.connect();
  try {
    await shared.run("SET GLOBAL TimeZone = 'UTC'");
    await shared.run(sql`ATTACH ${literal(path)} AS lake`.render(duckdb));
  } catch (cause) {
    instance.closeSync();
    throw new ColdtierError({
      code: "LAKEHOUSE_UNREACHABLE",
      message: `Cannot open ${path}: ${messageOf(cause)}`,
      hint: "Check the path. A DuckDB file admits one process at a time, so close any other that has it open.",
      cause,
    });
  }

  function render(statement: Sql): string {
    const text = statement.render(duckdb);
    trace?.(text);
    return text;
  }

  // DuckDB lets two concurrent MERGEs insert the same rows, where Delta would fail one. So statements take turns.
  const inTurn = pLimit(1);
  const query: Lakehouse["query"] = (statement, options) =>
    inTurn(() => {
      options?.signal?.throwIfAborted();
      return readAll(shared, render(statement));
    });

  return {
    dialect: duckdb,
    query,

    // Through a file: handing each row to JavaScript would take longer than Postgres takes to load it.
    async *stream(statement, options) {
      const folder = await mkdtemp(join(tmpdir(), "coldtier-"));
      const remove = () => rm(folder, { recursive: true, force: true });
      const connection = await instance.connect();
      try {
        const file = join(folder, "lines");
        const verbatim = sql`FORMAT csv, HEADER false, QUOTE '', ESCAPE ''`;
        await connection.run(render(sql`COPY (${statement}) TO ${literal(file)} (${verbatim})`));
        const opened = await open(file);
        // An open file outlives its name, so from here on a killed process leaves nothing behind.
        await remove().catch(() => {});
        yield* opened.createReadStream({ highWaterMark: 2 ** 18, signal: options?.signal });
      } catch (error) {
        throw lakehouseFailure(error);
      } finally {
        connection.closeSync();
        await remove();
      }
    },

    async list(schema) {
      const schemas = await query(sql`SELECT 1 FROM duckdb_schemas() WHERE ${within(schema)}`);
      if (schemas.length === 0) return undefined;
      return (await query(objectsOf(schema))).map((row) => String(row.name));
    },

    async columns(table) {
      const rows = await query(sql`DESCRIBE ${qualified(table)}`);
      return rows.map(({ column_name, column_type }) => ({
        name: String(column_name),
        type: DATABRICKS_TYPES.get(String(column_type)) ?? String(column_type),
      }));
    },

    async properties(table) {
      const [row] = await query(sql`
        SELECT comment FROM (${objectsOf(table)})
        WHERE lower(name) = lower(${literal(table.name)}) AND starts_with(comment, '{"coldtier.')
      `);
      return JSON.parse(row?.comment ?? "{}");
    },

    versions: async () => [],

    async close() {
      await inTurn(() => {});
      shared.closeSync();
      instance.closeSync();
    },
  };
}

async function readAll(connection: DuckDBConnection, text: string): Promise<Row[]> {
  try {
    const rows = (await connection.runAndReadAll(text)).getRowObjects();
    return rows.map((row) =>
      Object.fromEntries(Object.entries(row).map(([name, value]) => [name, value === null ? null : String(value)])),
    );
  } catch (error) {
    // A script that fails after its BEGIN leaves the transaction open, and later writes would never be committed.
    if (text.startsWith("BEGIN")) await connection.run("ROLLBACK").catch(() => {});
    throw lakehouseFailure(error);
  }
}

function within({ catalog, schema }: SchemaName): Sql {
  return sql`lower(database_name) = lower(${literal(catalog)}) AND lower(schema_name) = lower(${literal(schema)})`;
}

function objectsOf(schema: SchemaName): Sql {
  return sql`
    SELECT table_name AS name, comment FROM duckdb_tables() WHERE ${within(schema)}
    UNION ALL
    SELECT view_name, comment FROM duckdb_views() WHERE ${within(schema)}
  `;
}
