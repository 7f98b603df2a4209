import type { Client } from "pg";
import { ColdtierError } from "../errors.ts";

const ROUNDS = 5;

export async function backendOf(client: Client): Promise<number> {
  return (await client.query("SELECT pg_backend_pid() AS pid")).rows[0].pid;
}

/** The process id that the client was told at login, which a pooler or a proxy makes up. */
const toldBackendOf = (client: Client) => (client as Client & { processID: number }).processID;

/**
 * Refuses a pooler that lends a session for one transaction at a time. It sets nothing.
 *
 * Each client asks twice in a row. An idle pool that reuses its last session then shows both clients the same one, and
 * a pool that goes round, or is busy, shows one client several.
 */
export async function requireOwnSessions(client: Client, connect: () => Promise<Client>): Promise<void> {
  const own = await backendOf(client);
  if (own === toldBackendOf(client)) return;
  const other = await connect();
  try {
    const others = await backendOf(other);
    let areOwn = own !== others;
    for (let round = 0; areOwn && round < ROUNDS; round++) {
      for (const each of [other, client, client, other])
        areOwn &&= (await backendOf(each)) === (each === client ? own : others);
    }
    if (areOwn) return;
  } finally {
    await other.end();
  }
  throw new ColdtierError({
    code: "LAKEBASE_POOLED",
    kind: "usage",
    message: `${client.host}:${client.port} is a pooler that shares Postgres' sessions, so coldtier's settings and locks would reach other clients.`,
    hint: "Set `lakebase` to the direct host, or to a pooler in session mode.",
  });
}
