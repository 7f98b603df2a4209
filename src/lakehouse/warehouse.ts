import type { DBSQLClient } from "@databricks/sql";
import { hasCode, messageOf } from "../errors.ts";
import { databricks } from "../sql/dialect.ts";
import { literal, nothing, qualified, type Sql, sql } from "../sql/fragment.ts";
import { relationOf } from "../sql/query.ts";
import { lakehouseFailure } from "./failure.ts";
import type { Lakehouse, Row, StreamOptions, Trace } from "./lakehouse.ts";

export interface WarehouseAccess {
  /** The workspace's origin: `https://name.cloud.databricks.com`. */
  host: string;
  workspaceId?: string | undefined;
  /** Asked before every request, so it should cache. */
  token(): Promise<string>;
}

type Session = Awaited<ReturnType<DBSQLClient["openSession"]>>;

const ROWS_PER_FETCH = 20_000;
const REWRITING_OPERATION = /resnapshot|REPLACE|TRUNCATE|DELETE|UPDATE|MERGE|RESTORE/i;

export async function openWarehouse(access: WarehouseAccess, warehouseId: string, trace?: Trace): Promise<Lakehouse> {
  const client = await connect(access, warehouseId);
  // A session serves one statement at a time. One that saw a failure is not reused: it may have expired.
  const idle: Session[] = [];

  async function openSession(): Promise<Session> {
    const session = await client.openSession();
    const operation = await session.executeStatement("SET TIME ZONE 'UTC'");
    await operation.finished();
    await operation.close();
    return session;
  }

  async function* fetch(statement: Sql, { signal, batchRows }: StreamOptions = {}): AsyncGenerator<object[]> {
    const maxRows = Math.min(batchRows ?? ROWS_PER_FETCH, ROWS_PER_FETCH);
    signal?.throwIfAborted();
    const text = statement.render(databricks);
    trace?.(text);
    let session: Session | undefined;
    let reusable = false;
    try {
      session = idle.pop() ?? (await openSession());
      const operation = await session.executeStatement(text, { maxRows });
      const cancel = () => void operation.cancel().catch(() => {});
      signal?.addEventListener("abort", cancel);
      try {
        do {
          signal?.throwIfAborted();
          yield await operation.fetchChunk({ maxRows, disableBuffering: true });
        } while (await operation.hasMoreRows());
        signal?.throwIfAborted();
        reusable = true;
      } finally {
        signal?.removeEventListener("abort", cancel);
        await operation.close().catch(() => {});
      }
    } catch (error) {
      signal?.throwIfAborted();
      throw lakehouseFailure(error, explanationOf(error));
    } finally {
      if (session && reusable) idle.push(session);
      else await session?.close().catch(() => {});
    }
  }

  const query: Lakehouse["query"] = async (statement, options) => {
    const rows: Row[] = [];
    for await (const batch of fetch(statement, options)) for (const row of batch) rows.push(toRow(row));
    return rows;
  };

  return {
    dialect: databricks,
    query,

    async *stream(statement, options) {
      for await (const batch of fetch(statement, options)) {
        const [column = ""] = Object.keys(batch[0] ?? {});
        yield Buffer.from(batch.map((row) => `${(row as Record<string, string>)[column]}\n`).join(""));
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

    async versions(table, limit) {
      const newest = limit ? sql` LIMIT ${literal(limit)}` : nothing;
      return (await query(sql`DESCRIBE HISTORY ${qualified(table)}${newest}`)).map((row) => ({
        version: Number(row.version),
        committedAt: new Date(String(row.timestamp).replace(/ (.*)/, "T$1Z")),
        operation: String(row.operation),
        rewrites:
          REWRITING_OPERATION.test(String(row.operation)) || /"Overwrite"/.test(String(row.operationParameters)),
      }));
    },

    close: () => client.close(),
  };
}

async function connect({ host, workspaceId, token }: WarehouseAccess, warehouseId: string): Promise<DBSQLClient> {
  const driver = await import("@databricks/sql");
  // The driver's own logger writes to stdout, which is for results.
  const client = new driver.DBSQLClient({ logger: { log() {} } });
  client.on("error", () => {});
  // The driver holds ten result files in memory at once, and their links expire while a slow reader gets to them.
  client.getConfig().cloudFetchConcurrentDownloads = 2;
  const { hostname, port } = new URL(host);
  await client.connect({
    host: hostname,
    port: Number(port || 443),
    path: `/sql/1.0/warehouses/${warehouseId}${workspaceId ? `?o=${workspaceId}` : ""}`,
    authType: "custom",
    provider: { authenticate: async () => ({ Authorization: `Bearer ${await token()}` }) },
    userAgentEntry: "coldtier",
    telemetryEnabled: false,
  });
  return client;
}

/** The driver's message for a failed statement is generic; the server's is in the response that it carries. */
function explanationOf(error: unknown): string {
  const response = (error as { response?: { displayMessage?: string; errorMessage?: string } }).response;
  return response?.displayMessage || response?.errorMessage || messageOf(error);
}

function toRow(row: object): Row {
  return Object.fromEntries(Object.entries(row).map(([name, value]) => [name, toText(value)]));
}

function toText(value: unknown): string | null {
  if (value === null || value === undefined) return null;
  if (value instanceof Date) return value.toISOString();
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}
