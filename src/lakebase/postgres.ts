import { pipeline } from "node:stream/promises";
import type { Client, ClientConfig } from "pg";
import { ColdtierError, hasCode, messageOf } from "../errors.ts";
import { createLookout, isAtomic, repeating } from "./give-way.ts";
import type { Connection, Lakebase } from "./lakebase.ts";
import { backendOf, requireOwnSessions } from "./pooler.ts";
import { SESSION_SETTINGS, TEXT_TYPES } from "./session.ts";

/** `settings` is asked again for each connection, so that it can hand out a fresh credential. */
export async function openPostgres(
  settings: () => Promise<ClientConfig>,
  trace?: (statement: string) => void,
): Promise<Lakebase> {
  const { default: pg } = await import("pg");
  const { default: copyStreams } = await import("pg-copy-streams");

  async function connect(prepare?: (client: Client) => Promise<void>): Promise<Client> {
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
      await prepare?.(client);
      return client;
    } catch (cause) {
      await client.end();
      if (cause instanceof ColdtierError) throw cause;
      throw new ColdtierError({
        code: "LAKEBASE_UNREACHABLE",
        message: `Cannot connect to Postgres at ${client.host}:${client.port} as ${client.user}: ${messageOf(cause)}`,
        hint: "Check `lakebase` in the configuration, the PG* variables, and that the role exists.",
        cause,
      });
    }
  }

  let probed: Promise<void> | undefined;
  async function openSession() {
    let backend = 0;
    const client = await connect(async (client) => {
      probed ??= requireOwnSessions(client, connect).catch((error) => {
        if (!hasCode(error, "LAKEBASE_POOLED")) probed = undefined;
        throw error;
      });
      await probed;
      await client.query(SESSION_SETTINGS);
      backend = await backendOf(client);
    });
    return { client, backend };
  }

  const lookout = createLookout(async () => (await openSession()).client);
  function connectionOn(client: Client, backend: number): Connection<string> {
    const send = (text: string, values?: readonly unknown[]) =>
      lookout.watch(backend, () => client.query(text, values && [...values]));
    return {
      async query(text, values) {
        trace?.(text);
        return (await repeating(client, () => send(text, values))).rows;
      },
      async script(text) {
        trace?.(text);
        await (isAtomic(text) ? repeating(client, () => send(text)) : send(text));
      },
      async copy(target, data) {
        const text = `COPY ${target} FROM STDIN`;
        trace?.(text);
        await lookout.watch(backend, () => pipeline(data, client.query(copyStreams.from(text))));
      },
    };
  }

  let sessions = 0;
  return {
    hasSessions: true,
    async withConnection(work) {
      const { client, backend } = await openSession();
      sessions++;
      try {
        return await work(connectionOn(client, backend));
      } finally {
        // First, so that no statement is left running that would open the lookout again.
        await client.end();
        if (--sessions === 0) lookout.close();
      }
    },
    close: async () => {},
  };
}
