import { pipeline } from "node:stream/promises";
import type { Client, ClientConfig } from "pg";
import { ColdtierError, hasCode, messageOf } from "../errors.ts";
import { createLookout, isAtomic, repeating } from "./give-way.ts";
import type { Connection, Lakebase } from "./lakebase.ts";
import { createPool, LONG_LOAN_STATEMENTS, POOL_SIZE, type Session } from "./pool.ts";
import { backendOf, requireOwnSessions } from "./pooler.ts";
import { SESSION_SETTINGS, TEXT_TYPES } from "./session.ts";

/** `settings` is asked again for each connection, so that it can hand out a fresh credential. */
export async function openPostgres(
  settings: () => Promise<ClientConfig>,
  { trace, poolSize = POOL_SIZE }: { trace?: ((statement: string) => void) | undefined; poolSize?: number } = {},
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
  async function openSession(): Promise<Session> {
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
  function connectionOn({ client, backend }: Session, loan: { sent: number; running: number }): Connection<string> {
    function watched<T>(statement: () => Promise<T>): Promise<T> {
      loan.sent++;
      loan.running++;
      return lookout.watch(backend, statement).finally(() => loan.running--);
    }
    const send = (text: string, values?: readonly unknown[]) =>
      watched(() => client.query(text, values && [...values]));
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
        await watched(() => pipeline(data, client.query(copyStreams.from(text))));
      },
    };
  }

  const pool = createPool(openSession, poolSize);
  let sessions = 0;
  return {
    hasSessions: true,
    async withConnection(work) {
      const session = await pool.take();
      const loan = { sent: 0, running: 0 };
      let isSpent = true;
      sessions++;
      try {
        const result = await work(connectionOn(session, loan));
        isSpent = loan.running > 0 || loan.sent >= LONG_LOAN_STATEMENTS;
        return result;
      } finally {
        // First, so that no statement is left running that would open the lookout again.
        await (isSpent ? session.client.end() : pool.giveBack(session));
        if (--sessions === 0) lookout.close();
      }
    },
    close: pool.close,
  };
}
