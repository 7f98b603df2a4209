import { pipeline } from "node:stream/promises";
import type { ClientConfig } from "pg";
import { ColdtierError, messageOf } from "../errors.ts";
import type { Lakebase } from "./lakebase.ts";
import { SESSION_SETTINGS, TEXT_TYPES } from "./session.ts";

/** `settings` is asked again for each connection, so that it can hand out a fresh credential. */
export async function openPostgres(
  settings: () => Promise<ClientConfig>,
  trace?: (statement: string) => void,
): Promise<Lakebase> {
  const { default: pg } = await import("pg");
  const { default: copyStreams } = await import("pg-copy-streams");

  async function connect() {
    const client = new pg.Client({
      application_name: "coldtier",
      keepAlive: true,
      connectionTimeoutMillis: 30_000,
      ...(await settings()),
    });
    for (const oid of TEXT_TYPES) client.setTypeParser(oid, String);
    // A dropped connection also fails the query in progress, or the next one, which is where it is reported.
    client.on("error", () => {});
    try {
      await client.connect();
      await client.query(SESSION_SETTINGS);
      return client;
    } catch (cause) {
      await client.end();
      throw new ColdtierError({
        code: "LAKEBASE_UNREACHABLE",
        message: `Cannot connect to Postgres at ${client.host}:${client.port} as ${client.user}: ${messageOf(cause)}`,
        hint: "Check `lakebase` in the configuration, the PG* variables, and that the role exists.",
        cause,
      });
    }
  }

  return {
    hasSessions: true,
    async withConnection(work) {
      const client = await connect();
      try {
        return await work({
          async query(text, values) {
            trace?.(text);
            return (await client.query(text, values && [...values])).rows;
          },
          async script(text) {
            trace?.(text);
            await client.query(text);
          },
          async copy(target, data) {
            const text = `COPY ${target} FROM STDIN`;
            trace?.(text);
            await pipeline(data, client.query(copyStreams.from(text)));
          },
        });
      } finally {
        await client.end();
      }
    },
    close: async () => {},
  };
}
