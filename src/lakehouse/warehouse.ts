import { randomUUID } from "node:crypto";
import { open, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { hasCode } from "../errors.ts";
import { databricks } from "../sql/dialect.ts";
import { literal, qualified, sql } from "../sql/fragment.ts";
import { relationOf } from "../sql/query.ts";
import { connectDriver, type WarehouseAccess } from "./driver.ts";
import type { Lakehouse, Row, Trace } from "./lakehouse.ts";
import { runnerOn } from "./sessions.ts";

export interface WarehouseOptions {
  /** Whether large results may come from the workspace's cloud storage. Default: true. */
  cloudFetch?: boolean | undefined;
  signal?: AbortSignal | undefined;
  trace?: Trace | undefined;
}

const REWRITING_OPERATION = /resnapshot|REPLACE|TRUNCATE|DELETE|UPDATE|MERGE|RESTORE/i;
const VERSIONS_BY_DEFAULT = 1000;
const LINE_FEED = Buffer.from("\n");

export async function openWarehouse(
  access: WarehouseAccess,
  warehouseId: string,
  { cloudFetch = true, signal, trace }: WarehouseOptions = {},
): Promise<Lakehouse> {
  // The driver drops a leading U+FEFF from Arrow's text. So queries do without Arrow, and streams ask for bytes.
  const small = await connectDriver(access, { warehouseId, signal, form: "columns" });
  const large = await connectDriver(access, { warehouseId, signal, form: cloudFetch ? "links" : "arrow" });
  const [runSmall, runLarge] = [runnerOn(small.client, trace), runnerOn(large.client, trace)];

  const query: Lakehouse["query"] = async (statement, options) => {
    const rows: Row[] = [];
    for await (const batch of runSmall(statement, options)) for (const row of batch) rows.push(toRow(row));
    return rows;
  };

  return {
    dialect: databricks,
    query,

    async *stream(statement, options) {
      const path = join(tmpdir(), `coldtier-${randomUUID()}`);
      const file = await open(path, "wx+", 0o600);
      try {
        // An open file outlives its name, so from here on a killed process leaves nothing behind.
        await rm(path);
        const asBytes = sql`SELECT CAST(line AS BINARY) AS line FROM (${statement}) AS result (line)`;
        for await (const batch of runLarge(asBytes, options)) {
          await file.appendFile(Buffer.concat((batch as { line: Buffer }[]).flatMap(({ line }) => [line, LINE_FEED])));
        }
        yield* file.createReadStream({ start: 0, highWaterMark: 2 ** 18, signal: options?.signal });
      } finally {
        await file.close();
      }
    },

    async list(schema) {
      try {
        return (await query(sql`SHOW TABLES IN ${qualified(schema)}`)).map((row) => String(row.tableName));
      } catch (error) {
        if (hasCode(error, "LAKEHOUSE_NOT_FOUND")) return undefined;
        throw error;
      }
    },

    async columns(table, version) {
      const rows = await query(sql`DESCRIBE QUERY SELECT * FROM ${relationOf({ table, version })}`);
      return rows.map((row) => ({ name: String(row.col_name), type: String(row.data_type).toUpperCase() }));
    },

    async properties(table) {
      const rows = await query(sql`SHOW TBLPROPERTIES ${qualified(table)}`);
      return Object.fromEntries(rows.map((row) => [row.key, row.value]));
    },

    async versions(table, limit = VERSIONS_BY_DEFAULT) {
      return (await query(sql`DESCRIBE HISTORY ${qualified(table)} LIMIT ${literal(limit)}`)).map((row) => ({
        version: Number(row.version),
        committedAt: new Date(String(row.timestamp).replace(/ (.*)/, "T$1Z")),
        operation: String(row.operation),
        rewrites:
          REWRITING_OPERATION.test(String(row.operation)) || /"Overwrite"/.test(String(row.operationParameters)),
        isOurs: row.operation === "MERGE" && String(row.operationParameters).includes("_coldtier_"),
      }));
    },

    close: async () => void (await Promise.all([small.close(), large.close()])),
  };
}

function toRow(row: object): Row {
  return Object.fromEntries(Object.entries(row).map(([name, value]) => [name, toText(value)]));
}

function toText(value: unknown): string | null {
  if (value === null || value === undefined) return null;
  if (value instanceof Date) return value.toISOString();
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}
